"""One tenant cannot exhaust an API process's memory, connections or event loop."""

import asyncio
import json
import socket
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlsplit

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.api import body, rate_limit
from app.api.admission import AdmissionController
from app.auth.caller import Caller
from app.auth.existence import ExistenceCheck
from app.core.limiter import Limiter
from tests.harness import wait_until
from tests.harness.replies import start_paused_run

MIB = 2**20
SETTINGS = SimpleNamespace(max_body_bytes=100, database_pool_size=8)

TEXT = st.text('"\\,[{7é', max_size=8)
DOCUMENTS = st.recursive(
    TEXT, lambda part: st.lists(part) | st.dictionaries(TEXT, part), max_leaves=8
)


def blank_strings(value):
    if isinstance(value, dict):
        return "{" + ",".join(map(blank_strings, value.values())) + "}"
    return "[" + ",".join(map(blank_strings, value)) + "]" if isinstance(value, list) else ""


@settings(derandomize=True, deadline=None, max_examples=60)
@given(DOCUMENTS, st.integers(1, 7))
def test_the_scanner_ignores_the_content_of_strings_at_any_chunk_size(document, chunk_size):
    encoded, scanner = json.dumps(document).encode(), body.JsonScanner()

    for start in range(0, len(encoded), chunk_size):
        scanner.feed(encoded[start : start + chunk_size])

    expected = blank_strings(document)
    assert (scanner._comma_count, scanner._digit_count) == (expected.count(","), 0)
    assert scanner._container_count == expected.count("[") + expected.count("{")


@pytest.mark.parametrize(
    "item",
    [b"{},", b"[", b'"a",', b'"a":0,', b'""', b"[[[[[[[[]]]]]]]],", b"9" * 4000 + b","],
    ids=lambda item: item[:9],
)
def test_dense_json_is_rejected_before_it_is_parsed(item):
    content = b"[" + item * (8 * MIB // len(item))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="more than"):
            asyncio.run(body._scan_json(content))
        assert tracemalloc.get_traced_memory()[1] < 32 * MIB
    finally:
        tracemalloc.stop()


def test_a_large_string_of_json_is_not_counted_as_values(api):
    assert api.put("/v1/prompts/large", text='{"a":[1]},\\' * 250_000).version == 1


def test_the_limiter_is_fifo_and_survives_cancellation():
    async def run():
        limiter = Limiter()
        await limiter.acquire("key", 10, 6)
        large, small = (asyncio.create_task(limiter.acquire("key", 10, n)) for n in (8, 2))
        await asyncio.sleep(0)
        assert not small.done()
        large.cancel()
        await small
        granted_then_cancelled = asyncio.create_task(limiter.acquire("key", 10, 8))
        await asyncio.sleep(0)
        limiter.release("key", 6)
        granted_then_cancelled.cancel()
        await asyncio.wait([granted_then_cancelled])
        limiter.release("key", 2)
        assert limiter._semaphores == {}

    asyncio.run(run())


def test_bytes_in_flight_are_bounded_for_each_tenant_and_in_total():
    async def run():
        admission, callers = AdmissionController(SETTINGS), map(Caller.for_tenant, "aabcde")
        with ExitStack() as requests:
            permits = [requests.enter_context(admission.open_request(caller)) for caller in callers]
            tasks = [asyncio.create_task(permit.acquire(100)) for permit in permits]
            await asyncio.sleep(0)
            assert [task.done() for task in tasks] == [True, False, True, True, True, False]
            for permit in permits[0], permits[2]:
                permit.shrink_to(0)
            await asyncio.wait_for(asyncio.gather(*tasks), 5)

    asyncio.run(run())


def test_tenant_that_blocked_the_event_loop_is_scheduled_after_others():
    async def run():
        admission, order = AdmissionController(SETTINGS), []

        async def handle(tenant, cpu_seconds):
            started_at = time.thread_time()
            while time.thread_time() < started_at + cpu_seconds:
                pass
            order.append(tenant)

        def request(tenant, cpu_seconds=0):
            return admission.run_in_slot(Caller.for_tenant(tenant), handle(tenant, cpu_seconds))

        await request("quiet")
        await request("noisy", 0.1)
        await asyncio.gather(request("noisy"), request("quiet"))
        return order[2:]

    assert asyncio.run(run()) == ["quiet", "noisy"]


def test_a_stalled_upload_blocks_only_its_tenants_large_bodies(tenant_env, api):
    address = urlsplit(api.url)
    head = f"PUT /v1/prompts/a HTTP/1.1\r\nHost: a\r\nX-API-Key: {api.key}\r\n"
    head += f"Content-Length: {32 * MIB}\r\nExpect: 100-continue\r\n\r\n"
    with ExitStack() as cleanup:
        first, second = (
            cleanup.enter_context(socket.create_connection((address.hostname, address.port), 20))
            for _ in range(2)
        )
        first.sendall(head.encode())
        assert b"100 Continue" in first.recv(100)
        second.sendall(head.encode())

        assert tenant_env.create_client().put("/v1/prompts/a", text="a" * 100_000).version == 1
        assert api.put("/v1/prompts/a", text="small").version == 1
        with pytest.raises(BlockingIOError):
            second.setblocking(False)
            second.recv(100)
        first.close()
        second.settimeout(20)
        assert b"100 Continue" in second.recv(100)


def test_oversized_headers_are_rejected(api):
    address = urlsplit(api.url)
    with socket.create_connection((address.hostname, address.port), 20) as connection:
        connection.sendall(b"GET /v1/me HTTP/1.1\r\nX-API-Key: ".ljust(256 * 1024 + 1, b"a"))

        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_blocked_queries_leave_connections_for_other_tenants(stack, tenant_env, api):
    other_tenant = tenant_env.create_client()
    blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'approvals'::regclass"
    with ThreadPoolExecutor(12) as threads, psycopg.connect(stack.database_url) as locker:
        locker.execute("LOCK TABLE approvals")
        pending = [threads.submit(api.list_approvals) for _ in range(12)]
        wait_until(lambda: len(stack.sql(blocked)) >= 6)

        assert other_tenant.get("/v1/sessions").data == []
        assert len(stack.sql(blocked)) == 6

    assert [future.result() for future in pending] == [[]] * 12


def test_waits_and_streams_hold_no_slot(tenant_env, api):
    run, _ = start_paused_run(tenant_env)
    with ThreadPoolExecutor(8) as threads:
        waits = [threads.submit(api.get, f"/v1/runs/{run.id}", wait=30) for _ in range(8)]
        streams = [api.open_events(run) for _ in range(8)]

        assert api.get_run(run).finished_at is None
        tenant_env.model.release()

    assert {future.result().status for future in waits} == {"completed"}
    assert all(stream.read_until("run.completed") for stream in streams)


def test_invalid_credentials_are_batched_into_one_query_with_a_valid_one():
    batches = []

    async def fetch(query, params):
        batches.append(params["values"])
        return [{"value": "valid"}]

    async def run():
        check = ExistenceCheck(SimpleNamespace(fetch=fetch), "")
        return await asyncio.gather(*map(check.exists, [*map(str, range(500)), "valid"]))

    assert asyncio.run(run()) == [False] * 500 + [True]
    assert len(batches) == 1


def test_failed_authentications_are_delayed_only_past_the_burst():
    async def run():
        limit = rate_limit.RequestRateLimiter(1000)
        tasks = [asyncio.create_task(limit.delay_failure()) for _ in range(1500)]
        await asyncio.wait(tasks[:990])
        limit.admit(Caller.for_tenant("valid"))
        return tasks[-1].done()

    assert asyncio.run(run()) is False
