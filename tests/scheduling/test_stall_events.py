"""Every wait emits a stall event, and the capacity endpoint reports the bottleneck."""

from datetime import datetime

import pytest

from app.simulator.client import Fault, Limits
from tests.harness import MODEL
from tests.scheduling.support import (
    Gate,
    assert_runs_complete,
    generate_text,
    get_buckets,
    get_pool,
    start_runs,
    wait_for_queue,
    wait_for_stall,
)


def test_queue_wait_emits_the_same_stall_fields_as_a_429(api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=60_000))
    api.run(agent, generate_text(58_000))

    events = api.stream_run(agent, generate_text(4000)).read()

    stall, resumed = (
        events.filter_by_name("run.stalled")[0],
        events.filter_by_name("run.resumed")[0],
    )
    assert stall.data.keys() == {
        "run_id",
        "reason",
        "bucket",
        "model",
        "retry_after_ms",
        "resume_at",
    }
    assert (stall.data.reason, stall.data.bucket, stall.data.model) == (
        "queued",
        "input_tokens",
        MODEL,
    )
    assert events.index(stall) < events.index(resumed) < events.names.index("step.started")
    estimated_resume_at = datetime.fromisoformat(stall.data.resume_at).timestamp()
    assert model.calls()[-1].started_at == pytest.approx(estimated_resume_at, abs=1)


def test_the_estimate_counts_the_calls_ahead(tenant_env, api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=12_000))
    assert_runs_complete(api, start_runs(api, agent, 4, tokens=2900))
    start_runs(api, agent, 4, tokens=6000)
    wait_for_queue(tenant_env, 4)

    stall = wait_for_stall(api, api.start_run(agent, generate_text(6000)))

    assert stall.retry_after_ms == pytest.approx(5 * 30_000, rel=0.2)


def test_backlog_does_not_increase_another_tenants_estimate(tenant_env, api, agent):
    Gate(tenant_env)
    start_runs(api, agent, 12)
    wait_for_queue(tenant_env, 12)
    quiet = tenant_env.create_client()

    assert wait_for_stall(quiet, quiet.start_run(agent)).retry_after_ms <= 4 * 60_000


def test_estimate_is_emitted_again_when_it_changes(tenant_env, api, agent):
    Gate(tenant_env)
    ahead = start_runs(api, agent, 3)
    wait_for_queue(tenant_env, 3)

    with api.stream_run(agent) as stream:
        before = stream.read_until("run.stalled").data.retry_after_ms
        for run in ahead:
            api.cancel(run)
        after = stream.read_until("run.stalled", timeout=10).data.retry_after_ms

    assert after < before - 50_000


def test_run_joining_a_paused_queue_reports_the_pause_reason(tenant_env, api, agent, model):
    model.script(Fault.rate_limit("output_tokens", retry_after=60))
    wait_for_stall(api, api.start_run(agent))

    run = api.start_run(agent)
    stall = wait_for_stall(api, run)

    assert (stall.reason, stall.bucket) == ("rate_limit", "output_tokens")
    assert stall.retry_after_ms == pytest.approx(58_000, abs=8000)
    assert api.get_run(run).status == "stalled"
    assert (get_pool(tenant_env).paused_for, get_pool(tenant_env).binding) == (
        "rate_limit",
        "output_tokens",
    )


def test_capacity_reports_each_bucket_and_the_bottleneck(tenant_env, api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=10_000))
    api.run(agent, generate_text(9000))
    start_runs(api, agent, 3, tokens=8000)

    wait_for_queue(tenant_env, 3)

    pool, buckets = get_pool(tenant_env), get_buckets(tenant_env)
    assert (pool.accounts, pool.models, pool.binding) == (
        [tenant_env.account.id],
        [MODEL],
        "input_tokens",
    )
    assert buckets["requests"].queued == 3
    assert buckets["input_tokens"].queued == pytest.approx(24_000, rel=0.05)
    provider_level = model.buckets(MODEL)["input_tokens"]
    assert buckets["input_tokens"].level == pytest.approx(provider_level, abs=1500)


def test_capacity_requires_the_operator_key(api):
    assert api.request("GET", "/v1/admin/capacity").status_code == 403
