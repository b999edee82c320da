"""A call is admitted when the buckets have capacity for its rate-limited tokens."""

import pytest

from app.simulator.client import Fault, Limits, Reply, Settings
from tests.scheduling.support import (
    assert_runs_complete,
    generate_text,
    start_runs,
    wait_for_stall,
)


@pytest.mark.parametrize(
    "limit",
    [
        {"requests_per_minute": 600},
        {"input_tokens_per_minute": 600_000},
        {"output_tokens_per_minute": 300_000},
    ],
    ids=["requests", "input", "output"],
)
def test_two_workers_share_a_bucket_without_rate_limit_errors(api, agent, model, limit):
    model.configure(Settings(output_tokens=500))
    # Capacity for 12 calls, refilled at 10 per second.
    model.set_limits(Limits(**limit, fill=0.02))

    assert_runs_complete(api, start_runs(api, agent, 24, tokens=1000))

    assert (model.bill().calls, model.bill().refusals) == (24, 0)


def test_cache_reads_do_not_count_against_the_input_limit(tenant_env, api, model):
    agent = tenant_env.put_agent(system=generate_text(8000))
    model.set_limits(Limits(input_tokens_per_minute=20_000))
    api.run(agent)  # Writes the prefix, which leaves 12,000.

    runs = assert_runs_complete(api, start_runs(api, agent, 5, tokens=2000))

    assert all(run.usage.cache_read_tokens >= 8000 for run in runs)
    assert model.bill().refusals == 0


def test_cache_writes_count_against_the_input_limit(api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=10_000))
    assert api.run(agent, generate_text(8000)).usage.cache_write_tokens >= 8000

    stall = wait_for_stall(api, api.start_run(agent, generate_text(8000)))

    assert (stall.reason, stall.bucket) == ("queued", "input_tokens")
    assert len(model.calls()) == 1


def test_warm_session_needs_capacity_only_for_uncached_tokens(api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=10_000))
    api.run(agent, generate_text(8000), session_id="chat")

    events = api.stream_run(agent, "And then?", session_id="chat").read(timeout=15)

    assert events[-1].data.usage.cache_read_tokens >= 8000


def test_max_tokens_reserves_nothing(tenant_env, api, model):
    agent = tenant_env.put_agent(max_tokens=128_000)
    model.set_limits(Limits(output_tokens_per_minute=20_000))
    model.script(Reply(fault=Fault(kind="hang"), times=None))

    start_runs(api, agent, 10)

    assert len(model.wait_for_calls(10, ended=False)) == 10


def test_token_estimate_is_calibrated_by_earlier_usage(api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=10_000))
    api.run(agent, "1 2 " * 1500)  # One token per byte; prose has one per four bytes.

    stall = wait_for_stall(api, api.start_run(agent, "3 4 " * 1500))

    assert (stall.reason, model.bill().refusals) == ("queued", 0)


def test_call_larger_than_the_bucket_is_admitted_and_does_not_block_others(api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=30_000))
    api.run(agent)

    assert api.run(agent, generate_text(30_100)).status == "completed"
    assert api.run(agent).status == "completed"
    assert model.bill().refusals == 0


def test_call_that_can_never_be_admitted_fails_with_exceeds_rate_limit(api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=5000))
    too_large = Fault(status=429, retry_after=0, message="Over 5,000 input tokens per minute.")
    model.script(too_large.model_copy(update={"times": None}), match="Summarize")

    run = api.run(agent, f"Summarize {generate_text(8000)}")

    assert run.error.code == "exceeds_rate_limit"
    assert api.run(agent).status == "completed"
