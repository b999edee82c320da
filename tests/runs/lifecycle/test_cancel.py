"""Cancelling a run in each state, through a replica other than the one that accepted it."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator.client import Fault
from tests.harness import ApiError, wait_until
from tests.harness.invariants import (
    assert_run_invariants,
    get_cost_records,
    get_terminal_events,
    get_tool_results,
)
from tests.harness.replies import build_tool_use_reply, start_paused_run

STACK = {"apis": 2}


def cancel_run(tenant_env, run, *, condition=lambda: True):
    """Cancel `run`, and assert that `condition()` is true within one second of the request."""
    other_replica = tenant_env.api.with_replica(tenant_env.stack.apis[1])
    other_replica.get_run(run)  # Load the key into the replica's cache, outside the timed section.
    requested_at = time.monotonic()
    assert other_replica.cancel(run).status == "cancelled"
    wait_until(condition)
    assert time.monotonic() - requested_at < 1


def test_cancelling_in_mid_reply_closes_the_upstream_call(tenant_env):
    run, stream = start_paused_run(tenant_env)

    cancel_run(tenant_env, run, condition=lambda: tenant_env.model.calls()[0].disconnected)

    assert stream.read().names[-2:] == ["step.discarded", "run.cancelled"]
    (record,) = get_cost_records(tenant_env)
    assert record.estimated
    assert tenant_env.api.get_run(run).cost_usd == float(record.cost_usd) > 0
    assert_run_invariants(tenant_env, run)


def test_cancelling_before_the_reply_begins_closes_the_upstream_call(tenant_env):
    tenant_env.model.script(Fault(kind="hang"))
    run = tenant_env.api.start_run(tenant_env.agent)
    tenant_env.model.wait_for_calls(1, ended=False)

    cancel_run(tenant_env, run, condition=lambda: tenant_env.model.calls()[0].disconnected)

    assert_run_invariants(tenant_env, run)


def test_cancelling_during_tool_call_disconnects_and_stores_a_result_for_each_tool_use(
    stack, tools
):
    fast, stuck = tools.add("quick", "kept"), tools.add("stuck", hang=True)
    tenant_env = stack.create_tenant_env(tools=[fast.tool(), stuck.tool()])
    tenant_env.model.script(build_tool_use_reply(fast, stuck))
    run = tenant_env.api.start_run(tenant_env.agent)
    tenant_env.api.open_events(run).read_until("tool.completed")
    (call,) = stuck.wait_for_calls()

    cancel_run(tenant_env, run, condition=lambda: call.is_disconnected)

    kept, unknown = get_tool_results(tenant_env.api, run)
    assert kept.content == "kept"
    assert "outcome is unknown" in unknown.content
    assert_run_invariants(tenant_env, run)


@pytest.mark.parametrize(
    "fault",
    [Fault.rate_limit(retry_after=60), Fault(retry_after=9), Fault(retry_after=600)],
    ids=["in a queue", "backing off", "suspended"],
)
def test_a_stalled_run_can_be_cancelled(tenant_env, fault):
    tenant_env.model.script(fault)
    run = tenant_env.api.wait_for(tenant_env.api.start_run(tenant_env.agent), "stalled")

    cancel_run(tenant_env, run)

    assert get_terminal_events(tenant_env.api.open_events(run).read()).names == ["run.cancelled"]
    assert len(tenant_env.model.calls()) == 1


def test_cancelling_a_run_waiting_for_approval_closes_the_approval(stack, tools):
    pay = tools.add("pay")
    tenant_env = stack.create_tenant_env(tools=[pay.tool(approval=True)])
    run = tenant_env.api.wait_for(tenant_env.api.start_run(tenant_env.agent), "waiting")
    (approval,) = tenant_env.api.list_approvals()

    cancel_run(tenant_env, run)

    assert tenant_env.api.list_approvals() == []
    with pytest.raises(ApiError, match="approval_closed"):
        tenant_env.api.decide_approval(approval.id, "approve")
    assert_run_invariants(tenant_env, run)
    assert pay.calls == []


def test_cancelling_a_queued_run_does_not_affect_other_runs_in_the_session(tenant_env):
    api = tenant_env.api
    first, _ = start_paused_run(tenant_env)
    second, third = (api.start_run(tenant_env.agent, session_id=first.session_id) for _ in range(2))

    cancel_run(tenant_env, second)

    assert [api.get_run(run).status for run in (first, third)] == ["running", "queued"]
    tenant_env.model.release()
    assert [api.wait_for(run).status for run in (first, third)] == ["completed"] * 2
    assert len(tenant_env.model.calls()) == 2
    assert_run_invariants(tenant_env, second)


def test_cancelling_a_finished_run_changes_nothing(api, agent):
    run = api.run(agent)

    assert api.cancel(run) == run


def test_concurrent_cancels_produce_one_terminal_event(stack, tools):
    tenant_env = stack.create_tenant_env(tools=[tools.add().tool()])
    replicas = [tenant_env.api.with_replica(replica) for replica in stack.apis]

    with ThreadPoolExecutor(2) as pool:
        for delay_ms in range(0, 60, 6):
            run = tenant_env.api.start_run(tenant_env.agent)
            time.sleep(delay_ms / 1000)  # Cancel at a different point of the run each time.
            futures = [pool.submit(api.cancel, run) for api in replicas]

            assert futures[0].result() == futures[1].result()
            assert_run_invariants(tenant_env, run)


def test_a_run_can_be_cancelled_while_its_worker_is_frozen(stack, tenant_env):
    run, stream = start_paused_run(tenant_env)
    stack.workers[0].freeze()
    unstarted = tenant_env.api.start_run(tenant_env.agent)

    cancel_run(tenant_env, run)
    cancel_run(tenant_env, unstarted)

    assert stream.read().names[-1] == "run.cancelled"
    cancelled = tenant_env.api.get_run(run)
    stack.workers[0].thaw()
    wait_until(lambda: tenant_env.model.calls()[0].disconnected)
    assert_run_invariants(tenant_env, run)
    assert tenant_env.api.get_run(run) == cancelled
    assert len(tenant_env.model.calls()) == 2
