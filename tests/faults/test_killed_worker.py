"""kill -9 of a worker, at each point of a step."""

import json
import time

from app.simulator.client import (
    Fault,
    Reply,
    Settings,
    filler,
    redacted_thinking,
    thinking,
    tool_use,
)
from tests.harness import wait_until
from tests.harness.invariants import (
    assert_run_invariants,
    get_cost_records,
    get_tool_results,
    summarize_events,
)
from tests.harness.replies import build_paused_reply, build_tool_use_reply


def kill_and_restart(worker):
    worker.kill()
    worker.start()


def test_a_run_killed_in_mid_call_resumes_within_ten_seconds_on_a_warm_cache(make_stack):
    stack = make_stack()  # With the default lease.
    lookup = stack.tools.add("lookup")
    tenant_env = stack.create_tenant_env(system=filler(3000), tools=[lookup.tool()])
    tenant_env.model.script(build_tool_use_reply(lookup), build_paused_reply("Lost"), "Found.")
    run = tenant_env.api.start_run(tenant_env.agent)
    stream = tenant_env.api.open_events(run)
    stream.read_until("text.delta")
    stack.add_worker(new_interpreter=True)

    stack.workers[0].kill()
    killed_at = time.monotonic()

    assert stream.read_until("step.started").at - killed_at < 10
    assert stream.read().text == "Found."
    assert summarize_events(stream.seen) == summarize_events(tenant_env.api.open_events(run).read())
    assert [(record.outcome, record.estimated) for record in get_cost_records(tenant_env)] == [
        ("tool_use", False),
        ("lost", True),
        ("end_turn", False),
    ]
    retry_usage = tenant_env.model.calls()[-1].usage
    assert retry_usage["cache_read_input_tokens"] > 3000
    assert retry_usage["cache_creation_input_tokens"] == 0
    assert len(lookup.calls) == 1
    assert_run_invariants(tenant_env, run)


def test_kill_during_tool_calls_retries_only_read_and_idempotent_tools(stack, tools):
    finished = tools.add("finished", "kept")
    hanging = {
        effect: tools.add(effect, "repeated").enqueue_response(hang=True)
        for effect in ("read", "idempotent", "once")
    }
    definitions = [endpoint.tool(effect=effect) for effect, endpoint in hanging.items()]
    tenant_env = stack.create_tenant_env(tools=[finished.tool(effect="read"), *definitions])
    tenant_env.model.script(build_tool_use_reply(finished, *hanging.values()), "Done.")
    run = tenant_env.api.start_run(tenant_env.agent)
    tenant_env.api.open_events(run).read_until("tool.completed")
    wait_until(lambda: all(endpoint.calls for endpoint in hanging.values()))

    kill_and_restart(stack.workers[0])

    assert tenant_env.api.wait_for(run).output == "Done."
    assert [len(endpoint.calls) for endpoint in (finished, *hanging.values())] == [1, 2, 2, 1]
    first, second = hanging["idempotent"].calls
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"]
    *known, unknown = get_tool_results(tenant_env.api, run)
    assert [result.content for result in known] == ["kept", "repeated", "repeated"]
    assert unknown.is_error
    assert "outcome is unknown" in unknown.content
    assert len(tenant_env.model.calls()) == 2
    assert_run_invariants(tenant_env, run)


def test_retried_request_is_byte_identical_and_omits_truncated_thinking(stack, tools):
    lookup = tools.add("lookup")
    schema = {"type": "object", "properties": {"zebra": {}, "id": {}, "city": {}}}
    tenant_env = stack.create_tenant_env(
        tools=[lookup.tool(input_schema=schema)], thinking={"type": "adaptive"}
    )
    arguments = {"zebra": 1.5, "id": {"zz": "é😀", "a": [{"y": 1, "x": 2}]}, "city": "Oslo"}
    blocks = [thinking("Hmm, é."), redacted_thinking(), "Looking.", thinking()]
    tenant_env.model.configure(Settings(record_requests=True))
    tenant_env.model.script(
        Reply(content=[*blocks, tool_use("lookup", arguments)]),
        Reply(content=[thinking("Never signed, " * 9)], fault=Fault(kind="hang")),
        "Done.",
    )
    run = tenant_env.api.start_run(tenant_env.agent)
    wait_until(lambda: [call for call in tenant_env.model.calls() if call.fault])

    kill_and_restart(stack.workers[0])

    assert tenant_env.api.wait_for(run).output == "Done."
    _, before, after = (call.request for call in tenant_env.model.calls())
    assert json.dumps(after) == json.dumps(before)
    reply = after["messages"][1]["content"]
    kinds = ["thinking", "redacted_thinking", "text", "thinking", "tool_use"]
    assert [block["type"] for block in reply] == kinds
    assert json.dumps(reply[-1]["input"]) == json.dumps(arguments)
    assert_run_invariants(tenant_env, run)


def test_poison_run_fails_and_other_runs_on_its_worker_complete(stack, tools):
    poison, slow = tools.add("poison", hang=True), tools.add("slow", hang=True)
    tenant_env = stack.create_tenant_env(tools=[poison.tool(effect="read")])
    other_env = stack.create_tenant_env(tools=[slow.tool(effect="read")])
    other_runs = [other_env.api.start_run(other_env.agent) for _ in range(3)]
    slow.wait_for_calls(3)
    run = tenant_env.api.start_run(tenant_env.agent)
    kill_count = 0

    def kill_when_called():
        nonlocal kill_count
        if len(poison.calls) > kill_count:
            kill_count += 1
            kill_and_restart(stack.workers[0])
        elif kill_count >= 4:  # Until now, the other runs were on the worker at every crash.
            slow.release()
        return tenant_env.api.get_run(run).finished_at

    wait_until(kill_when_called, timeout=100, interval=0.05)
    slow.set_default_response("ok").release()

    assert tenant_env.api.get_run(run).error.code == "worker_crashed"
    assert kill_count <= 5
    assert [other_env.api.wait_for(other_run).status for other_run in other_runs] == [
        "completed"
    ] * 3
    assert_run_invariants(tenant_env, run)
