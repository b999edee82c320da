"""A worker whose slots are all in use."""

from datetime import datetime
from itertools import pairwise

import pytest

from app.simulator.client import Fault, Reply
from tests.harness import generate_unique_id, wait_until
from tests.harness.replies import build_tool_use_reply, start_paused_run

STACK = {"worker_slots": 2}


def fill_slots(tenant_env):
    """Occupy both slots, which proves that both were free."""
    return [start_paused_run(tenant_env)[0] for _ in range(2)]


def test_run_emits_queued_stall_when_worker_is_full_and_takes_next_slot(tenant_env):
    first, _ = fill_slots(tenant_env)

    stream = tenant_env.api.stream_run(tenant_env.agent)

    assert stream.read_until("run.stalled").data.reason == "queued"
    assert len(tenant_env.model.calls()) == 2
    tenant_env.api.cancel(first)
    assert stream.read().names[-1] == "run.completed"


def test_slots_are_released_after_ten_cancels_and_a_worker_kill(stack, tenant_env):
    for _ in range(5):
        for run in fill_slots(tenant_env):
            tenant_env.api.cancel(run)
    killed = fill_slots(tenant_env)

    stack.workers[0].kill()
    stack.workers[0].start()

    assert [tenant_env.api.wait_for(run).status for run in killed] == ["completed"] * 2
    fill_slots(tenant_env)


def test_timed_out_tools_release_their_slots(stack, tools):
    stuck = tools.add("stuck", hang=True)
    tenant_env = stack.create_tenant_env(tools=[stuck.tool(timeout_seconds=0.3)])

    runs = [tenant_env.api.start_run(tenant_env.agent) for _ in range(4)]

    assert {tenant_env.api.wait_for(run).status for run in runs} == {"completed"}
    fill_slots(tenant_env)


def test_runs_waiting_for_approval_or_quota_use_no_slot(stack, tools):
    pay = tools.add("pay")
    approval_env, limited_env = (
        stack.create_tenant_env(tools=[pay.tool(approval=True)]),
        stack.create_tenant_env(),
    )
    limited_env.model.script(Fault.rate_limit(retry_after=60))
    for _ in range(2):
        approval_env.model.script(build_tool_use_reply(pay))
        approval_env.api.wait_for(approval_env.api.start_run(approval_env.agent), "waiting")
        limited_env.api.wait_for(limited_env.api.start_run(limited_env.agent), "stalled")

    fill_slots(stack.create_tenant_env())


def test_fifty_instant_runs_drain_through_one_slot_without_gaps(tenant_env):
    start_paused_run(tenant_env)

    runs = [tenant_env.api.start_run(tenant_env.agent) for _ in range(50)]

    finish_times = sorted(
        datetime.fromisoformat(tenant_env.api.wait_for(run).finished_at) for run in runs
    )
    assert max((later - earlier).total_seconds() for earlier, later in pairwise(finish_times)) < 2


@pytest.mark.parametrize("busy_tenants", [1, 2])
def test_a_tenant_gets_a_slot_ahead_of_others_backlogs(stack, tenant_env, busy_tenants):
    def create_client(
        name,
    ):  # The ids sort so that alphabetical order would put the late tenant last.
        return tenant_env.create_client(stack.admin.put_tenant(generate_unique_id(name)))

    busy, late = [create_client("a") for _ in range(busy_tenants)], create_client("z")
    blockers = fill_slots(tenant_env)
    tenant_env.model.script(Reply(delay=0.2, times=None))
    for _ in range(40 // busy_tenants):
        for api in busy:
            api.start_run(tenant_env.agent)
    for blocker in blockers:
        tenant_env.api.cancel(blocker)
    wait_until(lambda: len(tenant_env.model.calls()) >= 4)

    run = late.run(tenant_env.agent)

    runs_started_earlier = stack.sql(
        "SELECT id FROM runs WHERE started_at BETWEEN %s AND %s AND id <> %s",
        [run.created_at, run.started_at, run.id],
    )
    assert len(runs_started_earlier) <= 12
