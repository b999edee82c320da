"""Benchmarks with no provider calls: reports over a large ledger, and the TTL policy."""

import time
from statistics import median
from typing import get_args

from app.billing.reports.summary import Grouping
from bench import virtual_clock
from bench.context import BenchmarkContext
from bench.ledger import fill_ledger
from bench.metrics import Metric, Target
from bench.warmloop import Warmloop

_REPEATS = 7


async def ledger(
    bench_context: BenchmarkContext[Warmloop],
    *,
    records: int = 10_000_000,
    tenants: int = 500,
    users: int = 10,
) -> list[Metric]:
    """The operator's 30-day summary by each grouping, with `users` users per tenant."""
    stack = bench_context.system.stack
    fill_ledger(stack, calls=records, days=31, tenants=tenants, users=users)

    def measure_summary_ms(grouping: str) -> float:
        started_at = time.perf_counter()
        params = {"window": "30d", "group_by": grouping}
        stack.admin.request("GET", "/v1/usage/summary", params=params).raise_for_status()
        return 1000 * (time.perf_counter() - started_at)

    return [
        Metric(
            f"ms by {grouping}",
            median(measure_summary_ms(grouping) for _ in range(_REPEATS)),
            target=Target("<", 200),
        )
        for grouping in get_args(Grouping)
    ]


async def lifetime(
    bench_context: BenchmarkContext[Warmloop], *, sessions: int = 400, seeds: int = 5
) -> list[Metric]:
    """Input cost relative to the best fixed TTL policy, by traffic pattern, for the worst seed."""
    return [
        Metric(
            name,
            max(
                virtual_clock.compare_policies(name, sessions, seed).ratio
                for seed in range(1, seeds + 1)
            ),
            target=Target("<=", 1.15),
        )
        for name in virtual_clock.TRAFFIC_PATTERNS
    ]
