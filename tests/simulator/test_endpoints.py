"""Differences between models, gateways and Bedrock."""

from decimal import Decimal

import httpx2
import pytest

from app.simulator.client import Limits, Reply, Settings, filler
from tests.simulator.support import (
    MODEL,
    assistant_message,
    build_url_block,
    tool_result_block,
    tool_use_block,
    user_message,
)

BEDROCK_MODEL = "global.anthropic.claude-sonnet-4-6"


@pytest.fixture
def invoke_bedrock(sim):
    def invoke(model_id=BEDROCK_MODEL, **fields):
        body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 100}
        body |= {"messages": [user_message("Hi")]} | fields
        return client.post(f"/model/{model_id}/invoke", json=body)

    with httpx2.Client(base_url=sim.url, headers={"x-api-key": sim.key}, trust_env=False) as client:
        yield invoke


@pytest.mark.filterwarnings("ignore:The model .* is deprecated")
@pytest.mark.parametrize(
    ("model_id", "expected_efforts", "expected_thinking_types"),
    [
        ("claude-haiku-4-5", "", "disabled enabled"),
        ("claude-opus-4-5", "low medium high", "disabled enabled"),
        ("claude-sonnet-4-6", "low medium high max", "adaptive disabled enabled"),
        ("claude-opus-4-7", "low medium high xhigh max", "adaptive disabled"),
        ("claude-sonnet-5-5", "low medium high xhigh max", "adaptive between_tools"),
        ("claude-fable-5-2", "low medium high xhigh max", "adaptive"),
    ],
)
def test_a_model_accepts_exactly_its_capabilities(
    claude, model_id, expected_efforts, expected_thinking_types
):
    def check_support(capability, is_expected, **params):
        assert capability.supported == is_expected
        if is_expected:
            assert claude.create_raw(model=model_id, **params).status_code == 200
        else:
            assert claude.create_error(model=model_id, **params).status_code == 400

    capabilities = claude.sdk.models.retrieve(model_id).capabilities
    for effort in ("low", "medium", "high", "xhigh", "max"):
        capability = getattr(capabilities.effort, effort)
        check_support(
            capability, effort in expected_efforts.split(), output_config={"effort": effort}
        )
    for name in ("adaptive", "between_tools", "disabled", "enabled"):
        thinking = {"type": name} | ({"budget_tokens": 1024} if name == "enabled" else {})
        capability = getattr(capabilities.thinking.types, name)
        check_support(capability, name in expected_thinking_types.split(), thinking=thinking)


def test_an_endpoint_can_have_a_smaller_window(claude, sim, invoke_bedrock):
    sim.configure(Settings(context_window=1000))
    assert claude.sdk.models.retrieve(MODEL).max_input_tokens == 1000
    assert "> 1000 maximum" in claude.create_error(user_message(filler(1000))).api_message
    assert "Input is too long" in invoke_bedrock(system=filler(2000)).json()["message"]
    sim.script(filler(200))
    assert claude.create(user_message(filler(900))).stop_reason == "model_context_window_exceeded"


@pytest.mark.parametrize(("quirk", "expected"), [("zero_final_input", 500), ("zero_usage", 0)])
def test_a_gateway_can_report_zero_input_and_still_bill_it(claude, sim, quirk, expected):
    sim.script(Reply(usage={"input_tokens": 500}, quirks=[quirk]))
    events = list(claude.create(stream=True))
    assert (events[0].message.usage.input_tokens, events[-2].usage.input_tokens) == (expected, 0)
    assert events[-2].usage.output_tokens > 0
    assert sim.wait_for_calls(1)[0].input_tokens == 500


def test_a_gateway_can_keep_the_body_open_after_message_stop(claude, sim):
    sim.script(Reply(quirks=["open_after_stop"]))
    body = {"model": MODEL, "max_tokens": 100, "messages": [user_message("Hi")], "stream": True}
    options = {"headers": {"x-api-key": sim.key}, "timeout": httpx2.Timeout(10, read=1)}
    lines = []
    with (
        httpx2.stream("POST", f"{sim.url}/v1/messages", json=body, trust_env=False, **options) as r,
        pytest.raises(httpx2.ReadTimeout),
    ):
        lines.extend(r.iter_lines())
    assert "event: message_stop" in lines
    [logged] = sim.calls()
    assert (logged.stop_reason, logged.disconnected) == ("end_turn", False)


@pytest.mark.parametrize(
    ("name", "version", "expected_status"),
    [
        ("sonnet-4-6", "bedrock-2023-05-31", 200),
        ("sonnet-4-6", "2026-10-21", 400),
        ("opus-4-7", "2026-10-21", 200),
        ("opus-4-7", "bedrock-2023-05-31", 200),
        ("opus-4-7", "latest", 400),
    ],
)
def test_bedrock_checks_the_api_version(invoke_bedrock, name, version, expected_status):
    response = invoke_bedrock(f"us.anthropic.claude-{name}", anthropic_version=version)
    assert response.status_code == expected_status


def test_bedrock_rejects_large_bodies_and_nested_urls(invoke_bedrock):
    assert "20000000" in invoke_bedrock(system="a" * 20_000_000).json()["message"]
    image = build_url_block("https://files.example/a.png")
    messages = [
        user_message("Hi"),
        assistant_message(tool_use_block("a")),
        user_message(tool_result_block("a", [image])),
    ]
    assert "URL sources" in invoke_bedrock(messages=messages).json()["message"]


@pytest.mark.parametrize(("profile", "cost"), [("global", "3"), ("eu", "3.3"), ("us-gov", "3.6")])
def test_bedrock_prices_by_profile(invoke_bedrock, sim, profile, cost):
    sim.script(Reply(usage={"input_tokens": 1_000_000, "output_tokens": 0}))
    invoke_bedrock(f"{profile}.anthropic.claude-sonnet-4-6")
    assert sim.bill().cost_usd == Decimal(cost)


def test_the_daily_quota_of_bedrock_resets_only_after_a_day(invoke_bedrock, sim):
    sim.set_limits(Limits(tokens_per_day=1000))
    usage = invoke_bedrock().json()["usage"]
    used_tokens = usage["input_tokens"] + 5 * usage["output_tokens"]
    assert sim.buckets(BEDROCK_MODEL)["daily_tokens"] == 1000 - used_tokens

    sim.advance(23 * 3600)
    response = invoke_bedrock(max_tokens=1000)
    assert response.status_code == 429
    assert response.headers["x-amzn-errortype"].startswith("ThrottlingException")
    assert response.json() == {
        "message": "Too many tokens per day, please wait before trying again."
    }
    sim.advance(3600)
    assert invoke_bedrock(max_tokens=1000).status_code == 200
