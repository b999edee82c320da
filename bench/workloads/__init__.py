"""The benchmarks. Each is an async function of a `Lab`.

The function's name is the benchmark's name, and its keyword-only parameters are its sizes.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bench.metrics import Metric
from bench.systems import COMPARED_SYSTEMS, WARMLOOP
from bench.workloads import (
    accounting,
    caching,
    isolation,
    quota,
    resilience,
    resource_usage,
    speed,
    wide,
)


@dataclass(frozen=True)
class Benchmark:
    measure: Callable[..., Awaitable[list[Metric]]]
    systems: tuple[str, ...] = (WARMLOOP,)
    workers: int = 1
    is_concurrent: bool = False
    """Its systems may run concurrently, because it mostly waits and measures no durations."""
    has_own_table: bool = False
    """It has enough metrics for a separate table in the manual."""

    @property
    def has_peers(self) -> bool:
        return len(self.systems) > 1

    @property
    def summary(self) -> str:
        return (self.measure.__doc__ or "").partition("\n")[0]

    @property
    def sizes(self) -> dict[str, float]:
        return dict(self.measure.__kwdefaults__ or {})


def format_sizes(sizes: dict[str, float]) -> str:
    return ",".join(f"{size}={value:.10g}" for size, value in sizes.items())


BENCHMARKS = {
    benchmark.measure.__name__: benchmark
    for benchmark in (
        Benchmark(caching.long, COMPARED_SYSTEMS),
        Benchmark(caching.workspace, (*COMPARED_SYSTEMS, "agno-context")),
        Benchmark(caching.burst, COMPARED_SYSTEMS),
        Benchmark(caching.coffee, (*COMPARED_SYSTEMS, "agno-1h"), is_concurrent=True),
        Benchmark(resilience.stall, COMPARED_SYSTEMS),
        Benchmark(quota.squeeze, COMPARED_SYSTEMS, workers=2),
        Benchmark(caching.terse, COMPARED_SYSTEMS),
        Benchmark(speed.stream, COMPARED_SYSTEMS),
        Benchmark(speed.crowd, (*COMPARED_SYSTEMS, "agno-x2", "aegra-x2")),
        Benchmark(speed.latency, COMPARED_SYSTEMS),
        Benchmark(quota.spread, workers=2),
        Benchmark(quota.fairness, workers=2),
        Benchmark(quota.tier, workers=2),
        Benchmark(quota.overload, workers=2),
        Benchmark(resilience.recovery),
        Benchmark(resilience.idle),
        Benchmark(isolation.backlog),
        Benchmark(isolation.neighbour),
        Benchmark(resource_usage.soak),
        Benchmark(resource_usage.calls, has_own_table=True),
        Benchmark(accounting.lifetime),
        Benchmark(accounting.ledger),
        Benchmark(wide.wide, has_own_table=True),
    )
}
