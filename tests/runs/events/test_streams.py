"""Event streams that disconnect, idle, stall or pass through a proxy."""

import itertools
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from app.simulator.client import Fault, Reply, text, tool_use
from tests.harness import ApiError, wait_until
from tests.harness.events import Events
from tests.harness.invariants import get_terminal_events, summarize_events
from tests.harness.nginx import run_nginx
from tests.harness.replies import build_paused_reply, build_tool_use_reply, start_paused_run

STACK = {"apis": 2, "ping_seconds": 0.2, "send_timeout_seconds": 1}

CHUNKS = [
    f"{n}{chunk}" for n, chunk in enumerate(["é", "😀👩‍👩‍👧", "日本語", "\n\n", "\u2028"] * 6)
]


def read_with_reconnects(replicas, run, rng):
    """Read all events, reconnecting to a random replica after every one to three events."""
    events = Events()
    while not get_terminal_events(events):
        with rng.choice(replicas).open_events(
            run, after=events[-1].id if events else None
        ) as stream:
            events += itertools.islice(stream, rng.randint(1, 3))
    return events


def test_reconnecting_to_any_replica_at_any_event_yields_the_same_events(stack, tools):
    tenant_env = stack.create_tenant_env(tools=[tools.add("lookup").tool()])
    pacing = {"deltas_per_second": 30}
    tenant_env.model.script(
        Reply(content=[text(*CHUNKS), tool_use("lookup")], **pacing),
        Reply(content=[text(*CHUNKS[::-1])], fault=Fault(kind="drop"), fault_after=15, **pacing),
        Reply(content=[text(*CHUNKS), text(*CHUNKS)], **pacing),
    )
    replicas = [tenant_env.api.with_replica(replica) for replica in stack.apis]
    run = tenant_env.api.start_run(tenant_env.agent)

    with ThreadPoolExecutor(6) as pool:
        readers = [
            pool.submit(read_with_reconnects, replicas, run, random.Random(n)) for n in range(6)
        ]
        uninterrupted = tenant_env.api.open_events(run).read()

    assert uninterrupted.text == "".join(CHUNKS) * 3
    assert summarize_events(tenant_env.api.open_events(run).read()) == summarize_events(
        uninterrupted
    )
    for reader in readers:
        assert summarize_events(reader.result()) == summarize_events(uninterrupted)
    for count, event in enumerate(
        uninterrupted[:-1], 1
    ):  # Every id is still valid after the run ends.
        remaining_events = replicas[count % 2].open_events(run, after=event.id).read()
        assert summarize_events(uninterrupted[:count] + remaining_events) == summarize_events(
            uninterrupted
        )


def test_reader_connecting_mid_reply_receives_the_earlier_text(stack, tenant_env):
    run, _ = start_paused_run(tenant_env, "Déjà 😀")

    late = tenant_env.api.with_replica(stack.apis[1]).open_events(run)

    assert late.read_until("text.delta").data.text == "Déjà 😀"


def test_resuming_after_the_terminal_event_returns_204(api, agent):
    run = api.start_run(agent)
    last = api.open_events(run).read()[-1]

    assert api.open_events(run, after=last.id).response.status_code == 204
    assert api.open_events(run, params={"after": last.id}).response.status_code == 204


@pytest.mark.parametrize("event_id", ["nonsense", "-1", "999"])
def test_unknown_event_id_is_rejected(tenant_env, event_id):
    run, _ = start_paused_run(tenant_env)

    with pytest.raises(ApiError) as exc_info:
        tenant_env.api.open_events(run, after=event_id)

    assert exc_info.value.status == 422


def test_disconnecting_never_cancels(tenant_env):
    tenant_env.model.script(build_paused_reply())
    with tenant_env.api.stream_run(tenant_env.agent) as stream:
        run_id = stream.read_until("text.delta").data.run_id
    tenant_env.api.run(tenant_env.agent)  # Gives the replica time to detect the disconnect.

    tenant_env.model.release()

    assert tenant_env.api.wait_for(run_id).output == "Half and half"


def test_pings_start_immediately_and_continue_during_stalls_thinking_and_tools(stack, tools):
    slow = tools.add("slow", delay=1)
    tenant_env = stack.create_tenant_env(tools=[slow.tool()])
    tenant_env.model.script(
        Fault.rate_limit(retry_after=1), build_tool_use_reply(slow), Reply(delay=1)
    )

    stream = tenant_env.api.stream_run(tenant_env.agent)
    events = stream.read()

    assert stream.pings[0] <= events[0].at
    for start, end in [
        (events.filter_by_name("run.stalled")[0], events.filter_by_name("run.resumed")[0]),
        (events.filter_by_name("tool.called")[0], events.filter_by_name("tool.completed")[0]),
        (events.filter_by_name("step.started")[-1], events[-1]),
    ]:
        assert any(start.at < ping < end.at for ping in stream.pings), start


@pytest.mark.parametrize("connects", ["during the run", "after the run"])
def test_a_reader_that_stops_reading_is_dropped(stack, tenant_env, connects):
    large_chunks = ["x" * 100_000] * 6
    tenant_env.model.script(Reply(content=[text("Go", *large_chunks)], fault=Fault(kind="hang")))
    agent = tenant_env.put_agent(max_tokens=128_000)
    run = tenant_env.api.start_run(agent)
    healthy = tenant_env.api.open_events(run)
    healthy.read_until("text.delta")
    if connects == "after the run":
        tenant_env.model.release()
        healthy.read()

    with socket.socket() as stalled:
        # Use small buffers at both ends, so that the text overflows them.
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        replica = urlsplit(stack.apis[0].url)
        stalled.connect((replica.hostname, replica.port))
        request = f"GET /v1/runs/{run.id}/events HTTP/1.1\r\nHost: test\r\n"
        stalled.sendall(f"{request}X-API-Key: {tenant_env.api.key}\r\n\r\n".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        tenant_env.model.release()

        assert len(healthy.read().text) == 600_002
        connections = psutil.Process(stack.apis[0].pid).net_connections
        wait_until(
            lambda: stalled.getsockname() not in [connection.raddr for connection in connections()],
            timeout=8,
            interval=0.1,
        )


def test_default_nginx_does_not_buffer_events(stack, tenant_env, tmp_path):
    tenant_env.model.script(build_paused_reply("First", " and second"))

    with run_nginx(stack.apis[0].url, tmp_path) as proxy:
        api = tenant_env.api.with_replica(proxy)
        stream = api.stream_run(tenant_env.agent, headers={"Accept-Encoding": "gzip"})
        first = stream.read_until("text.delta", timeout=10)
        resumed = api.open_events(first.data.run_id, after=first.id)
        tenant_env.model.release()

        assert stream.response.headers["server"].startswith("nginx")
        assert (stream.read().text, resumed.read().text) == ("First and second", " and second")
