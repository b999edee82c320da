from decimal import Decimal

import pytest

from app.simulator.client import Reply, Settings, filler
from tests.simulator.support import MODEL, user_message, with_cache_control

MILLION_INPUT_TOKENS = {"input_tokens": 1_000_000, "output_tokens": 0}
TTL_SPLIT = {"ephemeral_5m_input_tokens": 6000, "ephemeral_1h_input_tokens": 4000}
ITERATIONS = [
    {"type": "compaction", "input_tokens": 100_000},
    {"type": "message", "input_tokens": 10_000, "model": "claude-opus-5-5"},
]


@pytest.mark.parametrize(
    ("model_id", "usage", "cost"),
    [
        (
            "claude-sonnet-4-6",
            {"input_tokens": 10, "cache_creation_input_tokens": 10_000, "output_tokens": 500},
            "0.04503",
        ),
        ("claude-sonnet-4-6", {"input_tokens": 0, "cache_creation": TTL_SPLIT}, "0.0465"),
        (MODEL, {"input_tokens": 0, "cache_read_input_tokens": 1_000_000}, "0.1"),
        ("claude-haiku-5-5", {"input_tokens": 100_000}, "0.01"),
        ("claude-haiku-5-5", {"input_tokens": 100_001}, "0.0500005"),
        ("claude-opus-5-5", MILLION_INPUT_TOKENS | {"speed": "fast", "inference_geo": "us"}, "8.8"),
        (MODEL, MILLION_INPUT_TOKENS | {"server_tool_use": {"web_search_requests": 3}}, "2.03"),
        (MODEL, {"input_tokens": 10_000, "iterations": ITERATIONS}, "0.24"),
    ],
)
def test_prices_are_exact(claude, sim, model_id, usage, cost):
    sim.script(Reply(usage={"output_tokens": 0} | usage))
    claude.create_streamed(model=model_id)
    assert sim.bill().cost_usd == Decimal(cost)


def test_response_model_determines_the_price(claude, sim):
    sim.script(Reply(model="claude-opus-5-5", usage=MILLION_INPUT_TOKENS))
    assert claude.create().model == "claude-opus-5-5"
    assert sim.bill().cost_usd == 4


@pytest.mark.parametrize(("category", "is_billed"), [("cyber", False), ("bio", True)])
def test_a_refusal_without_output_is_billed_by_category(claude, sim, category, is_billed):
    details = {"type": "refusal", "category": category}
    sim.script(Reply(content=[], stop_reason="refusal", stop_details=details))
    reply = claude.create_streamed()
    assert (reply.stop_details.category, reply.usage.input_tokens) == (category, 7)
    assert (sim.bill().cost_usd > 0) == is_billed


def test_bill_equals_the_sum_of_logged_calls(claude, sim):
    usages = [
        claude.create_streamed(system=[with_cache_control(filler(1000))]).usage for _ in range(3)
    ]
    claude.create_error(user_message(""))
    bill, calls = sim.bill(), sim.calls()
    assert [call.status for call in calls] == [200, 200, 200, 400]
    assert (bill.calls, bill.errors) == (3, 1)
    assert (bill.cache_write_tokens, bill.cache_read_tokens) == (1000, 2000)
    assert bill.output_tokens == sum(usage.output_tokens for usage in usages)
    assert bill.cost_usd == sum(call.cost_usd for call in calls)
    sim.clear_calls()
    assert (sim.calls(), sim.bill().cost_usd) == ([], 0)


def test_requests_are_recorded_only_when_enabled(claude, sim):
    claude.create()
    sim.configure(Settings(record_requests=True))
    reply = claude.create_raw(user_message(with_cache_control("Hello")))
    before, after = sim.calls()
    assert before.request is None
    assert after.request["messages"] == [user_message(with_cache_control("Hello"))]
    assert after.request_id == reply.headers["request-id"]
