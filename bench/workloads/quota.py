"""Benchmarks of quota utilization and fairness under tight rate limits."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from app.simulator.client import Limits, Settings
from bench.context import (
    QUESTION_TOKENS,
    AgentUnderTest,
    BenchmarkContext,
    Run,
    build_first_turns,
    build_question,
    require_completed,
)
from bench.log import CallLog
from bench.metrics import Metric, Target
from bench.system import System, Turn
from tests.harness import MODEL

_FAST_REPLIES = Settings(delay=0.2, deltas_per_second=1000)
_THREE_MODELS = (MODEL, "claude-opus-5-5", "claude-haiku-5-5")
_INITIAL_BUCKET_FILL = 0.1


class _TightQuotaResult(NamedTuple):
    agent: AgentUnderTest
    runs: list[Run]
    log: CallLog
    seconds: float
    min_seconds: float


async def squeeze(
    bench_context: BenchmarkContext[System],
    *,
    runs: int = 60,
    calls: int = 4,
    growth: int = 2500,
    quota: int = 600_000,
) -> list[Metric]:
    """Many concurrent runs on an input bucket that starts 10% full."""
    agent, finished_runs, log, seconds, min_seconds = await _run_with_tight_quota(
        bench_context, runs, calls, growth, quota
    )
    completed_count = sum(bool(run.find_event("completed")) for run in finished_runs)
    metrics = [
        Metric("runs completed", completed_count, runs, Target(">=", runs)),
        Metric("429s", len(log.rejected_calls), 0, Target("<=", 2)),
    ]
    if completed_count < runs:  # Failed runs end early, so their durations are not comparable.
        return metrics
    agent.verify_runs(finished_runs)
    return [
        *metrics,
        Metric("seconds", seconds, min_seconds, Target("<=", 1.15 * min_seconds, "limit + 15%")),
        Metric("longest silence, s", max(run.max_event_interval for run in finished_runs), 0),
    ]


async def spread(
    bench_context: BenchmarkContext[System],
    *,
    runs: int = 60,
    calls: int = 4,
    growth: int = 2500,
    quota: int = 600_000,
) -> list[Metric]:
    """`squeeze` over three accounts, and over three models."""
    single_route = await _run_with_tight_quota(bench_context, runs, calls, growth, quota)
    require_completed(single_route.runs)
    metrics = []
    for name, three_routes in (
        (
            "3 accounts",
            await _run_with_tight_quota(bench_context, runs, calls, growth, quota, accounts=3),
        ),
        (
            "3 models",
            await _run_with_tight_quota(
                bench_context, runs, calls, growth, quota, models=_THREE_MODELS
            ),
        ),
    ):
        require_completed(three_routes.runs)
        speedup = single_route.seconds / three_routes.seconds
        max_speedup = single_route.seconds / three_routes.min_seconds
        moved_percent = 100 * sum(bool(run.find_event("moved")) for run in three_routes.runs) / runs
        metrics += [
            Metric(f"{name}: times one route", speedup, max_speedup, Target(">=", 2.7)),
            Metric(f"{name}: % of runs moved", moved_percent, 0, Target("<", 5)),
            Metric(f"{name}: 429s", len(three_routes.log.rejected_calls), 0),
        ]
    return metrics


async def _run_with_tight_quota(
    bench_context: BenchmarkContext[System],
    runs: int,
    calls: int,
    growth: int,
    quota: int,
    accounts: int = 1,
    models: Sequence[str] = (MODEL,),
) -> _TightQuotaResult:
    agent = await bench_context.create_agent(
        calls=calls, growth=growth, replies=_FAST_REPLIES, accounts=accounts, models=models
    )
    started_at = agent.set_limits(Limits(input_tokens_per_minute=quota, fill=_INITIAL_BUCKET_FILL))
    finished_runs = await agent.run_concurrently(build_first_turns(runs))
    seconds = time.time() - started_at
    log = agent.get_call_log()
    route_count = accounts * len(models)
    required_tokens = log.get_min_rate_limited_tokens(
        shared_tokens=log.first_prompt_tokens - QUESTION_TOKENS, cache_count=route_count
    )
    refill_seconds = 60 * (required_tokens / (route_count * quota) - _INITIAL_BUCKET_FILL)
    return _TightQuotaResult(
        agent, finished_runs, log, seconds, max(refill_seconds, calls * _FAST_REPLIES.delay)
    )


async def fairness(
    bench_context: BenchmarkContext[System],
    *,
    tenants: int = 200,
    flood: int = 300,
    calls: int = 3,
    growth: int = 600,
    quota: int = 600_000,
) -> list[Metric]:
    """One tenant floods the queue. The others send one run each, 45% of the quota in total."""
    baseline_agent = await bench_context.create_agent(
        calls=calls, growth=growth, replies=_FAST_REPLIES
    )
    baseline_seconds = statistics.median(
        run.seconds for run in await baseline_agent.run_sequentially(build_first_turns(5))
    )
    interval_seconds = _get_tokens_per_run(baseline_agent.get_call_log()) / (0.45 * quota / 60)

    agent = await bench_context.create_agent(
        calls=calls, growth=growth, replies=_FAST_REPLIES, tenants=tenants
    )
    started_at = agent.set_limits(Limits(input_tokens_per_minute=quota, fill=_INITIAL_BUCKET_FILL))
    flood_task = asyncio.create_task(agent.run_concurrently(build_first_turns(flood)))
    await asyncio.sleep(2)  # So that the flood is queued before the first quiet tenant's run.
    quiet_turns = (
        Turn(build_question(f"quiet {index}"), tenant=index) for index in range(1, tenants)
    )
    quiet_runs = await asyncio.gather(
        *await _start_at_intervals(agent, quiet_turns, interval_seconds)
    )
    flood_runs = await flood_task
    require_completed([*quiet_runs, *flood_runs])

    # Measure utilization only until the flood ends. After that, demand is below the quota.
    ended_at = max(run.sent_at + run.seconds for run in flood_runs)
    log = agent.get_call_log()
    utilization = log.filter_by_end_time(started_at, ended_at).rate_limited_tokens / (
        quota * (_INITIAL_BUCKET_FILL + (ended_at - started_at) / 60)
    )
    delays = [run.seconds - baseline_seconds for run in quiet_runs]
    return [
        Metric("quiet run's delay, worst s", max(delays), 0, Target("<=", 2)),
        Metric("quiet run's delay, median s", statistics.median(delays), 0),
        Metric("% of quota used", 100 * utilization, 100, Target(">=", 95)),
        Metric("429s", len(log.rejected_calls), 0),
    ]


async def tier(
    bench_context: BenchmarkContext[System],
    *,
    sessions: int = 80,
    seconds: float = 240.0,
    calls: int = 40,
    growth: int = 2500,
    output: int = 700,
    call_seconds: float = 6.0,
    input_quota: int = 2_000_000,
    output_quota: int = 400_000,
) -> list[Metric]:
    """More long sessions than a rate-limit tier supports."""
    deltas = 50
    delay = call_seconds / 10
    deltas_per_second = deltas / (call_seconds - delay)
    replies = Settings(
        output_tokens=output, deltas=deltas, delay=delay, deltas_per_second=deltas_per_second
    )
    agent = await bench_context.create_agent(calls=calls, growth=growth, replies=replies)
    # The initial bucket level would inflate throughput, so keep it low and exclude the warm-up.
    started_at = agent.set_limits(
        Limits(
            input_tokens_per_minute=input_quota, output_tokens_per_minute=output_quota, fill=0.03
        )
    )
    warm_up_end = started_at + 5 * call_seconds
    max_runs = int((warm_up_end - started_at + seconds) / (calls * call_seconds)) + 1

    async with _run_cancellable_clients() as start_client:
        for session in range(sessions):
            turns = [Turn(build_question(f"{session} {index}")) for index in range(max_runs)]
            start_client(agent.run_sequentially(turns))
            await asyncio.sleep(call_seconds / sessions)
        await asyncio.sleep(warm_up_end + seconds - time.time())
        log = agent.get_call_log()

    rate = (
        60
        * len(log.filter_by_end_time(warm_up_end, warm_up_end + seconds).successful_calls)
        / seconds
    )
    max_rate = min(output_quota / output, input_quota / growth, sessions * 60 / call_seconds)
    rejections_per_thousand = 1000 * len(log.rejected_calls) / len(log.calls)
    return [
        Metric("calls a minute", rate, max_rate, Target(">=", 0.95 * max_rate, "95% of limit")),
        Metric("429s in 1,000 calls", rejections_per_thousand, 0, Target("<", 1)),
    ]


async def overload(
    bench_context: BenchmarkContext[System],
    *,
    demand: float = 5.0,
    seconds: float = 480.0,
    tenants: int = 4,
    calls: int = 4,
    growth: int = 2500,
    quota: int = 600_000,
) -> list[Metric]:
    """Runs arrive several times faster than the quota allows, for longer than the cache TTL.

    If started runs queued behind the backlog, their caches would expire and few would finish.
    """
    sample_agent = await bench_context.create_agent(calls=calls, growth=growth)
    require_completed(await sample_agent.run_concurrently(build_first_turns(1)))
    max_rate = quota / _get_tokens_per_run(sample_agent.get_call_log())
    interval_seconds = 60 / (demand * max_rate)

    agent = await bench_context.create_agent(
        calls=calls, growth=growth, replies=_FAST_REPLIES, tenants=tenants
    )
    started_at = agent.set_limits(Limits(input_tokens_per_minute=quota, fill=0.03))
    async with _run_cancellable_clients() as start_client:
        for index in range(round(seconds / interval_seconds)):
            start_client(agent.run(Turn(build_question(index), tenant=index % tenants)))
            await asyncio.sleep(started_at + (index + 1) * interval_seconds - time.time())
        log = agent.get_call_log()

    def measure_throughput(name: str, fraction: float) -> Metric:
        ended_at = started_at + seconds
        rate = (
            60
            * len(log.filter_by_end_time(ended_at - fraction * seconds, ended_at).final_calls)
            / fraction
            / seconds
        )
        return Metric(name, rate, max_rate, Target(">=", 0.9 * max_rate, "limit - 10%"))

    return [
        measure_throughput("runs a minute", 1),
        measure_throughput("runs a minute, last quarter", 1 / 4),
        Metric("429s", len(log.rejected_calls), 0),
    ]


def _get_tokens_per_run(log: CallLog) -> float:
    """Return the rate-limited tokens per run when the shared prefix is cached."""
    return log.get_min_rate_limited_tokens(
        shared_tokens=log.first_prompt_tokens - QUESTION_TOKENS, cache_count=0
    ) / len(log.final_calls)


async def _start_at_intervals(
    agent: AgentUnderTest, turns: Iterable[Turn], interval_seconds: float
) -> list[asyncio.Task[Run]]:
    tasks = []
    for turn in turns:
        tasks.append(asyncio.create_task(agent.run(turn)))
        await asyncio.sleep(interval_seconds)
    return tasks


@asynccontextmanager
async def _run_cancellable_clients() -> AsyncIterator[
    Callable[[Coroutine[None, None, object]], None]
]:
    """Yield a function that starts a client task. All such tasks are cancelled on exit."""
    tasks: list[asyncio.Task[object]] = []
    try:
        yield lambda client: tasks.append(asyncio.create_task(client))
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
