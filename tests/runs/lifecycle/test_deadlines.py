"""`timeout_seconds` expires in each state of a run."""

import pytest

from app.simulator.client import Fault
from tests.harness import wait_until
from tests.harness.invariants import assert_run_invariants, get_tool_results
from tests.harness.replies import build_paused_reply, start_paused_run


def run_until_deadline(tenant_env, **fields):
    run = tenant_env.api.start_run(tenant_env.agent, timeout_seconds=1.5, **fields)
    run = tenant_env.api.wait_for(run, timeout=8)
    assert (run.status, run.error.code) == ("failed", "deadline_exceeded")
    return run


def test_a_deadline_in_mid_call_closes_the_call(tenant_env):
    tenant_env.model.script(build_paused_reply())

    run = run_until_deadline(tenant_env)

    wait_until(lambda: tenant_env.model.calls()[0].disconnected)
    assert_run_invariants(tenant_env, run)


def test_deadline_during_a_tool_call_stores_a_tool_result(stack, tools):
    tenant_env = stack.create_tenant_env(tools=[tools.add("stuck", hang=True).tool()])

    run = run_until_deadline(tenant_env)

    (result,) = get_tool_results(tenant_env.api, run)
    assert "outcome is unknown" in result.content
    assert_run_invariants(tenant_env, run)


@pytest.mark.parametrize(
    "fault",
    [Fault.rate_limit(retry_after=60), Fault(retry_after=600)],
    ids=["in a queue", "suspended"],
)
def test_a_stalled_run_fails_at_its_deadline(tenant_env, fault):
    tenant_env.model.script(fault)

    run_until_deadline(tenant_env)


def test_a_run_queued_behind_another_fails_at_its_deadline(tenant_env):
    first, stream = start_paused_run(tenant_env)

    run = run_until_deadline(tenant_env, session_id=first.session_id)

    tenant_env.model.release()
    assert stream.read().names[-1] == "run.completed"
    assert_run_invariants(tenant_env, run)


def test_approval_wait_does_not_count_toward_the_timeout(stack, tools):
    tenant_env = stack.create_tenant_env(tools=[tools.add("pay").tool(approval=True)])
    run = tenant_env.api.wait_for(
        tenant_env.api.start_run(tenant_env.agent, timeout_seconds=2), "waiting"
    )
    past_deadline_query = (
        "SELECT 1 FROM runs WHERE id = %s AND now() > created_at + interval '2.5 seconds'"
    )
    wait_until(lambda: stack.sql(past_deadline_query, [run.id]), interval=0.2)

    tenant_env.api.decide_approval(tenant_env.api.list_approvals()[0].id, "approve")

    assert tenant_env.api.wait_for(run).status == "completed"
