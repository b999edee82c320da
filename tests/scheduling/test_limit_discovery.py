"""Rate limits are discovered from headers and 429 responses, or optionally configured."""

from itertools import pairwise

from app.simulator.client import Fault, Limits, Reply, Settings
from tests.harness import MODEL, wait_until
from tests.scheduling.support import (
    Gate,
    assert_runs_complete,
    generate_text,
    get_buckets,
    get_call_intervals,
    get_pool,
    start_runs,
    update_account,
    wait_for_stall,
)


def test_limits_are_discovered_from_headers(tenant_env, api, agent, model):
    model.set_limits(
        Limits(
            requests_per_minute=50, input_tokens_per_minute=30_000, output_tokens_per_minute=8000
        )
    )

    api.run(agent)

    wait_until(lambda: get_buckets(tenant_env)["requests"].limit)
    limits = {name: bucket.limit for name, bucket in get_buckets(tenant_env).items()}
    assert limits == {"requests": 50, "input_tokens": 30_000, "output_tokens": 8000}


def test_reading_a_pool_does_not_renew_its_ttl(stack, tenant_env, api, agent):
    api.run(agent)
    (key,) = stack.redis.scan_iter(f"warmloop:pool:{tenant_env.account.id}/*", _type="string")

    def is_ttl_unchanged_by_read():  # The worker's last reports may still renew the TTL.
        stack.redis.expire(key, 30)
        return get_pool(tenant_env) and stack.redis.ttl(key) <= 30

    assert wait_until(is_ttl_unchanged_by_read)


def test_changed_limit_is_detected(tenant_env, api, agent, model):
    api.run(agent)
    model.set_limits(Limits(input_tokens_per_minute=30_000))

    api.run(agent)

    assert wait_until(lambda: get_buckets(tenant_env)["input_tokens"].limit == 30_000)


def test_external_usage_is_detected_from_the_next_headers(tenant_env, api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=60_000))
    api.run(agent)
    model.draw(MODEL, "input_tokens", 55_000)
    api.run(agent)
    # A worker reports usage shortly after its call, and the next run may use the other worker.
    wait_until(lambda: (get_buckets(tenant_env)["input_tokens"].level or 60_000) < 20_000)

    stall = wait_for_stall(api, api.start_run(agent, generate_text(30_000)))

    assert (stall.reason, model.bill().refusals) == ("queued", 0)


def test_backlog_adapts_to_concurrent_external_usage(api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=1_200_000, fill=0.01))
    runs = start_runs(api, agent, 24, tokens=1500)

    def consume_quota_and_check_done():
        model.draw(MODEL, "input_tokens", 600)  # Nearly a third of the refill.
        return model.bill().calls == 24

    wait_until(consume_quota_and_check_done, timeout=30, interval=0.1)

    assert_runs_complete(api, runs)
    assert model.bill().refusals <= 1


def test_keys_of_one_organization_share_buckets(tenant_env, api, agent, model):
    second_account = tenant_env.add_account()
    second_agent = tenant_env.put_agent(accounts=[second_account.id])
    for key in (model, second_account.model):
        key.configure(Settings(organization=tenant_env.tenant))
    model.set_limits(Limits(input_tokens_per_minute=10_000))
    api.run(second_agent)
    api.run(agent, generate_text(8000))
    wait_until(lambda: (pool := get_pool(tenant_env)) and second_account.id in pool.accounts)

    stall = wait_for_stall(api, api.start_run(second_agent, generate_text(8000)))

    assert (stall.reason, second_account.model.bill().refusals) == ("queued", 0)


def test_models_of_one_group_share_buckets_and_others_do_not(tenant_env, api, model):
    model.set_limits(Limits(input_tokens_per_minute=10_000))
    first, same_group, other_group = (
        tenant_env.put_agent(models=[name])
        for name in ("claude-opus-4-8", "claude-opus-4-7", MODEL)
    )
    api.run(first, generate_text(8000))

    assert wait_for_stall(api, api.start_run(same_group, generate_text(8000))).reason == "queued"
    assert api.run(other_group, generate_text(8000)).status == "completed"
    assert model.bill().refusals == 0


