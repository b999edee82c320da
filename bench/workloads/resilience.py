"""Benchmarks of stalls, worker crashes and idle streams, measured at the client."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import ClientResponse

from app.simulator.client import Fault, Settings
from bench.context import BenchmarkContext, build_first_turns, build_question, require_completed
from bench.log import count_rate_limited_tokens
from bench.metrics import Metric, Target
from bench.system import System, Turn
from bench.warmloop import Warmloop

_RUNS_PER_TENANT = 1000
_MAX_CONCURRENT_REQUESTS = 50


async def stall(
    bench_context: BenchmarkContext[System], *, retry_after: float = 13.0
) -> list[Metric]:
    """A 429 with a long `retry-after`."""
    agent = await bench_context.create_agent(calls=2)
    agent.accounts[0].script(Fault.rate_limit(retry_after=retry_after))
    finished_runs = await agent.run_concurrently(build_first_turns(1))
    agent.verify_runs(finished_runs)
    return [
        Metric(
            "seconds of nothing but pings", finished_runs[0].max_event_interval, 0, Target("<", 1)
        ),
        Metric("seconds", finished_runs[0].seconds, retry_after),
    ]


async def recovery(
    bench_context: BenchmarkContext[Warmloop], *, calls: int = 8, growth: int = 2500
) -> list[Metric]:
    """A worker gets `kill -9` in mid-run."""
    agent = await bench_context.create_agent(
        calls=calls, growth=growth, replies=Settings(delay=0.2)
    )
    account = agent.accounts[0]
    # Hang the first call until the second worker starts, so that the first worker has the run.
    account.script(Fault(kind="hang"))
    run_task = asyncio.create_task(agent.run_concurrently(build_first_turns(1)))
    await _wait_until(lambda: bool(account.calls()))
    await asyncio.to_thread(bench_context.system.add_worker)
    account.release()
    await _wait_until(lambda: sum(bool(call.replied_at) for call in account.calls()) > calls // 2)
    bench_context.system.kill_first_worker()
    killed_at = time.time()
    require_completed(await run_task)
    resumed_call = next(
        call for call in agent.get_call_log().successful_calls if call.started_at > killed_at
    )
    return [
        Metric(
            "seconds until the next call", resumed_call.started_at - killed_at, 0, Target("<=", 4)
        ),
        Metric(
            "drawn by that call",
            count_rate_limited_tokens(resumed_call),
            0,
            Target("<=", 1.02 * growth, "a step"),
        ),
    ]


async def idle(bench_context: BenchmarkContext[Warmloop], *, streams: int = 10_000) -> list[Metric]:
    """Open streams, each on a run that waits for an approval."""
    system = bench_context.system
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)
    tenants = [index // _RUNS_PER_TENANT for index in range(streams)]
    agent = await bench_context.create_agent(calls=2, tenants=tenants[-1] + 1, needs_approval=True)

    async def submit_run(tenant: int) -> str:
        async with semaphore:
            return await system.submit(agent.id, Turn(build_question(0), tenant))

    async def open_stream(run: str, tenant: int) -> ClientResponse:
        async with semaphore:
            response = await system.open_event_stream(run, tenant)
            await response.content.readuntil(b"approval.requested")
            return response

    runs = await asyncio.gather(*map(submit_run, tenants))
    await _wait_until(lambda: system.count_waiting_runs() == streams, interval_seconds=1)
    memory_before = sum(system.get_resident_bytes().values())
    connections_before = system.count_database_connections()
    responses = await asyncio.gather(*map(open_stream, runs, tenants, strict=False))
    added_bytes = sum(system.get_resident_bytes().values()) - memory_before
    added_connections = system.count_database_connections() - connections_before
    for response in responses:
        response.close()
    return [
        Metric("KB a stream", added_bytes / streams / 1000, target=Target("<", 50)),
        Metric(
            "more database connections",
            added_connections,
            0,
            Target("<", streams / 100, "1 in 100"),
        ),
    ]


async def _wait_until(condition: Callable[[], bool], interval_seconds: float = 0.05) -> None:
    async with asyncio.timeout(600):
        while not condition():  # noqa: ASYNC110 - polls another process
            await asyncio.sleep(interval_seconds)
