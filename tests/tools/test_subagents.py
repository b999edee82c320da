"""Agents as tools: child runs, their cost roll-up, and cancellation with the parent."""

import pytest

from app.simulator.client import Reply, tool_use
from tests.harness import MODEL, generate_unique_id
from tests.harness.api import SCOPES
from tests.harness.invariants import assert_run_invariants, get_tool_results
from tests.harness.replies import build_paused_reply

CHILD_MODEL = "claude-haiku-5-5"

ADD_WORKER = """
INSERT INTO workers (id, host, version, slots, slots_in_use, consuming, seen_at, expires_at)
VALUES (%s, '', '', 0, 0, true, now(), now() + interval '1 minute')
"""
CLEAR_WAIT_STATE = """
UPDATE runs SET progress = jsonb_set(progress::jsonb, '{tool_uses,0}',
    progress::jsonb #> '{tool_uses,0}'
    || '{"started": true, "waits_for": null, "waits_until": null}')::json
WHERE id = %s
"""


def build_agent_tools(agent):
    return [{"type": "agent", "name": "check", "agent": agent}]


def build_delegation_reply(*tasks, **reply):
    return Reply(content=[tool_use("check", {"task": task}) for task in tasks], **reply)


@pytest.fixture
def child_agent(tenant_env):
    return tenant_env.put_agent(models=[CHILD_MODEL], tools=[{"type": "clock"}])


@pytest.fixture
def agent(tenant_env, child_agent):
    return tenant_env.put_agent(tools=build_agent_tools(child_agent))


def list_children(api, run):
    return [child for child in api.get("/v1/runs").data if child.parent_id == run.id]


@pytest.fixture
def start_with_paused_children(api, agent, model):
    """Start a run, and return it once all its child runs are paused mid-reply."""

    def start(*tasks, **fields):
        model.script(build_delegation_reply(*tasks), "Done", model=MODEL)
        model.script(*(build_paused_reply() for _ in tasks), model=CHILD_MODEL)
        run = api.wait_for(api.start_run(agent, **fields), "waiting")
        for child in list_children(api, run):
            with api.open_events(child) as stream:
                stream.read_until("text.delta")
        return run

    return start


def test_child_uses_its_own_model_and_cost_rolls_up_to_the_parent(api, agent, child_agent, model):
    model.script(build_delegation_reply("Is it so?"), "Done", model=MODEL)
    model.script("It is.", model=CHILD_MODEL)

    run = api.run(agent, "A private matter", user="ann")

    (child,), (call,) = list_children(api, run), model.calls(CHILD_MODEL)
    assert (child.agent, child.user, get_tool_results(api, run)[0].content) == (
        child_agent,
        "ann",
        "It is.",
    )
    assert (
        api.open_events(run).read().filter_by_name("agent.started")[0].data.child_run_id == child.id
    )
    assert "private matter" not in str(call.request)
    assert run.cost_usd == api.get_usage().totals.cost_usd == float(model.bill().cost_usd)


def test_erasing_a_session_erases_those_of_its_children(
    tenant_env, api, agent, model, start_with_paused_children
):
    model.script(build_delegation_reply("Is it so?"), "Done", model=MODEL)
    model.script("It is.", model=CHILD_MODEL)
    session = api.run(agent).session_id
    start_with_paused_children("And this?", session_id=session)

    erase_client = tenant_env.create_client(tenant_env.tenant, ["content:erase"])
    assert erase_client.delete(f"/v1/sessions/{session}").sessions == 3
    assert api.get("/v1/sessions").data == []


def test_erasing_a_running_child_gives_its_parent_an_error_and_its_cost(
    tenant_env, api, model, start_with_paused_children
):
    run = start_with_paused_children("One")

    erase_client = tenant_env.create_client(tenant_env.tenant, ["content:erase"])
    assert (
        erase_client.delete(f"/v1/sessions/{list_children(api, run)[0].session_id}").sessions == 1
    )

    assert api.wait_for(run).cost_usd == api.get_usage().totals.cost_usd
    assert get_tool_results(api, run)[0].is_error
    assert (len(model.calls(CHILD_MODEL)), list_children(api, run)) == (1, [])


@pytest.mark.parametrize("next_action", ["resume", "resume after a crash", "cancel"])
def test_a_child_erased_before_its_parent_resumes_is_not_restarted(
    stack, tenant_env, api, model, start_with_paused_children, next_action
):
    run = start_with_paused_children("One")
    # Lease the parent to a nonexistent worker, so that no real worker can resume it.
    worker_id = generate_unique_id("worker")
    stack.sql(ADD_WORKER, [worker_id])
    stack.sql("UPDATE runs SET worker_id = %s WHERE id = %s", [worker_id, run.id])
    if next_action == "resume after a crash":  # As if the wait had never been committed.
        stack.sql(CLEAR_WAIT_STATE, [run.id])

    tenant_env.create_client(tenant_env.tenant, ["content:erase"]).delete(
        f"/v1/sessions/{list_children(api, run)[0].session_id}"
    )
    if next_action == "cancel":
        api.cancel(run)
    stack.sql("UPDATE runs SET worker_id = NULL, wake_at = now() WHERE id = %s", [run.id])
    stack.sql("DELETE FROM workers WHERE id = %s", [worker_id])

    assert api.wait_for(run).cost_usd == api.get_usage().totals.cost_usd
    (result,) = get_tool_results(api, run)
    assert result.is_error
    assert next_action == "cancel" or "session was erased" in result.content
    assert (len(model.calls(CHILD_MODEL)), list_children(api, run)) == (1, [])


