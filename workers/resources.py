"""The clients and background tasks shared by all runs in a worker."""

import asyncio
from typing import Self

from app.agents.service import PinnedAgent
from app.backend import Backend
from app.caching.policy import CachePolicy
from app.caching.prefix_refresh import PrefixRefreshSchedule
from app.caching.request_builder import get_shared_size
from app.caching.traffic_stats import TrafficStatsCache
from app.core.background import BackgroundTaskSet
from app.providers.client import ProviderClient
from app.providers.route import Route, RouteId
from app.runs.events.text_stream import TextStreamPublisher
from app.scheduling.router import Router
from app.scheduling.scheduler import Scheduler
from app.tools.mcp_client.pool import McpSessionPool


class WorkerResources:
    def __init__(self, backend: Backend, worker_id: str) -> None:
        self.backend = backend
        self.background_tasks = BackgroundTaskSet()
        self.refresh_tasks = (
            BackgroundTaskSet()
        )  # Separate, so that other tasks cannot starve them.
        self.provider = ProviderClient(backend.cipher, backend.settings.provider_silence_seconds)
        self.scheduler = Scheduler(backend.redis, worker_id)
        self.mcp_sessions = McpSessionPool()
        self.text_streams = TextStreamPublisher(backend.pubsub)
        self.prefix_refreshes = PrefixRefreshSchedule(backend.db)
        self._traffic_stats = TrafficStatsCache(backend.db)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.scheduler.close()
        await self.provider.close()

    async def drain_tasks(self) -> None:
        """Wait for background tasks to finish, while Postgres and Redis are still connected."""
        await asyncio.gather(
            self.background_tasks.drain(2), self.refresh_tasks.drain(2), self.mcp_sessions.aclose()
        )

    def create_router(
        self, agent: PinnedAgent, accounts: list[str] | None, sticky_route: RouteId | None
    ) -> Router:
        return Router(self.scheduler, self.backend.config_cache, agent, accounts, sticky_route)

    async def get_cache_policy(self, agent: PinnedAgent, route: Route) -> CachePolicy:
        traffic = await self._traffic_stats.get_stats(agent.owner, agent.id)
        shared_tokens = self.scheduler.get_pool(route).token_estimator.estimate_tokens(
            get_shared_size(agent)
        )
        return CachePolicy(agent.spec, route, traffic, shared_tokens)
