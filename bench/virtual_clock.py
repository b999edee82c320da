"""Compare the adaptive TTL policy with fixed policies, on days of traffic in virtual time.

The adaptive policy is the service's own code, and starts with no history. The cache is a minimal
model of the provider's: an entry expires one TTL after its last use. Costs cover input tokens,
including refreshes.
"""

import itertools
import random
from bisect import bisect_left
from dataclasses import dataclass
from math import inf, log
from typing import NamedTuple, Protocol

from app.agents.schemas import AgentSpec
from app.billing.price_table import PriceTable, load_builtin_prices
from app.caching import traffic_stats
from app.caching.policy import CachePolicy
from app.caching.ttl import get_refresh_interval
from app.core import clock
from app.providers.accounts.models import Account
from app.providers.cache_control import TTL_SECONDS, CacheBreakpoints, Ttl
from app.providers.route import build_routes

SHARED_TOKENS = 12_000
INITIAL_TOKENS = 20_000
TOKENS_PER_TURN = 1_500

SPEC = AgentSpec(prompt="bench", models=["claude-sonnet-5-5"])
(ROUTE,) = build_routes(
    SPEC.models, [Account(id="a")], PriceTable(load_builtin_prices()), clock.now()
)
WRITE_PRICE_BY_TTL = {
    None: ROUTE.price.input,
    "5m": ROUTE.price.cache_write_5m,
    "1h": ROUTE.price.cache_write_1h,
}


@dataclass(frozen=True)
class TrafficPattern:
    seconds_between_sessions: float
    continuation_probability: float
    median_pause_seconds: float
    is_named: bool = True
    initial_tokens: int = INITIAL_TOKENS


TRAFFIC_PATTERNS = {
    "busy": TrafficPattern(5, 0.85, 20),
    "human-paced": TrafficPattern(90, 0.8, 270),
    "slow": TrafficPattern(300, 0.8, 1500),
    "abandoned": TrafficPattern(60, 0.05, 200),
    "sparse": TrafficPattern(1500, 0, 0, is_named=False, initial_tokens=300),
    "rare": TrafficPattern(400_000, 0, 0, is_named=False, initial_tokens=300),
}


class Turn(NamedTuple):
    at: float
    session: int
    history_tokens: int
    next_at: float


class Policy(Protocol):
    def get_breakpoints(self, turn: Turn, warm_history: Ttl | None) -> CacheBreakpoints: ...
    def get_refresh_limits(self, turn: Turn, breakpoints: CacheBreakpoints) -> tuple[int, int]: ...


@dataclass(frozen=True)
class FixedPolicy:
    shared: Ttl | None
    shared_refreshes: int
    history: Ttl | None
    history_refreshes: int

    def get_breakpoints(self, turn: Turn, warm_history: Ttl | None) -> CacheBreakpoints:
        return CacheBreakpoints.from_level(3, self.shared, self.history)

    def get_refresh_limits(self, turn: Turn, breakpoints: CacheBreakpoints) -> tuple[int, int]:
        return self.shared_refreshes, self.history_refreshes


class AdaptivePolicy:
    def __init__(self, turns: list[Turn], pattern: TrafficPattern) -> None:
        self._turns = turns
        self._pattern = pattern
        self._times = [turn.at for turn in turns]
        self._sampled_at = -inf

    def get_breakpoints(self, turn: Turn, warm_history: Ttl | None) -> CacheBreakpoints:
        if turn.at > self._sampled_at + traffic_stats.STATS_TTL_SECONDS:
            self._sampled_at = turn.at
            self._policy = CachePolicy(SPEC, ROUTE, self._sample_traffic(turn.at), SHARED_TOKENS)
        prompt_tokens = SHARED_TOKENS + turn.history_tokens
        is_named = self._pattern.is_named
        return self._policy.select_breakpoints(
            prompt_tokens, step=1, is_named=is_named, warm_history=warm_history
        )

    def get_refresh_limits(self, turn: Turn, breakpoints: CacheBreakpoints) -> tuple[int, int]:
        policy = self._policy
        prompt_tokens = SHARED_TOKENS + turn.history_tokens
        is_named = self._pattern.is_named
        shared, _, history = breakpoints
        return (
            policy.plan_shared_refreshes(shared) if shared else 0,
            policy.plan_refreshes_between_turns(history, prompt_tokens, is_named=is_named)
            if history
            else 0,
        )

    def _sample_traffic(self, now: float) -> traffic_stats.TrafficStats:
        """Return the statistics that the service's query would return at `now`."""
        ends = [
            bisect_left(self._times, now - age.total_seconds() + 1e-6)
            for age in traffic_stats.SAMPLE_AGES
        ]
        sample_ranges = [range(max(end - traffic_stats.SAMPLE_SIZE, 0), end) for end in ends]
        sampled_indexes = sorted(set(itertools.chain(*sample_ranges)))
        sampled_turns = [(index, self._turns[index]) for index in sampled_indexes]
        return traffic_stats.summarize_runs(
            [
                traffic_stats.SampledRun(
                    is_latest=index in sample_ranges[0],
                    names_session=self._pattern.is_named,
                    began=turn.at - now,
                    finished=turn.at - now,
                    next_turn=turn.next_at - now if turn.next_at <= now else None,
                    steps=1,
                    input_tokens=SHARED_TOKENS + turn.history_tokens,
                )
                for index, turn in sampled_turns
            ]
        )


