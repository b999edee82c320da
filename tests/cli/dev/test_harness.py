"""Tests of the harness's mock tool server and API client, on which other tests depend."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.harness import Api, ApiError, ToolServer, create_http_client, wait_until


@pytest.fixture
def server():
    with ToolServer() as server:
        yield server


@pytest.fixture
def http():
    with create_http_client() as http:
        yield http


def test_endpoint_records_calls_and_returns_configured_responses(server, http):
    endpoint = server.add(body=lambda call: {"got": call.json.n}).enqueue_response(
        "busy", status=503
    )

    first, second = (http.post(endpoint.url, json={"n": n}, headers={"X-N": n}) for n in "12")

    assert (first.status_code, first.text) == (503, "busy")
    assert (second.status_code, second.json()) == (200, {"got": "2"})
    assert [call.headers["x-n"] for call in endpoint.calls] == ["1", "2"]


def test_an_endpoint_drops_and_redirects(server, http):
    target = server.add(body="moved")
    endpoint = server.add(redirect=target.url).enqueue_response(drop=True)

    with pytest.raises(httpx2.TransportError):
        http.post(endpoint.url)
    assert http.post(endpoint.url, follow_redirects=True).text == "moved"


def test_endpoint_hangs_until_released_and_detects_disconnects(server, http):
    endpoint = server.add(hang=True)

    with pytest.raises(httpx2.ReadTimeout):
        http.post(endpoint.url, timeout=httpx2.Timeout(10, read=0.1))
    wait_until(lambda: endpoint.wait_for_calls()[0].is_disconnected)

    with ThreadPoolExecutor() as pool:
        future = pool.submit(http.post, endpoint.url)
        endpoint.wait_for_calls(2)
        endpoint.release()
        assert future.result().text == "ok"


def test_stream_is_parsed_incrementally(server, http):
    body = (
        ": ping\n\n"
        'id: 1\nevent: text.delta\ndata: {"step": 1, "text": "dropped"}\n\n'
        'id: 2\nevent: step.discarded\ndata: {"step": 1}\n\n'
        'id: 3\r\nevent: text.delta\r\ndata: {"step": 1, "text": "a\u2028b"}\r\n\r\n'
        "id: 4\nevent: cut.off\ndata: {"
    )
    endpoint = server.add(body=body, path="/v1/runs/r/events")

    with Api(http, server.url, "key").open_events("r", after="0") as stream:
        assert stream.read_until("step.discarded").data == {"step": 1}
        assert stream.last_id == "2"
        assert stream.read().text == "a\u2028b"

    assert (stream.last_id, len(stream.pings)) == ("3", 1)
    assert endpoint.calls[0].headers["Last-Event-ID"] == "0"


def test_error_response_raises_with_its_code(server, http):
    server.add(body={"error": {"code": "not_found"}}, status=404, path="/v1/runs/r/events")

    with pytest.raises(ApiError) as error:
        Api(http, server.url, "key").open_events("r")

    assert (error.value.status, error.value.code) == (404, "not_found")
