"""Graceful shutdown of a worker, and shutdown or kill of an API replica."""

import threading
import time

import httpx2
import pytest

from app.simulator.client import Fault
from tests.harness import Stack, wait_until
from tests.harness.events import Events
from tests.harness.invariants import (
    assert_run_invariants,
    get_cost_records,
    get_tool_results,
    summarize_events,
)
from tests.harness.replies import build_tool_use_reply, start_paused_run

# The lease is long, so that only a handoff can move a run before the test times out.
STACK = {"apis": 2, "lease_seconds": 120, "shutdown_grace_seconds": 3}


def test_stopping_worker_hands_off_runs_at_a_step_boundary(stack, tools):
    pay = tools.add("pay", "paid", hang=True)
    tenant_env = stack.create_tenant_env(tools=[pay.tool()])
    tenant_env.model.script(build_tool_use_reply(pay), "Done.")
    run = tenant_env.api.start_run(tenant_env.agent)
    pay.wait_for_calls()
    worker = stack.workers[0]

    worker.terminate()
    wait_until(lambda: "draining runs" in worker.output)
    pay.release()

    assert worker.wait(10) == 0
    assert len(tenant_env.model.calls()) == 1
    worker.start()
    assert tenant_env.api.wait_for(run).output == "Done."
    assert [result.content for result in get_tool_results(tenant_env.api, run)] == ["paid"]
    assert [record.estimated for record in get_cost_records(tenant_env)] == [False, False]
    assert len(pay.calls) == 1
    assert_run_invariants(tenant_env, run)


def test_shutdown_waits_past_grace_period_for_once_tool_but_not_read_tool(stack, tools):
    pay, lookup = (
        tools.add("pay", "paid", hang=True),
        tools.add("lookup").enqueue_response(hang=True),
    )
    tenant_env = stack.create_tenant_env(tools=[pay.tool(), lookup.tool(effect="read")])
    tenant_env.model.script(build_tool_use_reply(pay, lookup), "Done.")
    run = tenant_env.api.start_run(tenant_env.agent)
    pay.wait_for_calls()
    lookup.wait_for_calls()
    worker = stack.workers[0]

    worker.terminate()
    time.sleep(STACK["shutdown_grace_seconds"] + 1)
    pay.release()

    assert worker.wait(10) == 0
    worker.start()
    assert tenant_env.api.wait_for(run).output == "Done."
    assert [result.content for result in get_tool_results(tenant_env.api, run)] == ["paid", "ok"]
    assert (len(pay.calls), len(lookup.calls)) == (1, 2)


def test_calls_and_stalled_runs_are_handed_off_after_the_grace_period(stack, tenant_env):
    run, stream = start_paused_run(tenant_env, "Cut")
    tenant_env.model.script("Whole.")
    limited = stack.create_tenant_env()
    limited.model.script(Fault.rate_limit(retry_after=5))
    stalled = limited.api.wait_for(limited.api.start_run(limited.agent), "stalled")
    worker = stack.workers[0]

    worker.terminate()

    assert worker.wait(10) == 0
    worker.start()
    assert stream.read().text == "Whole."
    assert [record.estimated for record in get_cost_records(tenant_env)] == [True, False]
    assert limited.api.wait_for(stalled).status == "completed"
    assert_run_invariants(tenant_env, run)


def test_a_stopping_replica_ends_its_streams_and_they_resume_on_another(stack, tenant_env):
    run, stream = start_paused_run(tenant_env)

    stack.apis[0].terminate()

    assert stream.read(timeout=5).text == "Half"
    stack.apis[0].wait(8)
    tenant_env.model.release()
    remaining_events = (
        tenant_env.api.with_replica(stack.apis[1]).open_events(run, after=stream.last_id).read()
    )
    assert (remaining_events.text, remaining_events.names[-1]) == (" and half", "run.completed")


@pytest.mark.slow
def test_request_in_flight_at_replica_shutdown_gets_no_500(tmp_path):
    with Stack(tmp_path, workers=0) as stack:
        api = stack.create_tenant_env().api
        api.get("/v1/me")
        stack.postgres.stop()
        threading.Timer(1, stack.apis[0].stop).start()

        with pytest.raises(httpx2.TransportError):
            api.get("/v1/runs/run_a")  # It waits for Postgres.


def test_killed_replica_loses_no_run_and_no_stream_event(stack, tenant_env):
    run, stream = start_paused_run(tenant_env)
    other_replica = tenant_env.api.with_replica(stack.apis[1])

    stack.apis[0].kill()
    tenant_env.model.release()

    with pytest.raises(httpx2.TransportError):
        stream.read()
    events = Events(stream.seen + other_replica.open_events(run, after=stream.last_id).read())
    assert events.text == "Half and half"
    assert summarize_events(events) == summarize_events(other_replica.open_events(run).read())
    assert len(tenant_env.model.calls()) == 1
