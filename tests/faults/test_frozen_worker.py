"""A worker that is frozen until its lease expires, and then resumed."""

from tests.harness import wait_until
from tests.harness.invariants import assert_run_invariants, get_cost_records, summarize_events
from tests.harness.replies import build_paused_reply, build_tool_use_reply


def get_stored_state(tenant_env, run):
    messages = tenant_env.api.get(f"/v1/sessions/{run.session_id}/messages").data
    return tenant_env.api.get_run(run), tenant_env.api.open_events(run).read(), messages


def test_worker_thawed_after_its_runs_finished_writes_nothing(stack, tools):
    pay = tools.add("pay").enqueue_response("stale", hang=True)
    tenant_env = stack.create_tenant_env(tools=[pay.tool(effect="once")])
    tenant_env.model.script(build_tool_use_reply(pay), "Fresh.", match="in a tool")
    tenant_env.model.script(build_paused_reply("Stale"), "Fresh.", match="in a call")
    runs = [
        tenant_env.api.start_run(tenant_env.agent, input) for input in ("in a tool", "in a call")
    ]
    pay.wait_for_calls()
    tenant_env.api.open_events(runs[1]).read_until("text.delta")
    frozen_worker = stack.workers[0]

    frozen_worker.freeze()
    pay.release()
    tenant_env.model.release()
    new_worker = stack.add_worker()
    assert [tenant_env.api.wait_for(run).output for run in runs] == ["Fresh.", "Fresh."]
    before = [get_stored_state(tenant_env, run) for run in runs], get_cost_records(tenant_env)
    new_worker.kill()
    frozen_worker.thaw()

    other = stack.create_tenant_env()
    # The thawed worker still executes runs.
    assert other.api.run(other.agent).status == "completed"
    assert (
        [get_stored_state(tenant_env, run) for run in runs],
        get_cost_records(tenant_env),
    ) == before
    assert len(pay.calls) == 1
    for run in runs:
        assert_run_invariants(tenant_env, run)


def test_thawed_worker_closes_its_stale_call_and_publishes_no_text(stack, tenant_env):
    tenant_env.model.script(build_paused_reply("Stale"), build_paused_reply("Fresh", " text."))
    run = tenant_env.api.start_run(tenant_env.agent)
    stream = tenant_env.api.open_events(run)
    stream.read_until("text.delta")

    stack.workers[0].freeze()
    stack.add_worker()
    stream.read_until("text.delta")
    stack.workers[0].thaw()

    wait_until(lambda: tenant_env.model.calls()[0].disconnected)
    assert tenant_env.api.open_events(run).read_until("text.delta").data.text == "Fresh"
    tenant_env.model.release()
    assert stream.read().text == "Fresh text."
    assert summarize_events(stream.seen) == summarize_events(tenant_env.api.open_events(run).read())
    assert_run_invariants(tenant_env, run)
