"""For every stop reason, the run reaches a terminal status and its session stays usable."""

import pytest

from app.simulator.client import Reply, raw_tool_use, text, thinking, tool_use


@pytest.fixture
def lookup(tools):
    return tools.add("lookup")


@pytest.fixture
def agent(tenant_env, lookup):
    return tenant_env.put_agent(tools=[lookup.tool()], max_steps=3)


@pytest.fixture
def can_continue_session(api, agent, model):
    def check(run):
        model.clear_script()
        model.script("Still here")
        return api.run(agent, "And now?", session_id=run.session_id).output == "Still here"

    return check


@pytest.mark.parametrize(
    "reason", ["end_turn", "stop_sequence", "max_tokens", "model_context_window_exceeded", "novel"]
)
def test_text_becomes_the_output_and_stop_reason_is_reported(api, agent, model, reason):
    model.script(Reply(content="As far as it got", stop_reason=reason))

    run = api.run(agent)

    assert (run.status, run.output, run.stop_reason) == ("completed", "As far as it got", reason)


@pytest.mark.parametrize(
    "content",
    [[], [text("")], [text(" ", "\n")], [thinking("Hm")]],
    ids=["no blocks", "empty", "blank", "only thinking"],
)
def test_reply_without_text_completes(api, agent, model, can_continue_session, content):
    model.script(Reply(content=content, stop_reason="end_turn"))

    run = api.run(agent)

    assert (run.status, run.output.strip()) == ("completed", "")
    assert can_continue_session(run)


def test_a_paused_turn_is_sent_back_unchanged(api, agent, model):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search"}
    search["input"] = {"query": "news"}
    model.script(Reply(content=[search], stop_reason="pause_turn"), "Found it")

    run = api.run(agent)

    assert run.output == "Found it"
    assert model.calls()[1].request["messages"][-1] == {"role": "assistant", "content": [search]}


@pytest.mark.parametrize(
    ("reason", "arguments"),
    [
        ("max_tokens", '{"id": "12'),
        ("max_tokens", '{"id": 12}'),
        ("schema_enforcement_failed", "{}"),
        ("server_timeout", "{}"),
    ],
)
def test_truncated_tool_call_is_not_executed(api, agent, model, lookup, reason, arguments):
    truncated = Reply(content=["Let me", raw_tool_use("lookup", arguments)], stop_reason=reason)
    model.script(truncated, "Shorter")

    events = api.stream_run(agent).read()

    first, second = (call.request for call in model.calls())
    assert (events[-1].name, events.text, lookup.calls) == ("run.completed", "Shorter", [])
    assert second["max_tokens"] > first["max_tokens"]
    assert "cut off" in second["messages"][-1]["content"][-1]["text"]


def test_retries_of_a_truncated_tool_call_are_bounded(
    api, agent, model, lookup, can_continue_session
):
    model.script(Reply(content=[raw_tool_use("lookup", "{")], stop_reason="max_tokens", times=None))

    run = api.run(agent)

    assert (run.error.code, len(model.calls()), lookup.calls) == ("output_truncated", 3, [])
    assert can_continue_session(run)


def test_refusal_discards_the_reply(api, agent, model, lookup, can_continue_session):
    content = ["First, take", tool_use("lookup")]
    model.script(Reply(content=content, stop_reason="refusal", stop_details={"category": "cyber"}))

    events = api.stream_run(agent, "Something forbidden").read()

    run = api.get_run(events[0].data.run_id)
    assert (run.error.code, run.output, events.text, lookup.calls) == ("refused", None, "", [])
    assert "cyber" in run.error.message
    assert can_continue_session(run)
    assert "forbidden" not in str(model.calls()[-1].request)


def test_exceeded_context_window_fails_the_run(api, agent, model, can_continue_session):
    model.script(Reply(content=[], stop_reason="model_context_window_exceeded"))

    run = api.run(agent)

    assert run.error.code == "context_too_long"
    assert can_continue_session(run)


def test_a_loop_ends_at_max_steps(api, agent, model, lookup, can_continue_session):
    model.script(Reply(content=[tool_use("lookup")], times=None))

    run = api.run(agent)

    assert (run.error.code, len(model.calls()), len(lookup.calls)) == ("max_steps_exceeded", 3, 2)
    assert can_continue_session(run)


def test_final_reply_on_the_last_allowed_step_completes(api, agent, model):
    model.script(Reply(content=[tool_use("lookup")], times=2), "Just in time")

    assert api.run(agent).output == "Just in time"


def test_text_before_a_tool_call_is_the_output_if_the_last_reply_is_empty(api, agent, model):
    model.script("An earlier turn's answer")
    api.run(agent, session_id="chat")
    first_reply, final_reply = (
        Reply(content=[content, tool_use("lookup")]) for content in ("Hm", "It is saved")
    )
    model.script(first_reply, final_reply, Reply(content=[]), Reply(content=[]))

    outputs = [api.run(agent, session_id="chat").output for _ in range(2)]

    assert outputs == ["It is saved", ""]
