"""Cost records are priced correctly from the provider's reported usage."""

from datetime import UTC, datetime, timedelta

import pytest

from app.simulator.client import Reply
from tests.harness import MODEL, generate_unique_id

RATES = {"input": 1, "cache_write_5m": 2, "cache_write_1h": 3, "cache_read": 0.5, "output": 5}
ZERO_USAGE = dict.fromkeys(["input_tokens", "output_tokens", "cache_creation_input_tokens"], 0)


def build_cache_write_usage(tokens_5m, tokens_1h):
    split = {"ephemeral_5m_input_tokens": tokens_5m, "ephemeral_1h_input_tokens": tokens_1h}
    return {"cache_creation_input_tokens": tokens_5m + tokens_1h, "cache_creation": split}


@pytest.fixture
def bill_usage(api, agent, model):
    """Return a function from reported usage to its cost record, by default at $3 and $15."""

    def bill_usage(usage, response_model="claude-sonnet-4-6", **reply):
        fields = {"content": "Some words"} | reply
        model.script(Reply(**fields, usage=ZERO_USAGE | usage, model=response_model))
        run = api.run(agent)
        (call,) = api.calls(run_id=run.id)
        assert call.cost_usd == run.cost_usd
        return call

    return bill_usage


@pytest.mark.parametrize(
    ("usage", "usd"),
    [
        ({"input_tokens": 10, "output_tokens": 500} | build_cache_write_usage(10_000, 0), 0.04503),
        (build_cache_write_usage(6000, 4000), 0.0465),
        ({"cache_read_input_tokens": 10_000}, 0.003),
        ({"input_tokens": 1000, "inference_geo": "us", "speed": "fast"}, 0.0066),
        ({"input_tokens": 1000, "server_tool_use": {"web_search_requests": 3}}, 0.033),
    ],
    ids=["writes count once", "1h writes", "reads", "multipliers stack", "web search"],
)
def test_usage_is_priced_exactly(bill_usage, model, usage, usd):
    call = bill_usage(usage)

    assert (call.cost_usd, call.estimated) == (usd, False)
    assert float(model.bill().cost_usd) == usd


def test_cumulative_usage_is_not_summed(bill_usage):
    call = bill_usage({"input_tokens": 1000, "output_tokens": 50}, quirks=["repeated_usage"])

    assert (call.input_tokens, call.output_tokens) == (1000, 50)


def test_iterations_missing_from_top_level_usage_are_billed(bill_usage):
    iterations = [{"type": "compaction", "input_tokens": 100_000}, {"input_tokens": 10_000}]

    call = bill_usage({"input_tokens": 10_000, "iterations": iterations})

    assert (call.input_tokens, call.cost_usd) == (110_000, 0.33)


def test_a_long_prompt_reprices_the_whole_call(bill_usage):
    prompts = [{"input_tokens": 100_000}, {"input_tokens": 100_000, "cache_read_input_tokens": 20}]

    costs = [bill_usage(usage, response_model="claude-haiku-5-5").cost_usd for usage in prompts]

    assert costs == [0.01, 0.050001]


def test_a_snapshot_is_billed_as_its_model(bill_usage):
    call = bill_usage({"input_tokens": 1000}, response_model="claude-haiku-4-5-20251001")

    assert (call.model, call.cost_usd, call.estimated) == ("claude-haiku-4-5", 0.001, False)


def test_an_unexpected_model_is_flagged_and_never_free(bill_usage, api):
    call = bill_usage({"input_tokens": 1000}, response_model="claude-unheard-of")

    assert (call.model, call.cost_usd, call.estimated) == (MODEL, 0.002, True)
    assert api.get_usage().totals.estimated_calls == 1


@pytest.mark.parametrize(
    ("content", "category", "usd"), [([], "cyber", 0), ([], "bio", 0.003), ("Well", "cyber", 0.003)]
)
def test_a_refusal_is_billed_as_the_provider_bills_it(bill_usage, model, content, category, usd):
    refusal = {"stop_reason": "refusal", "stop_details": {"category": category}}

    call = bill_usage({"input_tokens": 1000}, content=content, **refusal)

    assert call.cost_usd == float(model.bill().cost_usd) == usd


def test_call_keeps_the_price_effective_at_its_time(bill_usage, tenant_env, admin, api):
    name = generate_unique_id("model")
    usage = {"input_tokens": 1000}
    path = f"/v1/admin/prices/{name}"
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    admin.put(path, **RATES)
    admin.put(path, **RATES | {"input": 100}, effective_from=tomorrow.isoformat())
    bill_usage(usage, response_model=name)

    admin.put(path, **RATES | {"input": 7})
    bill_usage(usage, response_model=name)

    assert [call.cost_usd for call in api.calls()] == [0.007, 0.001]
    listed = admin.get("/v1/admin/prices").data
    assert [price.input for price in listed if price.model == name] == [1, 7, 100]
    assert tenant_env.put_agent(models=[name])


def test_price_update_keeps_omitted_fields(admin):
    path = f"/v1/admin/prices/{generate_unique_id('model')}"
    admin.put(path, **RATES, max_output_tokens=4096, multipliers={"us": 1})

    price = admin.put(path, **RATES, multipliers={"fast": 3})

    assert price.max_output_tokens == 4096
    assert price.multipliers == {"batch": 0.5, "us": 1, "fast": 3, "regional": 1.1}
