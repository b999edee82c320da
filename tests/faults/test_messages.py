"""Celery messages that are duplicated, lost or early."""

from contextlib import closing

import pytest

from app.core.task_queue import create_celery
from app.simulator.client import Fault
from tests.harness import wait_until
from tests.harness.invariants import assert_run_invariants, get_cost_records
from tests.harness.replies import build_tool_use_reply

STACK = {"workers": 2}
QUEUE = "warmloop"


@pytest.fixture
def deliver_task(stack):
    with closing(create_celery(stack.valkey.url)) as celery:

        def deliver_task(run_id):
            for _ in range(6):
                celery.send_task("warmloop.advance_run", (run_id,), ignore_result=True)
            wait_until(lambda: not stack.redis.llen(QUEUE))

        yield deliver_task


def test_a_run_delivered_many_times_to_two_workers_runs_once(stack, tools, deliver_task):
    pay = tools.add("pay", hang=True)
    tenant_env = stack.create_tenant_env(tools=[pay.tool()])
    tenant_env.model.script(build_tool_use_reply(pay), "Paid.")
    run = tenant_env.api.start_run(tenant_env.agent)

    deliver_task(run.id)
    pay.wait_for_calls()
    deliver_task(run.id)
    pay.release()
    tenant_env.api.wait_for(run)
    deliver_task(run.id)

    assert (len(pay.calls), len(tenant_env.model.calls()), len(get_cost_records(tenant_env))) == (
        1,
        2,
        2,
    )
    assert_run_invariants(tenant_env, run)


def test_message_for_an_unknown_run_is_ignored(api, agent, deliver_task):
    deliver_task("run_that_never_was")

    assert api.run(agent).status == "completed"


def test_a_deferred_run_resumes_once_and_a_lost_message_loses_no_run(
    stack, tenant_env, deliver_task
):
    api = tenant_env.api
    tenant_env.model.script(Fault(status=500, retry_after=600))
    deferred = api.start_run(tenant_env.agent)
    api.wait_for(deferred, "stalled")
    wait_until(lambda: not stack.sql("SELECT 1 FROM runs WHERE worker_id IS NOT NULL"))
    deliver_task(deferred.id)

    for worker in stack.workers:
        worker.kill()
    run_without_message = api.start_run(tenant_env.agent)
    wait_until(lambda: stack.redis.delete(QUEUE))
    for worker in stack.workers:
        worker.start()

    assert api.wait_for(run_without_message).status == "completed"
    assert api.get_run(deferred).status == "stalled"
    stack.sql("UPDATE runs SET wake_at = now() WHERE id = %s", [deferred.id])  # Make the run due.
    assert api.open_events(deferred).read().names.count("run.resumed") == 1
    assert [call.status for call in tenant_env.model.calls()] == [500, 200, 200]
    assert_run_invariants(tenant_env, deferred)
