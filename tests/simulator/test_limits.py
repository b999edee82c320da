from datetime import UTC, datetime

import pytest

from app.simulator.client import Limits, Ramp, Reply, Settings, SimulatorError, filler
from tests.simulator.support import MODEL, user_message, with_cache_control


def test_headers_show_the_scale_tier_by_default(claude):
    headers = claude.create_raw().headers
    limits = [
        headers[f"anthropic-ratelimit-{name}-limit"]
        for name in ("requests", "input-tokens", "output-tokens")
    ]
    assert limits == ["13000", "10000000", "2000000"]
    assert headers["request-id"].startswith("req_")


def test_remaining_is_rounded_and_reset_is_when_the_bucket_is_full(claude, sim):
    sim.set_limits(Limits(input_tokens_per_minute=6000))
    headers = claude.create_raw(user_message(filler(2900))).headers
    reset = datetime.fromisoformat(headers["anthropic-ratelimit-input-tokens-reset"])
    assert headers["anthropic-ratelimit-input-tokens-remaining"] == "3000"
    assert (reset - datetime.now(UTC)).total_seconds() == pytest.approx(29, abs=3)


def test_429_names_its_limit_and_has_an_accurate_retry_after(claude, sim):
    sim.set_limits(Limits(input_tokens_per_minute=6000, fill=0.1))
    sim.script("Kept for the retry")
    error = claude.create_error(user_message(filler(3000)))
    assert (error.status_code, error.error_code) == (429, None)
    assert "6,000 input tokens per minute" in error.message
    sim.advance(int(error.response.headers["retry-after"]))
    assert claude.create(user_message(filler(3000))).content[0].text == "Kept for the retry"
    assert (sim.bill().calls, sim.bill().refusals) == (1, 1)


def test_cache_reads_consume_no_quota(claude, sim):
    sim.set_limits(Limits(input_tokens_per_minute=6000))
    for _ in range(5):
        claude.create(system=[with_cache_control(filler(5000))])
    assert claude.create_error(system=[with_cache_control(filler(5000, "new"))]).status_code == 429


def test_a_request_larger_than_the_bucket_passes_once_it_is_full(claude, sim):
    sim.set_limits(Limits(input_tokens_per_minute=600, fill=0.5))
    assert claude.create_error(user_message(filler(2000))).status_code == 429
    sim.advance(30)
    claude.create(user_message(filler(2000)))
    assert sim.buckets(MODEL)["input_tokens"] == pytest.approx(-1400, abs=50)


def test_output_consumes_quota_as_generated_and_max_tokens_reserves_nothing(claude, sim):
    sim.set_limits(Limits(output_tokens_per_minute=600))
    sim.script(Reply(content=filler(500), times=2))
    claude.create(max_tokens=20_000)
    claude.create_streamed(max_tokens=20_000)
    assert "600 output tokens per minute" in claude.create_error().message


def test_a_burst_can_fail_below_the_minute_limit(claude, sim):
    sim.set_limits(Limits(requests_per_minute=6, request_burst=1))
    claude.create()
    assert "6 requests per minute" in claude.create_error().message


def test_buckets_are_shared_by_an_organization_and_a_model_group(claude, sim, server, connect):
    peer = server.for_key()
    for key in (sim, peer):
        key.configure(Settings(organization=sim.key))
    sim.set_limits(Limits(requests_per_minute=1), model="claude-opus-4-8")
    claude.create(model="claude-opus-4-8")
    assert connect(peer).create_error(model="claude-opus-4-7").status_code == 429
    connect(peer).create(model="claude-opus-5")
    connect(server.for_key()).create(model="claude-opus-4-8")


def test_external_usage_can_drain_a_bucket(claude, sim):
    sim.draw(MODEL, "input_tokens", 20_000_000)
    assert "input tokens" in claude.create_error().message


def test_the_ramp_allows_one_step_more_each_minute(claude, sim):
    sim.set_limits(Limits(input_ramp=Ramp(floor=2100, step=1100)))
    for allowed in (2, 3, 4):
        for _ in range(allowed):
            claude.create(user_message(filler(1000)))
        assert claude.create_error(user_message(filler(1000))).error_code == "ramp_limit_exceeded"
        sim.advance(60)


@pytest.mark.parametrize(
    ("kind", "status", "code"),
    [
        ("enforced", 429, "enforced_spend_limit_reached"),
        ("contract", 429, "contract_spend_limit_reached"),
        ("specified", 400, None),
    ],
)
def test_a_spend_cap_stops_the_organization(claude, sim, kind, status, code):
    sim.configure(Settings(spend_cap_usd="0.00001", spend_cap_kind=kind))
    claude.create()
    error = claude.create_error()
    assert (error.status_code, error.error_code) == (status, code)
    assert "retry-after" not in error.response.headers


def test_headers_can_be_switched_off(claude, sim):
    sim.configure(Settings(rate_limit_headers=False))
    assert [name for name in claude.create_raw().headers if name.startswith("anthropic-")] == []


def test_revoked_key_is_rejected(claude, sim):
    sim.configure(Settings(revoked=True))
    assert claude.create_error().type == "authentication_error"


def test_control_api_reports_validation_errors(sim):
    with pytest.raises(SimulatorError, match="model: gpt"):
        sim.set_limits(Limits(), model="gpt")
