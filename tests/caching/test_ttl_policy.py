"""The break-even rule that selects a TTL and a refresh count."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.billing.price_table import PriceTable, load_builtin_prices
from app.caching.ttl import (
    CLIENT_SESSION_PRIOR,
    PrefixCosts,
    ReuseDistribution,
    ReuseInterval,
    build_plan,
    select_best_plan,
)
from app.core import clock
from app.providers.cache_control import CacheBreakpoints
from bench.virtual_clock import TRAFFIC_PATTERNS, compare_policies

SONNET = PriceTable(load_builtin_prices()).find("claude-sonnet-5-5", clock.now())
PREFIX_COSTS = PrefixCosts(SONNET, at_risk_tokens=40_000, refresh_tokens=52_000)

seeded_settings = settings(derandomize=True, max_examples=100, deadline=None)
interval_lists = st.lists(
    st.builds(ReuseInterval, st.floats(0, 100_000), st.booleans()), max_size=40
)
prefix_costs = st.tuples(st.integers(1, 10**6), st.integers(0, 10**6)).map(
    lambda sizes: PrefixCosts(SONNET, sizes[0], sum(sizes))
)


def select_plan(*intervals):
    return select_best_plan(
        PREFIX_COSTS, ReuseDistribution(intervals * 30, CLIENT_SESSION_PRIOR), can_refresh=True
    )[1:]


def test_plan_depends_on_the_reuse_intervals():
    # No observed interval exceeds five minutes, so the prior applies.
    assert select_plan(ReuseInterval(20, True)) == ("5m", 2)
    assert select_plan(ReuseInterval(20, True), ReuseInterval(10**5, False)) == ("5m", 1)
    assert select_plan(ReuseInterval(2400, True))[0] == "1h"
    assert select_plan(ReuseInterval(10**5, False)) == (None, 0)


def test_recent_sessions_are_not_counted_as_abandoned():
    assert select_plan(ReuseInterval(30, False)) == select_plan()


@seeded_settings
@given(prefix_costs, interval_lists, st.sampled_from(["5m", "1h"]))
def test_refreshes_never_cost_more_than_the_rewrite_that_they_avoid(costs, intervals, ttl):
    selected = build_plan(ttl, costs, ReuseDistribution(intervals, CLIENT_SESSION_PRIOR))

    assert selected.refresh_count * costs.refresh_cost <= costs.get_hit_saving(ttl)
    assert (
        selected.cost
        <= build_plan(
            ttl, costs, ReuseDistribution(intervals, CLIENT_SESSION_PRIOR), can_refresh=False
        ).cost
    )


@seeded_settings
@given(st.integers(0, 3), *[st.sampled_from([None, "5m", "1h"])] * 2)
def test_1h_breakpoint_never_follows_a_5m_breakpoint(level, shared, history):
    ttls = [ttl for ttl in CacheBreakpoints.from_level(level, shared, history) if ttl]

    assert ttls == sorted(ttls)
    assert len(ttls) <= level


@pytest.mark.slow
def test_every_kind_of_traffic_costs_within_15_percent_of_its_best_fixed_policy():
    ratios = {name: compare_policies(name, sessions=400, seed=7).ratio for name in TRAFFIC_PATTERNS}

    assert max(ratios.values()) <= 1.15, ratios
