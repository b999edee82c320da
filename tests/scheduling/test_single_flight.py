"""Of the runs that need one cold prefix, one writes it and the others read it."""

import pytest

from app.simulator.client import Fault, Reply
from tests.scheduling.support import (
    assert_runs_complete,
    generate_text,
    start_runs,
    wait_for_queue,
    wait_for_runs,
    wait_for_stall,
)

PREFIX_TOKENS = 4000


@pytest.fixture
def agent(tenant_env):
    # Discover the limits first, so that only the cache is cold.
    tenant_env.api.run(tenant_env.agent)
    tenant_env.model.clear_calls()
    return tenant_env.put_agent(system=generate_text(PREFIX_TOKENS))


def count_prefix_writes(model):
    return sum(call.cache_write_tokens >= PREFIX_TOKENS for call in model.calls())


def start_leader(tenant_env, agent, *steps):
    """Start a run, and return it once its call hangs at the provider."""
    tenant_env.model.script(*steps or [Fault(kind="hang")])
    run = tenant_env.api.start_run(agent)
    tenant_env.model.wait_for_calls(1, ended=False)
    return run


def test_one_run_writes_the_prefix_and_others_stall_with_cache_warming(
    tenant_env, api, agent, model
):
    leader = start_leader(tenant_env, agent)
    followers = start_runs(api, agent, 8, tokens=20)
    assert wait_for_stall(api, followers[0]).reason == "cache_warming"

    model.release()

    assert_runs_complete(api, [leader, *followers])
    assert count_prefix_writes(model) == 1


def test_followers_are_admitted_when_the_leaders_reply_starts(api, agent, model):
    model.script(Reply(delay=0.5, fault=Fault(kind="hang")))

    start_runs(api, agent, 6, tokens=20)

    leader, *_ = model.wait_for_calls(5, timeout=7)
    assert leader.ended_at is None
    assert count_prefix_writes(model) == 0  # The leader is billed only when it ends.


def test_a_leader_that_fails_is_replaced_by_one_follower(api, agent, model):
    model.script(Fault(status=400), Reply(delay=0.5))

    runs = wait_for_runs(api, start_runs(api, agent, 8, tokens=20))

    assert sorted(run.status for run in runs) == ["completed"] * 7 + ["failed"]
    assert count_prefix_writes(model) == 1


def test_cancelled_leader_is_replaced_immediately(tenant_env, api, agent, model):
    leader = start_leader(tenant_env, agent, Fault(kind="hang"), Reply(delay=0.5))
    followers = start_runs(api, agent, 6, tokens=20)
    wait_for_queue(tenant_env, 6)

    api.cancel(leader)

    assert_runs_complete(api, followers)
    first, second, *_ = model.calls()
    assert second.started_at - first.ended_at < 3
    assert count_prefix_writes(model) == 1


def test_a_users_context_is_written_once_too(tenant_env, api, model):
    model.script(Reply(delay=0.5, times=None))

    runs = start_runs(
        api, tenant_env.agent, 6, tokens=20, user="ada", context=generate_text(PREFIX_TOKENS)
    )

    assert_runs_complete(api, runs)
    assert count_prefix_writes(model) == 1


def test_runs_with_another_prefix_do_not_wait_for_the_leader(tenant_env, api, agent, model):
    start_leader(tenant_env, agent)

    events = api.stream_run(tenant_env.put_agent(system=generate_text(PREFIX_TOKENS))).read()

    assert events[-1].name == "run.completed"
    assert "cache_warming" not in [
        stall.data.reason for stall in events.filter_by_name("run.stalled")
    ]


def test_single_flight_is_skipped_for_an_agent_without_caching(tenant_env, api, agent, model):
    uncached = tenant_env.put_agent(system=generate_text(PREFIX_TOKENS), prompt_cache_level=0)
    model.script(Fault(kind="hang", times=None))

    start_runs(api, uncached, 4)

    assert len(model.wait_for_calls(4, ended=False, timeout=7)) == 4