def test_endpoint_without_headers_uses_configured_limits(tenant_env, api, agent, model):
    model.configure(Settings(rate_limit_headers=False))
    model.set_limits(Limits(input_tokens_per_minute=10_000))
    update_account(tenant_env, limits={"input_tokens": 10_000})
    api.run(agent, generate_text(8000))

    stall = wait_for_stall(api, api.start_run(agent, generate_text(8000)))

    assert (stall.reason, stall.bucket, model.bill().refusals) == ("queued", "input_tokens", 0)


def count_rejection_bursts(model):
    """Count bursts of 429s. The number of calls in a burst depends on the machine's load."""
    times = [call.started_at for call in model.calls() if call.status == 429]
    return sum(later - earlier > 0.9 for earlier, later in pairwise([0, *times]))


def test_call_rate_adapts_to_an_endpoint_without_headers_or_configured_limits(api, agent, model):
    model.configure(Settings(rate_limit_headers=False))
    model.set_limits(Limits(requests_per_minute=600, request_burst=3))

    assert_runs_complete(api, start_runs(api, agent, 24))

    assert count_rejection_bursts(model) <= 4
    assert model.bill().refusals < 17  # Without pacing, the first burst alone would have 21.


def test_throughput_is_kept_under_a_per_second_limit(api, agent, model):
    model.set_limits(Limits(requests_per_minute=600, request_burst=3))

    start_runs(api, agent, 24)

    # The limit permits 24 calls in under 3 s.
    wait_until(lambda: model.bill().calls == 24, timeout=12)
    assert model.bill().refusals <= 6


def test_configured_limit_below_the_providers_applies_from_the_first_call(
    tenant_env, api, agent, model
):
    update_account(tenant_env, limits={"input_tokens": 10_000})
    api.run(agent, generate_text(8000))

    stall = wait_for_stall(api, api.start_run(agent, generate_text(8000)))

    assert (stall.reason, len(model.calls())) == ("queued", 1)


def test_raising_a_configured_limit_admits_queued_calls(tenant_env, api, agent):
    gate = Gate(tenant_env)
    runs = start_runs(api, agent, 4)

    gate.open(6000, queue_length=4)

    assert len(gate.get_call_order(4)) == len(assert_runs_complete(api, runs))


def test_a_cold_start_sends_one_call_until_the_limits_are_known(api, agent, model):
    model.script(Reply(delay=1))

    assert_runs_complete(api, start_runs(api, agent, 8))

    first, second, *_ = model.calls()
    assert second.started_at >= first.replied_at


def test_configured_ramp_limits_usage_growth(tenant_env, api, agent, model):
    update_account(tenant_env, ramp={"input_tokens": 30_000})
    api.run(agent, generate_text(5000))

    stall = wait_for_stall(api, api.start_run(agent, generate_text(5000)))

    assert (stall.reason, stall.bucket, len(model.calls())) == ("ramp_limit", "input_tokens", 1)
    assert get_buckets(tenant_env)["input_tokens"].ramp_limit <= 30_000


def test_ramp_limit_error_sets_ramp_step(tenant_env, api, agent, model):
    model.script(Fault.ramp_limit(step=30_000, retry_after=1))
    first = api.start_run(agent, generate_text(5000))
    assert wait_for_stall(api, first).reason == "ramp_limit"
    assert_runs_complete(api, [first])

    stall = wait_for_stall(api, api.start_run(agent, generate_text(5000)))

    assert (stall.reason, stall.bucket) == ("ramp_limit", "input_tokens")
    assert get_buckets(tenant_env)["input_tokens"].ramp_limit <= 30_000
    assert get_call_intervals(model.calls())[0] >= 1