class Comparison(NamedTuple):
    ratio: float
    best_fixed: FixedPolicy


def compare_policies(name: str, sessions: int, seed: int) -> Comparison:
    turns = _generate_turns(TRAFFIC_PATTERNS[name], sessions, random.Random(seed))
    tiers = [(None, 0), *itertools.product(TTL_SECONDS, (0, 1, 2, 4, 8, 24))]
    policies = [FixedPolicy(*shared, *history) for shared in tiers for history in tiers]
    cost_by_policy = {policy: calculate_cost(turns, policy) for policy in policies}
    best = min(cost_by_policy, key=cost_by_policy.__getitem__)
    return Comparison(
        calculate_cost(turns, AdaptivePolicy(turns, TRAFFIC_PATTERNS[name])) / cost_by_policy[best],
        best,
    )


def _generate_turns(pattern: TrafficPattern, sessions: int, rng: random.Random) -> list[Turn]:
    turns = []
    session_start = 0.0
    for session in range(sessions):
        session_start += rng.expovariate(1 / pattern.seconds_between_sessions)
        at = session_start
        tokens = pattern.initial_tokens
        while at < inf:
            has_next_turn = rng.random() < pattern.continuation_probability
            next_at = (
                at + rng.lognormvariate(log(pattern.median_pause_seconds), 1)
                if has_next_turn
                else inf
            )
            turns.append(Turn(at, session, tokens, next_at))
            at = next_at
            tokens += TOKENS_PER_TURN
    return sorted(turns)


def calculate_cost(turns: list[Turn], policy: Policy) -> float:
    read_price = float(ROUTE.price.cache_read)
    total = 0.0
    shared_is_warm = False
    histories: dict[int, tuple[int, Ttl]] = {}
    for turn, next_turn in itertools.zip_longest(turns, turns[1:]):
        cached_tokens, warm_history = histories.pop(turn.session, (0, None))
        breakpoints = policy.get_breakpoints(turn, warm_history)
        is_read = breakpoints.shared and (shared_is_warm or cached_tokens)
        total += (
            read_price * SHARED_TOKENS
            if is_read
            else SHARED_TOKENS * float(WRITE_PRICE_BY_TTL[breakpoints.shared])
        )
        total += read_price * cached_tokens + (turn.history_tokens - cached_tokens) * float(
            WRITE_PRICE_BY_TTL[breakpoints.history]
        )

        shared_refresh_limit, history_refresh_limit = policy.get_refresh_limits(turn, breakpoints)
        idle_seconds = next_turn.at - turn.at if next_turn else inf
        refresh_count, shared_is_warm = _simulate_refreshes(
            idle_seconds, breakpoints.shared, shared_refresh_limit
        )
        total += refresh_count * (read_price * SHARED_TOKENS)
        refresh_count, is_warm = _simulate_refreshes(
            turn.next_at - turn.at, breakpoints.history, history_refresh_limit
        )
        total += refresh_count * (read_price * (SHARED_TOKENS + turn.history_tokens))
        if is_warm and breakpoints.history:
            histories[turn.session] = (turn.history_tokens, breakpoints.history)
    return total


def _simulate_refreshes(
    idle_seconds: float, ttl: Ttl | None, max_refreshes: int
) -> tuple[int, bool]:
    """Return the refresh count during `idle_seconds`, and whether the entry is still cached."""
    if ttl is None:
        return 0, False
    refresh_count = int(min(idle_seconds / get_refresh_interval(ttl), max_refreshes))
    return refresh_count, idle_seconds < refresh_count * get_refresh_interval(ttl) + TTL_SECONDS[
        ttl
    ]
