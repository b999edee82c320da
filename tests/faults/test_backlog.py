"""A backlog stays in Postgres, and one tenant's backlog does not starve other tenants."""

import time
from datetime import datetime

from app.simulator.client import Fault, Limits, Reply, Settings, tool_use
from tests.harness import wait_until
from tests.harness.replies import build_tool_use_reply
from tests.scheduling.support import Gate, assert_runs_complete, start_runs, wait_for_stall

MEBIBYTE = 1024 * 1024
# A flow's window is then 16 runs or half a mebibyte, and the reserve has 2 slots.
STACK = {"worker_slots": 8, "worker_context_bytes": MEBIBYTE}


def count_loaded_runs(tenant_env):
    query = "SELECT count(*) FROM runs WHERE tenant_id = %s AND worker_id IS NOT NULL"
    return tenant_env.stack.sql(query, [tenant_env.tenant])[0].count


def test_loads_only_a_window_of_bytes_and_starts_remaining_runs_in_order(tenant_env):
    gate = Gate(tenant_env)
    padding = " x" * 60_000
    runs = [
        tenant_env.api.start_run(tenant_env.agent, f"run{index}{padding}") for index in range(12)
    ]

    wait_for_stall(tenant_env.api, runs[-1])

    assert count_loaded_runs(tenant_env) == 4
    gate.open(300, queue_length=4)
    assert gate.get_call_order(12) == [f"run{index}" for index in range(12)]
    assert_runs_complete(tenant_env.api, runs)
    names = tenant_env.api.open_events(runs[-1]).read().names
    assert (names[1], names.count("run.resumed"), names[-1]) == ("run.stalled", 2, "run.completed")


def test_a_run_that_is_not_loaded_gets_an_estimate_from_its_position(tenant_env):
    tenant_env.model.set_limits(Limits(requests_per_minute=300, fill=0.01))
    tenant_env.api.run(tenant_env.agent)
    runs = start_runs(tenant_env.api, tenant_env.agent, 60)
    last = tenant_env.api.start_run(tenant_env.agent)

    events = tenant_env.api.open_events(last).read()

    stall = next(event.data for event in events.filter_by_name("run.stalled") if event.data.bucket)
    started_at = tenant_env.model.calls()[-1].started_at
    assert (stall.bucket, stall.retry_after_ms > 5000) == ("requests", True)
    assert abs(datetime.fromisoformat(stall.resume_at).timestamp() - started_at) < 3
    assert len(events.filter_by_name("run.stalled")) < 10
    assert_runs_complete(tenant_env.api, runs)


def test_a_tenant_whose_tools_fill_every_slot_does_not_delay_another(stack, tenant_env, tools):
    slow = tools.add("slow", hang=True)
    noisy = stack.create_tenant_env(tools=[slow.tool()])
    runs = start_runs(noisy.api, noisy.agent, 30)
    slow.wait_for_calls(8)

    events = tenant_env.api.stream_run(tenant_env.agent).read(timeout=10)

    assert events.names[-1] == "run.completed"
    assert len(slow.calls) <= 8 + 16
    slow.set_default_response()
    slow.release()
    assert_runs_complete(noisy.api, runs)


def test_a_tenant_whose_contexts_fill_the_memory_does_not_delay_another(stack, tenant_env):
    noisy = stack.create_tenant_env()
    noisy.api.run(noisy.agent)
    noisy.model.script(Fault(kind="hang", times=3))
    runs = start_runs(noisy.api, noisy.agent, 6, " x" * 200_000)
    noisy.model.wait_for_calls(4, ended=False)

    assert tenant_env.api.run(tenant_env.agent).status == "completed"

    assert count_loaded_runs(noisy) == 3
    noisy.model.release()
    assert_runs_complete(noisy.api, runs)


