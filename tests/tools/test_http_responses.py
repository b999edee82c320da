"""HTTP tool response parsing and redirects, and the error status of each result."""

import gzip
import socketserver
import threading
import zlib
from compression import zstd
from contextlib import suppress

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from app.outbound.redirects import choose_method, is_same_server, resolve_location
from app.outbound.response_head import repair_head
from app.simulator.client import tool_use
from tests.harness import ToolServer
from tests.media.samples import build_png

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n"


class RawHandler(socketserver.StreamRequestHandler):
    """Responds to `/NAME` with the bytes of `server.responses[NAME]`, and closes the connection."""

    def handle(self):
        name = self.rfile.readline().split()[1].decode().lstrip("/")
        length = 0
        while (line := self.rfile.readline().lower()).strip():
            if line.startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        self.rfile.read(length)
        with suppress(OSError):
            self.wfile.write(self.server.responses[name])
            if name == "stalled":
                self.rfile.read()


@pytest.fixture
def run_raw_tool(run_tool):
    """Return the tool's result for each of the named raw responses."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RawHandler, False) as server:
        server.request_queue_size, server.daemon_threads = 64, True
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def run_raw_tool(responses, **fields):
            server.responses = responses
            tool = {
                "type": "http",
                "name": "raw",
                "url": f"http://127.0.0.1:{server.server_address[1]}/{{name}}",
                "input_schema": {"type": "object", "properties": {"name": {}}},
            }
            results = run_tool(
                tool | fields, *(tool_use("raw", {"name": name}) for name in responses)
            )
            return dict(zip(responses, results, strict=True))

        yield run_raw_tool
        server.shutdown()


def summarize_results(results):
    return {
        name: (result["content"], result.get("is_error", False)) for name, result in results.items()
    }


def build_encoded_response(coding, body):
    return OK + b"Content-Encoding: " + coding + b"\r\n\r\n" + body


def test_a_response_that_curl_accepts_is_accepted(run_raw_tool):
    responses = {
        "two_lengths": OK + b"Content-Length: 2\r\n" * 2 + b"\r\nok",
        "length_list": OK + b"Content-Length: 2, 2\r\n\r\nok",
        "length_and_chunks": OK + b"Content-Length: 9\r\n" + CHUNKED + b"\r\n2\r\nok\r\n0\r\n\r\n",
        "identity": OK + b"Transfer-Encoding: identity\r\nContent-Length: 2\r\n\r\nok",
        "surplus_bytes": OK + b"Content-Length: 2\r\n\r\nok\r\nmore",
        "spaces": OK + b"X Y: 1\r\nContent-Length : 2\r\nX-Folded: a\r\n b\r\n\r\nok",
        "bare_line_feeds": b"HTTP/1.1 200\nContent-Length: 2\n\nok",
        "early_hints": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK + b"\r\nok",
        "long_header": OK + b"Content-Security-Policy: " + b"a" * 90_000 + b"\r\n\r\nok",
        "many_headers": OK + b"Set-Cookie: a=b\r\n" * 400 + b"X-A: \xff\r\n" * 200 + b"\r\nok",
        "unknown_charset": OK + b"Content-Type: text/plain; charset=martian\r\n\r\nok",
        "gzip": build_encoded_response(b"GZIP", gzip.compress(b"o") + gzip.compress(b"k")),
        "x_gzip": build_encoded_response(b"x-gzip", gzip.compress(b"ok")),
        "deflate": build_encoded_response(b"deflate", zlib.compress(b"ok")),
        "raw_deflate": build_encoded_response(b"deflate", zlib.compress(b"ok", wbits=-15)),
        "brotli": build_encoded_response(b"br", brotli.compress(b"ok")),
        "zstd": build_encoded_response(b"zstd", zstd.compress(b"ok")),
        "not_a_coding": build_encoded_response(b"UTF-8", b"ok"),
    }
    no_content = {"204": b"HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\nok"}

    results = run_raw_tool(responses | no_content)

    expected = dict.fromkeys(responses, ("ok", False)) | {"204": ("(no output)", False)}
    assert summarize_results(results) == expected


@pytest.mark.parametrize(("method", "is_error"), [("POST", False), ("GET", True)])
def test_an_incomplete_body_keeps_its_status(run_raw_tool, method, is_error):
    responses = {
        "short": OK + b"Content-Length: 99\r\n\r\npart",
        "stalled": OK + b"Content-Length: 99\r\n\r\npart",
        "no_last_chunk": OK + CHUNKED + b"\r\n4\r\npart\r\n",
        "bad_chunk": OK + CHUNKED + b"\r\n4\r\npart\r\nzz",
        "bad_gzip": build_encoded_response(b"gzip", b"not gzip"),
    }

    results = summarize_results(run_raw_tool(responses, method=method, timeout_seconds=1.5))

    for name, (content, actual_is_error) in results.items():
        assert actual_is_error == is_error, (name, content)
        assert "truncated" in content and "succeeded, with HTTP 200" in content
        assert content.startswith("part") or name.startswith("bad")


def test_sizes_are_bounded(run_raw_tool):
    responses = {
        "bomb": build_encoded_response(b"br", brotli.compress(b"a" * 50_000_000, quality=1)),
        "head": OK + b"X-A: b\r\n" * 50_000 + b"\r\nok",
        "lengths": OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nok",
    }

    results = run_raw_tool(responses, max_result_bytes=100)

    assert results["bomb"]["content"] == "a" * 100 + "\n[The result was truncated at 100 bytes.]"
    assert results["head"]["is_error"] and results["lengths"]["is_error"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.binary(min_size=1).map(lambda line: b"X" + line.replace(b"\n", b""))))
def test_repairing_a_head_never_adds_a_header(lines):
    repaired, _ = repair_head(OK + b"\r\n".join(lines) + b"\r\n\r\n")

    status_line, *headers, _, _ = repaired.split(b"\r\n")
    assert status_line == OK.strip()
    assert len(headers) <= len(lines) and all(b":" in header for header in headers)


def test_body_type_is_detected_from_content(run_raw_tool):
    binary = OK + b"Content-Type: application/octet-stream\r\n\r\n"
    responses = {
        "png": binary + build_png() + b"\0" * 5000,
        "workbook": binary + b"PK\x03\x04\0\0xl/workbook.xml" + b"\0" * 5000,
        "utf_16": binary + ("é" * 50 + "a" * 100).encode("utf-16"),
        "cp1252": OK + b"Content-Type: text/plain; charset=ISO-8859-1\r\n\r\n\x80 5",
        "created": b"HTTP/1.1 201 Created\r\nLocation: /tasks/7\r\n\r\n",
    }

    results = {
        name: r["content"] for name, r in run_raw_tool(responses, max_result_bytes=200).items()
    }

    assert results["png"][-1]["type"] == "image"
    assert "Excel workbook" in results["workbook"] and "truncated" not in results["workbook"]
    assert (results["utf_16"], results["cp1252"]) == ("é" * 50 + "a" * 100, "€ 5")
    assert results["created"] == "HTTP 201. Location: /tasks/7"


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_redirected_write_is_sent_to_the_new_location(run_tool, tools, method):
    task = tools.add(status=301)
    moved = tools.add(body="Saved", path=f"{URL(task.url).path}/")
    task.set_default_response(status=301, headers={"Location": moved.url})
    schema = {"type": "object", "properties": {"data": {}}}

    (result,) = run_tool(
        task.tool(method=method, body="{data}", input_schema=schema),
        tool_use("lookup", {"data": 1}),
    )

    assert (result["content"], result.get("is_error")) == ("Saved", None)
    assert [(call.method, call.body) for call in moved.calls] == [(method, b"1")]


@pytest.mark.parametrize(("method", "status"), [("POST", 302), ("DELETE", 302), ("PUT", 301)])
def test_possibly_applied_write_is_not_redirected(run_tool, tools, method, status):
    with ToolServer() as other:
        target = (other if status == 301 else tools).add()
        task = tools.add(body=f"See {target.url}", status=status, headers={"Location": target.url})

        (result,) = run_tool(task.tool(method=method))

    assert (result["is_error"], target.calls) == (True, [])
    assert f"HTTP {status}" in result["content"] and target.url not in result["content"]


def test_a_3xx_without_a_usable_location_is_not_a_success(run_raw_tool):
    responses = {str(status): b"HTTP/1.1 %d X\r\n\r\n" % status for status in (300, 302, 303, 304)}
    responses["mailto"] = b"HTTP/1.1 307 X\r\nLocation: mailto:a@example.com\r\n\r\n"

    writes, reads = run_raw_tool(responses, method="PUT"), run_raw_tool(responses, method="GET")

    assert all(result["is_error"] for result in writes.values())
    assert [name for name, result in reads.items() if not result.get("is_error")] == ["304"]


def test_303_with_a_missing_target_reports_that_the_write_succeeded(run_tool, tools):
    receipt = tools.add(body="Not yet", status=404)

    (result,) = run_tool(tools.add(status=303, headers={"Location": receipt.url}).tool())

    assert "do not repeat it" in result["content"] and "HTTP 404: Not yet" in result["content"]
    assert "Content-Type" not in receipt.calls[0].headers


@pytest.mark.parametrize(
    ("method", "status", "location", "expected"),
    [
        ("PUT", 302, "/tasks/7/?a=1", "PUT"),
        ("POST", 302, "/tasks/7/?a=1", None),
        ("POST", 301, "https://A.example/tasks/7?a=1", "POST"),
        ("POST", 301, "/tasks/7?a=1", None),
        ("DELETE", 301, "/tasks/7/", None),
        ("DELETE", 308, "/tasks/7/", None),
        ("DELETE", 308, "//b.example/v2/7", "DELETE"),
        ("PATCH", 303, "/done", "GET"),
        ("PATCH", 300, "/other?a=1", None),
        ("GET", 302, "//b.example/", "GET"),
        ("GET", 304, "/other", None),
    ],
)
def test_the_method_after_a_redirect(method, status, location, expected):
    url = URL("http://a.example/tasks/7?a=1")

    assert choose_method(method, status, url, resolve_location(url, location)) == expected


def test_https_is_never_downgraded_for_a_write_or_for_credentials():
    secure, plain = URL("https://a.example/"), URL("http://a.example/")

    assert choose_method("POST", 308, secure, plain) is None
    assert (is_same_server(secure, plain), is_same_server(plain, secure)) == (False, True)


def test_a_signed_location_keeps_its_escapes():
    target = resolve_location(URL("https://a.example/"), "/a b/%7E?sig=a%2Fb%3D")

    assert str(target) == "https://a.example/a%20b/%7E?sig=a%2Fb%3D"


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
def test_a_request_is_not_resent_when_a_reused_connection_breaks(run_tool, tools, method):
    """aiohttp resends these unless its private `_retry_connection` is false."""
    remove = tools.add("remove", drop=True)
    # The redirect leaves an open connection in the pool for the request that fails.
    first = tools.add(body=b"", redirect=remove.url)

    (result,) = run_tool(first.tool(method=method))

    assert ("outcome is unknown" in result["content"], len(remove.calls)) == (True, 1)
