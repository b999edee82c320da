"""Bedrock's token bucket.

A call reserves its prompt plus `max_tokens`, and is reconciled using the output's burndown rate.
"""

import anthropic
import pytest

from app.simulator.client import Fault, Limits, Reply, Settings, filler
from tests.harness import MODEL, wait_until
from tests.providers.bedrock.support import GLOBAL_ID, use_bedrock
from tests.scheduling.support import (
    assert_runs_complete,
    generate_text,
    get_buckets,
    start_runs,
    wait_for_stall,
)

WORKLOAD = {
    "prefix_tokens": 2738,
    "tokens_per_call": 0,
    "calls": 1,
    "output_tokens": 700,
    "seconds_per_call": 6,
    "max_tokens": 16_738,
}


def set_token_limit(tenant_env, tokens, **other_limits):
    tenant_env.model.set_limits(Limits(tokens_per_minute=tokens, **other_limits))
    use_bedrock(tenant_env, limits={"tokens": tokens})


def test_call_reserves_max_tokens_and_is_then_reconciled(tenant_env, api, model):
    set_token_limit(tenant_env, 60)  # The refill is negligible, and a full bucket admits any call.
    usage = {"input_tokens": 738, "cache_creation_input_tokens": 2000, "output_tokens": 700}
    usage["cache_read_input_tokens"] = 50_000
    model.script(Reply(usage=usage, fault=Fault(kind="hang")))

    def has_level_dropped_by(tokens):
        buckets = get_buckets(tenant_env)
        return buckets.keys() == {"requests", "tokens"} and (
            0 <= buckets["tokens"].level - (60 - tokens) < 30
        )

    run = api.start_run(tenant_env.put_agent(max_tokens=4000))
    model.wait_for_calls(1, ended=False)
    wait_until(lambda: has_level_dropped_by(52_738 + 4000))
    model.release()
    api.wait_for(run)
    wait_until(lambda: has_level_dropped_by(9738))


def test_max_tokens_reservation_blocks_other_calls_until_the_call_ends(tenant_env, api, model):
    set_token_limit(tenant_env, 30_000)
    agent = tenant_env.put_agent(max_tokens=20_000)
    model.script(Reply(fault=Fault(kind="hang")))
    first = api.start_run(agent)
    model.wait_for_calls(1, ended=False)

    second = api.start_run(agent)
    stall = wait_for_stall(api, second)
    model.release()

    assert (stall.reason, stall.bucket) == ("queued", "tokens")
    assert_runs_complete(api, [first, second])
    assert model.bill().refusals == 0


def test_burst_over_the_quota_causes_no_rate_limit_error(tenant_env, api, model):
    model.configure(Settings(output_tokens=700, instant=False, delay=0.2, deltas_per_second=5000))
    agent = tenant_env.put_agent(max_tokens=100_000)
    set_token_limit(tenant_env, 1_200_000)  # Capacity for 12 concurrent calls.

    assert_runs_complete(api, start_runs(api, agent, 30, tokens=2000))

    assert (model.bill().calls, model.bill().refusals) == (30, 0)


def test_rate_limit_error_lowers_the_level_after_external_usage(tenant_env, api, model):
    set_token_limit(tenant_env, 600_000)
    agent = tenant_env.put_agent(max_tokens=10_000)
    model.draw(GLOBAL_ID, "tokens", 600_000 + 100_000)

    run = api.start_run(agent, generate_text(100))

    assert wait_for_stall(api, run).bucket == "tokens"
    wait_until(lambda: get_buckets(tenant_env)["tokens"].level < 300_000)
    api.cancel(run)


def test_call_over_the_limit_fails_without_blocking_others(tenant_env, api, model):
    set_token_limit(tenant_env, 100_000)
    model.script(Fault.rate_limit("tokens", retry_after=None, times=None))

    error = api.run(tenant_env.put_agent(max_tokens=128_000)).error

    assert (error.code, "`max_tokens`" in error.message) == ("exceeds_rate_limit", True)
    assert get_buckets(tenant_env)["tokens"].level > 90_000


def test_planner_uses_the_bedrock_quota_rule(tenant_env, admin):
    use_bedrock(tenant_env, limits={"tokens": 973_800}, inference_profile="us")

    (route,) = admin.post("/v1/admin/plan", agent=tenant_env.agent, workload=WORKLOAD).routes

    assert route.uncached == {
        "binding": "tokens",
        "calls_per_minute": 100,
        "sessions": 10,
        "burst": 50,
        "usd_per_session": pytest.approx(1.1 * (2738 * 2 + 700 * 10) / 1e6),
    }
    assert (route.cached.calls_per_minute, route.cached.burst) == (139.1, 50)


def test_simulator_enforces_the_quota_for_the_sdk_client(model):
    model.configure(Settings(aws_secret_key=None, output_tokens=700))
    model.set_limits(Limits(tokens_per_minute=60))
    request = {"max_tokens": 1000, "messages": [{"role": "user", "content": filler(2000)}]}

    with anthropic.AnthropicBedrock(
        api_key=model.key, aws_region="us-east-1", base_url=model.url, max_retries=0
    ) as claude:
        with claude.messages.stream(model=GLOBAL_ID, **request) as stream:
            usage = stream.get_final_message().usage
        with pytest.raises(anthropic.RateLimitError, match="Too many tokens"):
            claude.messages.create(model=GLOBAL_ID, **request)
        assert claude.messages.create(model=f"eu.anthropic.{MODEL}", **request).content

    assert model.buckets(GLOBAL_ID)["tokens"] == pytest.approx(
        60 - usage.input_tokens - 7000, abs=30
    )


def test_the_daily_quota_causes_a_long_wait_or_a_failover(tenant_env, api, model):
    set_token_limit(tenant_env, 600_000)
    message = "Too many tokens per day, please wait before trying again."
    model.script(Fault(status=429, message=message, times=None))
    run = api.start_run(tenant_env.agent)

    stall = wait_for_stall(api, run)

    assert (stall.retry_after_ms, stall.bucket) == (900_000, None)
    wait_until(lambda: get_buckets(tenant_env)["tokens"].level > 500_000)
    fallback = tenant_env.add_account()
    assert (
        api.run(tenant_env.put_agent(accounts=[tenant_env.account.id, fallback.id])).status
        == "completed"
    )
    assert len(model.calls()) == 1
    api.cancel(run)


def test_a_model_before_4_7_accepts_the_api_version(tenant_env, api):
    assert api.run(tenant_env.put_agent(models=["claude-haiku-4-5"])).status == "completed"


def test_us_gov_profile_costs_20_percent_more(tenant_env, api, model):
    use_bedrock(tenant_env, region="us-gov-west-1", inference_profile="us-gov")

    run = api.run(tenant_env.agent)

    assert run.cost_usd == float(model.bill().cost_usd)
