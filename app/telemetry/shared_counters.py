"""Aggregates the metrics of all processes in Redis.

One scrape of any API replica returns the totals, so no worker needs a port, and starting or
stopping a worker neither creates nor ends a time series. A Redis restart with no data is an
ordinary counter reset.
"""

from collections.abc import Iterable

import orjson
from prometheus_client import Metric
from redis.asyncio import Redis

from app.telemetry.metrics import REGISTRY

_KEY = "warmloop:metrics"
_KEY_TTL_SECONDS = 30 * 24 * 3600


class SharedCounters:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._flushed_counts: dict[str, dict[bytes, float]] = {}

    async def flush_counters(self) -> None:
        """Add this process's increments since the last flush to the totals in Redis."""
        counts = {family.name: _get_counts_by_series(family) for family in REGISTRY.collect()}
        async with self._redis.pipeline() as redis:
            for name, family in counts.items():
                flushed = self._flushed_counts.get(name, {})
                if family != flushed:
                    # Unchanged series are included, or a histogram would lack buckets after a
                    # reset.
                    for series, count in family.items():
                        redis.hincrbyfloat(_KEY, series, count - flushed.get(series, 0))
                    redis.expire(_KEY, _KEY_TTL_SECONDS)
            await redis.execute()
        self._flushed_counts = counts

    async def read(self) -> Iterable[Metric]:
        families = {
            family.name: Metric(family.name, family.documentation, family.type)
            for family in REGISTRY.collect()
        }
        stored = await self._redis.hgetall(_KEY)
        rows = [(orjson.loads(series), float(count)) for series, count in stored.items()]
        rows.sort(key=lambda row: float(row[0][2].get("le", "inf")))  # Orders histogram buckets.
        for (family, name, labels), count in rows:
            if family in families:  # Another release may have written other metrics.
                families[family].add_sample(name, labels, count)
        return families.values()


def _get_counts_by_series(family: Metric) -> dict[bytes, float]:
    return {
        orjson.dumps([family.name, sample.name, sample.labels]): sample.value
        for sample in family.samples
    }
