"""Routes the calls of one session."""

import random
import time
from dataclasses import dataclass, field, replace

from app.agents.service import PinnedAgent
from app.core.config_cache import ConfigCache
from app.core.errors import RunFailed
from app.providers.bucket_costs import QuotaUsage, create_zero_usage
from app.providers.cache_control import TTL_SECONDS
from app.providers.rate_limits import USAGE_DIMENSIONS
from app.providers.route import Route, RouteId
from app.providers.route_table import RouteRequirements, load_routes
from app.scheduling.admission_request import AdmissionRequest
from app.scheduling.pool import Pool
from app.scheduling.route_selection import (
    COLD_SWITCH_THRESHOLD_SECONDS,
    WARM_SWITCH_THRESHOLD_SECONDS,
    RouteCandidate,
    select_candidate,
)
from app.scheduling.scheduler import Scheduler
from app.scheduling.wait_estimates import WaitEstimate

# Workers see each other's route switches late. If every queued call switched at the same time, they
# would overload the target.
_RESELECT_PROBABILITY = 0.35
_NOMINAL_TOKENS_PER_SECOND = 30_000


@dataclass
class Router:
    scheduler: Scheduler
    config_cache: ConfigCache
    agent: PinnedAgent
    accounts: list[str] | None
    """The accounts that it may use. None means any that is not reserved."""
    sticky_route: RouteId | None
    """The route of the session's last reply."""
    failed_routes: set[RouteId] = field(default_factory=set)
    """Routes on which this call has failed. They are used only if there is no other."""
    excluded_routes: set[RouteId] = field(default_factory=set)
    """Routes that cannot serve this call. They rank below the failing routes."""
    includes_suspended: bool = False
    """For the probe of a suspended account."""
    _pool: Pool | None = None
    _registered_usage: QuotaUsage = field(default_factory=create_zero_usage)

    def __post_init__(self) -> None:
        self.stats = self.scheduler.agent_stats[self.agent.owner, self.agent.id]
        self._accounts = None if self.accounts is None else tuple(self.accounts)
        self._has_server_tools = any(tool.type == "server" for tool in self.agent.spec.tools)

    async def list_available_routes(self, models: list[str]) -> list[Route]:
        table = await self.config_cache.get(load_routes)
        requirements = RouteRequirements(
            tuple(models), self._accounts, self._has_server_tools, self.includes_suspended
        )
        try:
            routes = table.get_available_routes(requirements)
        except RunFailed:
            # This process may have missed the message about an account that was just saved.
            await self.config_cache.check_revision()
            routes = (await self.config_cache.get(load_routes)).get_available_routes(requirements)
        if self.excluded_routes:
            routes = [route for route in routes if route.id not in self.excluded_routes] or routes
        return [route for route in routes if route.id not in self.failed_routes] or routes

    async def select_route(self, admission_request: AdmissionRequest) -> Route:
        routes = await self._list_eligible_routes(admission_request)
        sticky_route = next((route for route in routes if route.id == self.sticky_route), None)
        if len(routes) == 1 or (
            sticky_route and self._has_affinity(admission_request, sticky_route)
        ):
            return sticky_route or routes[0]
        candidates = await self._build_candidates(admission_request, routes)
        # A session with a cold cache keeps its route, unless that route was a fallback.
        current = next(
            (
                candidate
                for candidate in candidates
                if candidate.route is sticky_route and candidate.preference == 0
            ),
            None,
        )
        return select_candidate(candidates, current, COLD_SWITCH_THRESHOLD_SECONDS).route

    async def reselect_route(
        self, admission_request: AdmissionRequest, queued_route: Route, wait: WaitEstimate | None
    ) -> Route:
        """Return `queued_route`, unless waiting there costs more than switching."""
        routes = await self._list_eligible_routes(admission_request)
        current = next((route for route in routes if route.id == queued_route.id), None)
        if current is None:
            return await self.select_route(admission_request)
        self.scheduler.get_pool(current)  # Apply any change to the configured limits.
        if len(routes) == 1 or wait is None:
            return current
        has_affinity = self._has_affinity(admission_request, current)
        threshold_seconds = (
            self._get_switch_threshold(admission_request, current)
            if has_affinity
            else COLD_SWITCH_THRESHOLD_SECONDS
        )
        should_skip = wait.reason == "queued" and random.random() > _RESELECT_PROBABILITY
        if wait.seconds <= threshold_seconds or should_skip:
            return current
        candidates = await self._build_candidates(admission_request, routes)
        current_index = routes.index(current)
        if has_affinity:  # This call is queued ahead of the new runs that make up the backlog.
            candidates[current_index] = replace(candidates[current_index], backlog=wait.seconds)
        return select_candidate(candidates, candidates[current_index], threshold_seconds).route

    def register_load(self, route: Route, admission_request: AdmissionRequest) -> Pool:
        """Add the run's remaining expected usage to the load of the route's pool."""
        self.unregister_load()
        pool = self._pool = self.scheduler.get_pool(route)
        self._registered_usage = self._estimate_remaining_usage(admission_request, pool)
        for dimension in USAGE_DIMENSIONS:
            pool.expected_usage[dimension] += self._registered_usage[dimension]
        pool.later_call_usage = self.stats.estimate_usage(1)
        self.stats.last_call_times[route.id] = time.time()
        return pool

    def unregister_load(self) -> None:
        if self._pool:
            for dimension in USAGE_DIMENSIONS:
                self._pool.expected_usage[dimension] -= self._registered_usage[dimension]
            self._pool = None

    async def _list_eligible_routes(self, admission_request: AdmissionRequest) -> list[Route]:
        routes = await self.list_available_routes(admission_request.models)
        url_capable_routes = [route for route in routes if not route.account.aws]
        return (
            url_capable_routes
            if 0 < len(url_capable_routes) < len(routes) and admission_request.has_url_source
            else routes
        )

    def _has_affinity(self, admission_request: AdmissionRequest, route: Route) -> bool:
        return route.id == self.sticky_route and (
            admission_request.step > 1 or admission_request.is_warm_on(route)
        )

    def _get_switch_threshold(self, admission_request: AdmissionRequest, route: Route) -> float:
        """Return the warm threshold plus the seconds of quota needed to rewrite the context."""
        pool = self.scheduler.get_pool(route)
        rates = [state.rate for state in pool.snapshot.supplies if state.meter.input_tokens]
        rate = min(rates, default=_NOMINAL_TOKENS_PER_SECOND)
        return (
            WARM_SWITCH_THRESHOLD_SECONDS
            + pool.token_estimator.estimate_tokens(admission_request.size) / rate
        )

    async def _build_candidates(
        self, admission_request: AdmissionRequest, routes: list[Route]
    ) -> list[RouteCandidate]:
        for route in routes:
            await self.scheduler.get_pool(route).refresh_snapshot()
        is_spread = self.agent.spec.routing == "spread"
        return [
            RouteCandidate(
                route,
                0 if is_spread else admission_request.models.index(route.model),
                self._estimate_backlog(admission_request, route),
            )
            for route in routes
        ]

    def _estimate_backlog(self, admission_request: AdmissionRequest, route: Route) -> float:
        pool = self.scheduler.get_pool(route)
        extra_usage = (
            create_zero_usage()
            if pool is self._pool
            else self._estimate_remaining_usage(admission_request, pool)
        )
        if self.stats.last_call_times.get(route.id, 0) < time.time() - TTL_SECONDS["5m"]:
            extra_usage["input_tokens"] += pool.token_estimator.estimate_tokens(
                admission_request.request.shared_size
            )
        if (backlog := pool.estimate_backlog(extra_usage)) is not None:
            # Runs consume quota over their duration, during which the buckets refill.
            backlog -= self.stats.calls.value * self.stats.call_seconds.value / 2
        else:  # The limits are unknown. Assume capacity, and prefer the least loaded route.
            load = (
                pool.expected_usage["input_tokens"]
                + pool.snapshot.expected_elsewhere["input_tokens"]
            )
            backlog = -60 / (1 + load / (60 * _NOMINAL_TOKENS_PER_SECOND))
        return max(backlog, pool.snapshot.pause.seconds) if pool.snapshot.pause else backlog

    def _estimate_remaining_usage(
        self, admission_request: AdmissionRequest, pool: Pool
    ) -> QuotaUsage:
        remaining = self.stats.estimate_usage(
            1 + self.stats.estimate_remaining_calls(admission_request.step)
        )
        if admission_request.last_call is None:
            session_tokens = pool.token_estimator.estimate_tokens(
                admission_request.size
            ) - pool.token_estimator.estimate_tokens(admission_request.request.shared_size)
            remaining["input_tokens"] += max(session_tokens - self.stats.later_input.value, 0)
        return remaining
