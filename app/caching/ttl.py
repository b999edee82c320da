"""The cost model that selects a prefix's TTL and refresh count.

A prefix is kept warm while the probability of reuse, times the rewrite cost that reuse would save,
exceeds the cost of keeping it. Costs come from the model's prices, and probabilities from the
observed intervals between uses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

from app.billing.schemas import Rates
from app.providers.cache_control import TTL_SECONDS, Ttl

REFRESH_LEAD_SECONDS = 20
MAX_REFRESHES = 24

# A 1h write costs more, so it requires this many observed intervals longer than 5 minutes.
_MIN_LONG_INTERVALS_FOR_1H_TTL = 3


def get_refresh_interval(ttl: Ttl) -> int:
    return TTL_SECONDS[ttl] - REFRESH_LEAD_SECONDS


class ReuseInterval(NamedTuple):
    seconds: float
    ended: bool
    """False if the interval is censored: the next use has not occurred, and may never."""


_NO_REUSE = ReuseInterval(inf, ended=False)

# Priors, which dominate until there are enough observations. A session with a client-supplied id is
# likely to continue, possibly after several minutes. Any other prefix is reused soon or never.
CLIENT_SESSION_PRIOR = (
    ReuseInterval(60, True),
    ReuseInterval(400, True),
    ReuseInterval(400, True),
    ReuseInterval(700, True),
    _NO_REUSE,
    _NO_REUSE,
)
DEFAULT_PRIOR = (ReuseInterval(60, True), _NO_REUSE)


@dataclass(frozen=True)
class ReuseDistribution:
    observed: Sequence[ReuseInterval]
    prior: Sequence[ReuseInterval]

    @cached_property
    def hazards(self) -> dict[Ttl, list[float]]:
        """Per TTL, the probability of reuse in each successive refresh interval, given none
        earlier.
        """
        return {ttl: self._estimate_hazards(get_refresh_interval(ttl)) for ttl in TTL_SECONDS}

    @cached_property
    def has_long_intervals(self) -> bool:
        long_count = sum(
            interval.ended and interval.seconds > TTL_SECONDS["5m"] for interval in self.observed
        )
        return long_count >= _MIN_LONG_INTERVALS_FOR_1H_TTL

    def _estimate_hazards(self, period_seconds: float) -> list[float]:
        reuse_counts = [0] * (MAX_REFRESHES + 2)
        interval_counts = [0] * (MAX_REFRESHES + 2)
        for interval in (*self.observed, *self.prior):
            index = int(min(max(interval.seconds, 0) / period_seconds, MAX_REFRESHES + 1))
            reuse_counts[index] += interval.ended
            interval_counts[index] += 1
        hazards: list[float] = []
        for index in range(MAX_REFRESHES + 1):
            # A censored interval counts only in the periods that it fully spans.
            at_risk_count = reuse_counts[index] + sum(interval_counts[index + 1 :])
            # If long intervals are known to end in reuse, assume that longer ones do too.
            prior_hazard = hazards[-1] if hazards and self.has_long_intervals else 0
            hazards.append(
                (reuse_counts[index] + prior_hazard) / max(at_risk_count + bool(prior_hazard), 1)
            )
        return hazards


@dataclass(frozen=True)
class PrefixCosts:
    """Cache costs of a prefix, from the tokens lost on expiry and those that a refresh reads."""

    rates: Rates
    at_risk_tokens: float
    refresh_tokens: float

    def get_write_cost(self, ttl: Ttl) -> float:
        rate = self.rates.cache_write_1h if ttl == "1h" else self.rates.cache_write_5m
        return self.at_risk_tokens * float(rate)

    def get_hit_saving(self, ttl: Ttl) -> float:
        return self.get_write_cost(ttl) - self.at_risk_tokens * float(self.rates.cache_read)

    @property
    def refresh_cost(self) -> float:
        return self.refresh_tokens * float(self.rates.cache_read)

    def get_max_refreshes(self, ttl: Ttl) -> int:
        """Return the largest refresh count whose total cost does not exceed a rewrite."""
        if self.get_hit_saving(ttl) >= MAX_REFRESHES * self.refresh_cost:
            return MAX_REFRESHES
        return max(int(self.get_hit_saving(ttl) / self.refresh_cost), 0) if self.refresh_cost else 0


class TtlPlan(NamedTuple):
    cost: float
    """The expected cost per use."""
    ttl: Ttl | None
    """None means no breakpoint, because a write would not recover its premium."""
    refresh_count: int


def build_plan(
    ttl: Ttl, costs: PrefixCosts, distribution: ReuseDistribution, *, can_refresh: bool = True
) -> TtlPlan:
    """Find the best refresh count for `ttl`, by backward induction from the last affordable one."""
    hazards = distribution.hazards[ttl]
    saving = costs.get_hit_saving(ttl)
    max_refreshes = costs.get_max_refreshes(ttl) if can_refresh else 0
    expected_saving = 0.0
    refresh_count = 0
    for index in range(max_refreshes, 0, -1):
        expected_saving = (
            hazards[index] * saving + (1 - hazards[index]) * expected_saving - costs.refresh_cost
        )
        if expected_saving > 0:
            refresh_count += 1
        else:
            expected_saving = 0
            refresh_count = 0
    return TtlPlan(
        costs.get_write_cost(ttl) - hazards[0] * saving - (1 - hazards[0]) * expected_saving,
        ttl,
        refresh_count,
    )


def select_best_plan(
    costs: PrefixCosts, distribution: ReuseDistribution, *, can_refresh: bool
) -> TtlPlan:
    plans = [
        build_plan("5m", costs, distribution, can_refresh=can_refresh),
        TtlPlan(costs.at_risk_tokens * float(costs.rates.input), None, 0),
    ]
    if distribution.has_long_intervals or (
        not can_refresh and build_plan("5m", costs, distribution).refresh_count
    ):
        plans.append(build_plan("1h", costs, distribution, can_refresh=can_refresh))
    return min(plans, key=lambda plan: plan.cost)