def test_runs_whose_contexts_exceed_the_memory_limit_are_throttled(stack, tools):
    large = tools.add("large", body=" x" * 200_000)
    tenant_env = stack.create_tenant_env(
        tools=[large.tool(max_result_bytes=MEBIBYTE)], compact_at_tokens=None
    )
    tenant_env.api.run(tenant_env.put_agent())
    tenant_env.model.configure(Settings(tool_calls=1, instant=False, delay=0.3))

    assert_runs_complete(tenant_env.api, start_runs(tenant_env.api, tenant_env.agent, 8))

    calls = [
        c for c in tenant_env.model.calls() if c.input_tokens + c.cache_write_5m_tokens > 50_000
    ]
    overlaps = [sum(c.started_at <= call.started_at < c.ended_at for c in calls) for call in calls]
    assert (len(large.calls), len(calls)) == (8, 8)
    assert max(overlaps) <= 5


def test_run_larger_than_the_byte_window_completes(tenant_env):
    tenant_env.api.run(tenant_env.agent)

    run = tenant_env.api.run(tenant_env.agent, " x" * (MEBIBYTE // 2 + 1000))

    assert run.status == "completed"


def test_a_backlogged_run_can_be_cancelled_and_keeps_its_input(tenant_env):
    Gate(tenant_env)
    runs = [tenant_env.api.start_run(tenant_env.agent, f"run{index}") for index in range(20)]
    wait_for_stall(tenant_env.api, runs[-1])

    for run in reversed(runs):
        tenant_env.api.cancel(run)

    (message,) = tenant_env.api.get(f"/v1/runs/{runs[-1].id}/messages").data
    assert (message.seq, message.kind, message.content[0].text) == (None, "input", "run19")
    assert tenant_env.api.open_events(runs[-1]).read().names[-1] == "run.cancelled"
    wait_until(lambda: count_loaded_runs(tenant_env) == 0)


def test_timeout_is_paused_while_run_is_queued_behind_an_approval(stack, tools):
    pay = tools.add("pay")
    tenant_env = stack.create_tenant_env(tools=[pay.tool(approval=True)])
    tenant_env.model.script(build_tool_use_reply(pay), "Paid", "Next")
    first = tenant_env.api.start_run(tenant_env.agent, session_id="chat")
    tenant_env.api.wait_for(first, "waiting")
    second = tenant_env.api.start_run(
        tenant_env.agent, session_id="chat", on_busy="queue", timeout_seconds=2
    )

    time.sleep(3.5)
    tenant_env.api.decide_approval(tenant_env.api.list_approvals()[0].id, "approve")

    assert tenant_env.api.wait_for(second).output == "Next"


def test_poison_runs_run_one_at_a_time_and_delay_no_other_run(stack, tenant_env):
    client_tool = {"type": "client", "name": "ask", "input_schema": {"type": "object"}}
    poisoned = stack.create_tenant_env(tools=[client_tool])
    runs = []
    for index in range(2):
        poisoned.model.script(Reply(content=[tool_use("ask", id=f"toolu_{index}")]))
        runs.append(poisoned.api.wait_for(poisoned.api.start_run(poisoned.agent), "waiting"))
    poisoned.model.script(Fault(kind="hang"))
    for index, run in enumerate(runs):
        stack.sql("UPDATE runs SET crashes = 4 WHERE id = %s", [run.id])
        poisoned.api.post(f"/v1/runs/{run.id}/tool-results", tool_use_id=f"toolu_{index}")
    poisoned.model.wait_for_calls(3, ended=False)
    agent = tenant_env.put_agent(tools=[client_tool | {"timeout_seconds": 0.5}])
    tenant_env.model.script(Reply(content=[tool_use("ask")]), "Done")

    run = tenant_env.api.wait_for(tenant_env.api.start_run(agent), timeout=10)

    assert (run.output, len(poisoned.model.calls())) == ("Done", 3)
    poisoned.model.release()
    assert_runs_complete(poisoned.api, runs)