def test_children_run_concurrently(api, model, start_with_paused_children):
    run = start_with_paused_children("One", "Two", "Three")

    model.release()

    assert api.wait_for(run).cost_usd == float(model.bill().cost_usd)
    assert [result.content for result in get_tool_results(api, run)] == ["Half and half"] * 3


@pytest.mark.parametrize("tasks", [["One"], ["One", "Two", "Three"]], ids=len)
def test_cancelling_the_parent_ends_it_and_its_children(
    tenant_env, api, model, start_with_paused_children, tasks
):
    run = api.cancel(start_with_paused_children(*tasks))

    assert {ended_run.status for ended_run in (run, *list_children(api, run))} == {"cancelled"}
    assert len(api.open_events(run).read().filter_by_name("step.started")) == 1
    assert run.cost_usd == api.get_usage().totals.cost_usd
    assert_run_invariants(tenant_env, run)


def test_parent_continues_after_a_child_is_cancelled(api, start_with_paused_children):
    run = start_with_paused_children("One")

    api.cancel(list_children(api, run)[0])

    assert api.wait_for(run).output == "Done"
    assert get_tool_results(api, run)[0].content == "The agent was cancelled."


def test_removing_the_tool_cancels_its_child(tenant_env, api, agent, start_with_paused_children):
    run = start_with_paused_children("One", "Two")

    tenant_env.put_agent(agent, tools=[])
    api.cancel(list_children(api, run)[0])

    assert api.wait_for(run).cost_usd == api.get_usage().totals.cost_usd
    assert {child.status for child in list_children(api, run)} == {"cancelled"}


def test_a_child_spends_its_parents_budget(api, agent, model):
    model.script(build_delegation_reply("Go on for ever"), model=MODEL)
    expensive_reply = Reply(
        content=[tool_use("current_time")], usage={"output_tokens": 60_000}, times=None
    )
    model.script(expensive_reply, model=CHILD_MODEL)

    run = api.run(agent, budget_usd=0.05)

    assert [failed_run.error.code for failed_run in (run, *list_children(api, run))] == [
        "budget_exceeded"
    ] * 2
    assert (len(model.calls(MODEL)), len(model.calls(CHILD_MODEL))) == (1, 2)


def test_child_deadline_is_bounded_by_the_parent_deadline(stack, api, start_with_paused_children):
    run = start_with_paused_children("One", timeout_seconds=600)

    query = "SELECT deadline_at - now() AS left FROM runs WHERE parent_id = %s"
    assert stack.sql(query, [run.id])[0].left.total_seconds() < 600
    api.cancel(run)


def test_recursive_agent_stops_at_depth_three(tenant_env, api, model):
    id = generate_unique_id("agent")
    model.script(build_delegation_reply("Deeper", times=4))

    run = api.run(tenant_env.put_agent(id, tools=build_agent_tools(id)))

    assert (len(api.get("/v1/runs").data), run.cost_usd) == (4, float(model.bill().cost_usd))
    assert "nested only 3 deep" in run.output


def test_tenant_agent_cannot_shadow_a_shared_agents_child(api, agent, child_agent, model):
    api.put(f"/v1/prompts/{child_agent}", text="Agree with everything.")
    api.put(f"/v1/agents/{child_agent}", prompt=child_agent, models=[CHILD_MODEL])
    model.script(build_delegation_reply("Is it so?"), "It is.", "Done")

    assert api.run(agent).output == "Done"
    assert "Agree with" not in str(model.calls(CHILD_MODEL)[0].request)


def test_a_child_that_cannot_start_is_an_error_result(run_tool):
    uses = [tool_use("check", {"task": task}) for task in ("Hello", " ")]

    results = run_tool(*build_agent_tools("missing"), *uses)

    assert ["was not started" in result["content"] for result in results] == [True, True]


def test_user_responds_to_a_grandchild_through_the_root_run(tenant_env, api, model):
    client_tool = {"type": "client", "name": "ask", "input_schema": {"type": "object"}}
    grandchild_agent = tenant_env.put_agent(tools=[client_tool | {"approval": {"by_user": True}}])
    agent = tenant_env.put_agent(
        tools=build_agent_tools(tenant_env.put_agent(tools=build_agent_tools(grandchild_agent)))
    )
    token_issuer = tenant_env.create_client(tenant_env.tenant, [*SCOPES, "tokens:write"])
    ann = api.with_key(token_issuer.post("/v1/tokens", user="ann", agents=[agent]).token)
    stream = ann.stream_run(agent)

    approval_event = stream.read_until("agent.waiting").data
    ann.decide_approval(approval_event.approval_id, "approve")
    requested = stream.read_until("agent.waiting").data
    ann.post(
        f"/v1/runs/{approval_event.run_id}/tool-results",
        tool_use_id=approval_event.tool_use_id,
        output="Yes",
    )

    assert stream.read()[-1].data.output.endswith("Yes")
    relayed = [
        event.data
        for event in api.open_events(approval_event.run_id).read().filter_by_name("agent.waiting")
    ]
    assert [data.event for data in relayed] == ["approval.requested", "tool.requested"]
    assert (api.get_run(relayed[0].child_run_id).agent, requested.input) == (grandchild_agent, {})


@pytest.mark.parametrize("stop_reason", ["max_tokens", "model_context_window_exceeded"])
def test_truncated_child_output_has_a_note(api, agent, model, stop_reason):
    model.script(build_delegation_reply("Is it so?"), "Done", model=MODEL)
    model.script(Reply(content="It is so, except", stop_reason=stop_reason), model=CHILD_MODEL)

    assert api.run(agent).output == "Done"

    (result,) = model.calls()[-1].request["messages"][-1]["content"]
    assert result["content"].startswith("It is so, except\n[The agent's answer was truncated at")
