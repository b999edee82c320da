"""The state and dependencies of a run while a worker executes it."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from app.agents.canary import PromptSecrets
from app.agents.service import PinnedAgent
from app.caching.policy import CachePolicy
from app.caching.request_builder import MessagesRequest
from app.core.config_cache import ConfigCache
from app.core.db import Database
from app.core.settings import Settings
from app.providers.cache_control import CacheBreakpoints
from app.providers.route import Route
from app.providers.token_estimates import TokenEstimator
from app.runs.journal import Journal
from app.runs.state import RunState
from app.scheduling.admission_request import Requester
from app.scheduling.router import Router
from app.tenants.models import Tenant
from workers.resources import WorkerResources
from workers.slots import SlotReservation


class RunSuspended(Exception):
    """Releases the run's lease, so that any worker can claim it at `until` (default: now)."""

    def __init__(self, until: datetime | None = None) -> None:
        self.until = until


@dataclass(frozen=True)
class RunContext:
    resources: WorkerResources
    slot: SlotReservation
    journal: Journal
    agent: PinnedAgent
    tenant: Tenant
    accounts: list[str] | None
    """From the agent's current version, so that removing an account affects existing sessions."""
    once_calls_in_flight: set[str] = field(default_factory=set)
    """The `ticket` of each tool call whose result would be unknown if it were interrupted."""

    @property
    def run(self) -> RunState:
        return self.journal.run

    @property
    def db(self) -> Database:
        return self.resources.backend.db

    @property
    def config_cache(self) -> ConfigCache:
        return self.resources.backend.config_cache

    @property
    def settings(self) -> Settings:
        return self.resources.backend.settings

    @cached_property
    def secrets(self) -> PromptSecrets:
        return PromptSecrets(self.agent.canary, self.tenant.salt)

    @cached_property
    def requester(self) -> Requester:
        is_background = self.run.priority == "background"
        return Requester(self.tenant.id, self.tenant.weight, is_background, rank=self.run.id)

    @cached_property
    def router(self) -> Router:
        return self.resources.create_router(self.agent, self.accounts, self.run.memory.route)

    def build_request(self, max_tokens: int) -> MessagesRequest:
        """Build a request from the current messages, without cache breakpoints."""
        messages, container = self.journal.messages, self.run.memory.container
        return MessagesRequest(
            self.agent, self.tenant.salt, messages, max_tokens, CacheBreakpoints(), container
        )

    def get_token_estimator(self, route: Route) -> TokenEstimator:
        return self.resources.scheduler.get_pool(route).token_estimator

    async def get_cache_policy(self) -> CachePolicy:
        """Return the cache policy for the route that the next call will most likely use."""
        routes = await self.router.list_available_routes(self.agent.spec.models)
        route = next((route for route in routes if route.id == self.router.sticky_route), routes[0])
        return await self.resources.get_cache_policy(self.agent, route)

    def suspend_if_draining(self) -> None:
        if self.slot.slots.is_draining:
            raise RunSuspended

    def suspend_if_over_memory(self) -> None:
        if self.slot.slots.is_over_memory(self.slot):
            raise RunSuspended
