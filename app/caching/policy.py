"""Applies the TTL cost model to an agent's shared prefix and to a session's history."""

from dataclasses import dataclass

from app.agents.schemas import AgentSpec, ManualThinking
from app.caching.traffic_stats import TrafficStats
from app.caching.ttl import PrefixCosts, build_plan, select_best_plan
from app.providers.cache_control import CacheBreakpoints, Ttl
from app.providers.route import Route


@dataclass(frozen=True)
class CachePolicy:
    spec: AgentSpec
    route: Route
    traffic: TrafficStats
    shared_tokens: int

    @property
    def can_refresh(self) -> bool:
        """Whether refreshes are enabled and the provider accepts them.

        It rejects `max_tokens: 0` together with a thinking budget or an output format.
        """
        is_unsupported = isinstance(self.spec.thinking, ManualThinking) or self.spec.output_schema
        is_pinned = self.spec.cache_lifetime != "auto"
        return not (is_unsupported or is_pinned or self.route.account.refuses_refresh)

    def select_breakpoints(
        self, prompt_tokens: int, *, step: int, is_named: bool, warm_history: Ttl | None
    ) -> CacheBreakpoints:
        level = self.spec.prompt_cache_level
        if (pinned_ttl := self.spec.cache_lifetime) != "auto":
            return CacheBreakpoints.from_level(level, pinned_ttl, pinned_ttl)
        history_ttl = warm_history or self._select_history_ttl(
            prompt_tokens, step, is_named=is_named
        )
        shared_plan = select_best_plan(
            self._shared_costs, self.traffic.between_runs, can_refresh=self.can_refresh
        )
        return CacheBreakpoints.from_level(level, shared_plan.ttl, history_ttl)

    def plan_shared_refreshes(self, ttl: Ttl) -> int:
        distribution = self.traffic.between_runs
        return build_plan(
            ttl, self._shared_costs, distribution, can_refresh=self.can_refresh
        ).refresh_count

    def plan_refreshes_in_run(self, ttl: Ttl, prompt_tokens: int) -> int:
        """Return the refresh count for a run waiting for a tool, an approver or quota.

        Such a run is certain to make another call.
        """
        shared_expiry_probability = 1 - self.traffic.between_runs.hazards[ttl][0]
        at_risk = (
            self._get_history_costs(prompt_tokens).at_risk_tokens
            + shared_expiry_probability * self.shared_tokens
        )
        costs = PrefixCosts(self.route.price, at_risk, prompt_tokens)
        return costs.get_max_refreshes(ttl) if self.can_refresh else 0

    def plan_refreshes_between_turns(self, ttl: Ttl, prompt_tokens: int, *, is_named: bool) -> int:
        costs = self._get_history_costs(prompt_tokens)
        distribution = self.traffic.in_client_sessions
        return build_plan(
            ttl, costs, distribution, can_refresh=self.can_refresh and is_named
        ).refresh_count

    @property
    def _shared_costs(self) -> PrefixCosts:
        return PrefixCosts(self.route.price, self.shared_tokens, self.shared_tokens)

    def _get_history_costs(self, prompt_tokens: float) -> PrefixCosts:
        return PrefixCosts(
            self.route.price, max(prompt_tokens - self.shared_tokens, 1), prompt_tokens
        )

    def _select_history_ttl(self, prompt_tokens: int, step: int, *, is_named: bool) -> Ttl | None:
        # The TTL is fixed while the cache is warm, so select it for the expected prompt size.
        costs = self._get_history_costs(max(prompt_tokens, self.traffic.mean_prompt_tokens))
        extra_cost = costs.get_write_cost("1h") - costs.get_write_cost("5m")
        if (
            not self.can_refresh
            and self.traffic.long_wait_ratio * costs.get_hit_saving("5m") > extra_cost
        ):
            return "1h"
        distribution = self.traffic.get_turn_intervals(is_named=is_named)
        if ttl := select_best_plan(
            costs, distribution, can_refresh=self.can_refresh and is_named
        ).ttl:
            return ttl
        premium = costs.get_write_cost("5m") - costs.at_risk_tokens * float(self.route.price.input)
        continuation_probability = 1 if step > 1 else self.traffic.multi_step_ratio
        return "5m" if continuation_probability * costs.get_hit_saving("5m") > premium else None
