"""Benchmarks of the system's own CPU time and latency."""

import asyncio
import statistics

from bench.context import (
    BenchmarkContext,
    IncompleteRunsError,
    build_first_turns,
    build_streaming_settings,
    get_total_seconds,
)
from bench.metrics import Metric
from bench.system import System


async def stream(
    bench_context: BenchmarkContext[System],
    *,
    runs: int = 100,
    calls: int = 3,
    deltas: int = 150,
    pace: float = 25.0,
) -> list[Metric]:
    """Many concurrent runs, streaming at a model's typical rate."""
    agent = await bench_context.create_agent(
        calls=calls, replies=build_streaming_settings(deltas, pace)
    )
    cpu_before = await bench_context.get_cpu_seconds()
    finished_runs = await agent.run_concurrently(build_first_turns(runs))
    cpu_seconds = await bench_context.get_cpu_seconds() - cpu_before
    agent.verify_runs(finished_runs)
    return [Metric("CPU ms a call", 1000 * cpu_seconds / (runs * calls), shares={"agno": 1 / 3})]


async def crowd(
    bench_context: BenchmarkContext[System],
    *,
    runs: int = 500,
    calls: int = 3,
    deltas: int = 150,
    pace: float = 25.0,
    patience: float = 240.0,
) -> list[Metric]:
    """`stream` with enough runs to saturate the machine. `patience` is the timeout in seconds."""
    replies = build_streaming_settings(deltas, pace)
    agent = await bench_context.create_agent(calls=calls, replies=replies)
    try:
        finished_runs = await asyncio.wait_for(
            agent.run_concurrently(build_first_turns(runs)), patience
        )
    except TimeoutError:
        raise IncompleteRunsError(f"unfinished at {patience:g} s") from None
    agent.verify_runs(finished_runs)
    min_seconds = calls * (replies.delay + deltas / pace)
    return [
        Metric("seconds", get_total_seconds(finished_runs), min_seconds, shares={"agno": 1 / 3})
    ]


async def latency(bench_context: BenchmarkContext[System], *, runs: int = 200) -> list[Metric]:
    """Sequential one-call runs on an instant provider."""
    agent = await bench_context.create_agent(calls=1)
    finished_runs = await agent.run_sequentially(build_first_turns(runs))
    agent.verify_runs(finished_runs)
    latencies_ms = [
        1000 * (text_event.at - run.sent_at)
        for run in finished_runs
        if (text_event := run.find_event("text"))
    ]
    shares = {"agno": 1.5, "aegra": 0.4}
    return [
        Metric("ms to first text, p50", statistics.median(latencies_ms), shares=shares),
        Metric("ms to first text, p95", statistics.quantiles(latencies_ms, n=20)[-1]),
    ]
