"""Checks pricing against the simulator's independent implementation."""

from datetime import UTC, datetime
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from app.billing.price_table import PriceTable, load_builtin_prices
from app.billing.pricing import calculate_call_cost
from app.simulator.billing import calculate_charge
from app.simulator.catalog import get_model

TABLE = PriceTable(load_builtin_prices())
NOW = datetime(2027, 1, 2, tzinfo=UTC)

counts = st.integers(0, 1_000_000) | st.sampled_from([0, 100_000, 100_001])
models = st.sampled_from(sorted({price.model for price in TABLE.entries}))


@st.composite
def iterations(draw):
    tokens_5m, tokens_1h = draw(counts), draw(counts)
    return {
        "input_tokens": draw(counts),
        "output_tokens": draw(counts),
        "cache_read_input_tokens": draw(counts | st.none()),
        "cache_creation_input_tokens": tokens_5m + tokens_1h,
        "cache_creation": {
            "ephemeral_5m_input_tokens": tokens_5m,
            "ephemeral_1h_input_tokens": tokens_1h,
        },
    }


extras = st.fixed_dictionaries(
    {},
    optional={
        "iterations": st.lists(iterations(), max_size=2),
        "speed": st.sampled_from(["fast", "standard"]),
        "service_tier": st.sampled_from(["batch", "standard"]),
        "server_tool_use": st.fixed_dictionaries({"web_search_requests": st.integers(0, 20)}),
    },
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(models, iterations(), extras)
def test_every_model_costs_what_the_simulator_charges(model, tokens, extras):
    usage = tokens | extras

    bill = calculate_call_cost(usage, model, TABLE.find(model, NOW), TABLE, NOW)

    charge = calculate_charge(get_model(model), usage)
    assert (bill.cost_usd, bill.tokens.rate_limited_input) == (
        charge.cost_usd,
        charge.rate_limited_tokens,
    )
    assert not bill.estimated


def test_each_iteration_is_priced_at_its_own_model():
    iterations = [{"model": "claude-fable-5-2", "input_tokens": 1000}, {"input_tokens": 1000}]
    requested_price = TABLE.find("claude-opus-5-5", NOW)

    assert calculate_call_cost(
        {"iterations": iterations}, None, requested_price, TABLE, NOW
    ).cost_usd == Decimal("0.012")


def test_price_applies_from_its_effective_date():
    days = [datetime(2026, 10, day, tzinfo=UTC) for day in (6, 7)]

    reads = [TABLE.find("claude-sonnet-5-5", day).cache_read for day in days]

    assert reads == [Decimal("0.2"), Decimal("0.1")]
