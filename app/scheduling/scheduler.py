"""A worker's pools and per-agent usage statistics."""

import asyncio
from collections import defaultdict

from redis.asyncio import Redis

from app.core.background import run_periodically
from app.providers.route import Route
from app.scheduling.agent_stats import AgentStats
from app.scheduling.pool import Pool
from app.scheduling.pool_sync import PoolSyncScript


class Scheduler:
    def __init__(self, redis: Redis, worker_id: str) -> None:
        self.agent_stats: defaultdict[tuple[str, str], AgentStats] = defaultdict(AgentStats)
        self._sync_script = PoolSyncScript(redis)
        self._worker_id = worker_id
        self._pools: dict[str, Pool] = {}
        self._sync_tasks: list[asyncio.Task[None]] = []

    def get_pool(self, route: Route) -> Pool:
        key = route.pool_key
        if (pool := self._pools.get(key)) is None:
            pool = self._pools[key] = Pool(self._sync_script, route, self._worker_id)
            self._sync_tasks.append(
                asyncio.create_task(run_periodically(pool.sync_when_due, interval_seconds=0))
            )
        pool.route = route  # The operator may have changed the configured limits.
        return pool

    def close(self) -> None:
        for task in self._sync_tasks:
            task.cancel()
