"""Benchmarks of resource usage: memory over time, and datastore load."""

import asyncio
import itertools
import random
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from app.simulator.client import Fault, Settings, filler
from bench.context import (
    AgentUnderTest,
    BenchmarkContext,
    Run,
    build_first_turns,
    build_question,
    build_streaming_settings,
    require_completed,
)
from bench.datastore_stats import DatastoreCounters, DatastoreStats
from bench.metrics import Metric, Target
from bench.system import Turn
from bench.warmloop import Warmloop

_SAMPLE_COUNT = 120
_WARM_UP_FRACTION = 0.3


async def soak(
    bench_context: BenchmarkContext[Warmloop],
    *,
    seconds: float = 600.0,
    clients: int = 50,
    tenant_every: int = 10,
) -> list[Metric]:
    """Continuous mixed runs in new sessions, with a new tenant every `tenant_every` scenarios."""
    system = bench_context.system
    scenario_counter = itertools.count()
    completed_count = 0
    short_agent = await bench_context.create_agent(
        calls=1, replies=build_streaming_settings(10, 100)
    )
    streaming_agent = await bench_context.create_agent(
        calls=3, replies=build_streaming_settings(40, 50)
    )
    long_agent = await bench_context.create_agent(
        calls=12, growth=2500, replies=Settings(delay=0.1, deltas=1)
    )

    async def run_scenario(index: int, tenant: int) -> list[Run]:
        rng = random.Random(index)
        user_input = build_question(index)
        turn = Turn(user_input, tenant, user=f"user-{index}")
        match rng.choice(["one call", "chat", "context", "long", "retried", "abandoned"]):
            case "one call":
                return [await short_agent.run(turn)]
            case "chat":
                return await streaming_agent.run_sequentially(
                    [Turn(user_input, tenant, session=f"s{index}")] * 3
                )
            case "context":
                return [
                    await streaming_agent.run(
                        Turn(user_input, tenant, context=filler(8000, seed=index))
                    )
                ]
            case "long":
                return [await long_agent.run(turn)]
            case "retried":
                short_agent.accounts[0].script(Fault.overloaded(), match=user_input)
                return [await short_agent.run(turn)]
            case _:
                async with aclosing(system.run(streaming_agent.id, turn)) as events:
                    await anext(events)
                return []

    async def run_client() -> None:
        nonlocal completed_count
        while time.monotonic() < started_at + seconds:
            if (index := next(scenario_counter)) % tenant_every == 0:
                await asyncio.to_thread(system.add_tenant)
            finished_runs = await run_scenario(index, system.tenant_count - 1)
            require_completed(finished_runs)
            completed_count += len(finished_runs)

    async def sample_memory() -> None:
        for _ in range(_SAMPLE_COUNT):
            await asyncio.sleep(seconds / _SAMPLE_COUNT)
            for process, size in system.get_resident_bytes().items():
                memory.setdefault(process, []).append((time.monotonic() - started_at, size / 1e6))

    memory: dict[str, list[tuple[float, float]]] = {}
    started_at = time.monotonic()
    await asyncio.gather(sample_memory(), *(run_client() for _ in range(clients)))
    return [
        Metric("runs completed", completed_count),
        Metric("tenants", system.tenant_count),
        *_build_memory_metrics("API", memory["api-0"]),
        *_build_memory_metrics("worker", memory["worker-0"]),
    ]


def _build_memory_metrics(process: str, series: list[tuple[float, float]]) -> list[Metric]:
    steady_state = series[round(_WARM_UP_FRACTION * len(series)) :]
    slope = 60 * statistics.linear_regression(*zip(*steady_state, strict=True)).slope
    rounded = [(round(at, 1), round(size, 1)) for at, size in series]
    return [
        Metric(f"{process}: MB after warm-up", steady_state[0][1]),
        Metric(f"{process}: MB at the end", steady_state[-1][1], series=rounded),
        Metric(f"{process}: MB more a minute", slope, 0, Target("<", 1)),
    ]


async def calls(
    bench_context: BenchmarkContext[Warmloop],
    *,
    runs: int = 100,
    steps: int = 10,
    growth: int = 600,
    deltas: int = 150,
    rest: float = 30.0,
) -> list[Metric]:
    """Postgres and Redis load per run, per step, and when idle."""
    with DatastoreStats(bench_context.system.stack) as stats:
        short_agent = await bench_context.create_agent(calls=1)
        long_agent = await bench_context.create_agent(calls=1 + steps, growth=growth)
        streaming_agent = await bench_context.create_agent(
            calls=3, growth=growth, replies=build_streaming_settings(deltas, 25)
        )

        async def measure_counters(operation: Awaitable[object]) -> DatastoreCounters:
            before = stats.read()
            await operation
            await asyncio.sleep(1)  # Include work that follows the last event.
            return stats.read() - before

        async def measure_per_run(
            agent: AgentUnderTest, execute_runs: Callable[..., Awaitable[list[Run]]]
        ) -> DatastoreCounters:
            run_task = asyncio.create_task(execute_runs(build_first_turns(runs)))
            counters = await measure_counters(run_task)
            agent.verify_runs(run_task.result())
            return (counters - idle_rate * counters.seconds) * (1 / runs)

        idle_rate = await measure_counters(asyncio.sleep(rest))
        idle_rate *= 1 / idle_rate.seconds
        one_call = await measure_per_run(short_agent, short_agent.run_sequentially)
        step = (await measure_per_run(long_agent, long_agent.run_sequentially) - one_call) * (
            1 / steps
        )
        streamed = await measure_per_run(streaming_agent, streaming_agent.run_concurrently) * (
            1 / 3
        )

    columns = {
        "a one-call run": one_call,
        "each further step": step,
        "a call of `stream`": streamed,
        "a second at rest": idle_rate,
    }
    return [
        Metric(f"{counter_name}: {unit}", counters.values[counter_name])
        for counter_name in idle_rate.values
        for unit, counters in columns.items()
    ]
