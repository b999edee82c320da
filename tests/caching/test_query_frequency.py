"""Traffic statistics and the refresh schedule query Postgres once per key and interval."""

import asyncio

import pytest

from app.caching import prefix_refresh, traffic_stats

TTL_SECONDS = 0.2


class StubDatabase:
    def __init__(self):
        self.query_count = 0

    async def fetch(self, statement, params):
        self.query_count += 1
        await asyncio.sleep(0)
        return []


def build_stats_reader(db):
    cache = traffic_stats.TrafficStatsCache(db)
    return lambda agent_pk: cache.get_stats("acme", str(agent_pk))


def build_use_recorder(db):
    schedule = prefix_refresh.PrefixRefreshSchedule(db)
    return lambda agent_pk: schedule.record_use(agent_pk, ("account", "model"), "5m", 0, 1)


@pytest.mark.parametrize("build_operation", [build_stats_reader, build_use_recorder])
def test_calls_share_one_query_per_agent_until_the_ttl_expires(monkeypatch, build_operation):
    monkeypatch.setattr(traffic_stats, "STATS_TTL_SECONDS", TTL_SECONDS)
    monkeypatch.setattr(prefix_refresh, "_MIN_WRITE_INTERVAL_SECONDS", TTL_SECONDS)
    db = StubDatabase()
    run_operation = build_operation(db)

    async def scenario():
        await asyncio.gather(run_operation(1), run_operation(1), run_operation(2))
        await run_operation(1)
        assert db.query_count == 2
        await asyncio.sleep(TTL_SECONDS + 0.01)
        await run_operation(1)
        assert db.query_count == 3

    asyncio.run(scenario())
