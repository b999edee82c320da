"""A session is a conversation with an append-only transcript."""

import json

import pytest

from app.simulator.client import Reply, redacted_thinking, thinking, tool_use
from tests.harness import ApiError


def get_messages(api, session):
    return api.get(f"/v1/sessions/{session}/messages").data


def test_later_turn_includes_the_earlier_turns(api, agent, model):
    model.script("Hello Ann", "You are Ann")

    first = api.run(agent, "I am Ann", session_id="chat:1", user="ann")
    second = api.run(agent, "Who am I?", session_id="chat:1")

    conversation = [
        ("user", "I am Ann"),
        ("assistant", "Hello Ann"),
        ("user", "Who am I?"),
        ("assistant", "You are Ann"),
    ]
    sent, stored = model.calls()[1].request["messages"], get_messages(api, "chat:1")
    assert [(m["role"], m["content"][-1]["text"]) for m in sent] == conversation[:3]
    assert [(m.role, m.content[0].text) for m in stored] == conversation
    assert [m.run_id for m in stored] == [first.id, first.id, second.id, second.id]
    session = api.get("/v1/sessions/chat:1")
    assert (session.user, session.run_count, session.unfinished_runs) == ("ann", 2, 0)
    assert api.get("/v1/sessions", user="ann").data == [session]
    assert api.get("/v1/sessions", user="bob").data == []


def test_another_agent_user_or_version_is_a_conflict(tenant_env, api, agent):
    api.run(agent, session_id="chat", user="ann")
    tenant_env.put_agent(agent, system="A second version.")

    for change in ({"agent": tenant_env.put_agent()}, {"user": "bob"}, {"agent_version": 2}):
        (field_name,) = change
        with pytest.raises(ApiError) as exc_info:
            api.start_run(**{"agent": agent, "session_id": "chat", "user": "ann"} | change)
        assert (exc_info.value.status, exc_info.value.code) == (409, "session_mismatch")
        assert f"`{field_name}`" in exc_info.value.message

    assert api.get("/v1/sessions/chat").run_count == 1


def test_only_a_changed_context_is_appended(api, agent):
    for context in ("One file", "One file", None, "Two files"):
        api.run(agent, session_id="chat", context=context)

    assert [m.kind for m in get_messages(api, "chat") if m.kind != "reply"] == [
        *("context", "input", "input", "input"),
        *("context", "input"),
    ]


def test_stored_replies_round_trip_unchanged(tenant_env, api, model, tools):
    agent = tenant_env.put_agent(tools=[tools.add("lookup").tool()], prompt_cache_level=0)
    input = {"zebra": {"z": 1.0, "a": 1e-7}, "id": 2**63 - 1, "city": "Zürich \u2028 🚲"}
    blocks = [thinking("First"), redacted_thinking(), "Looking", thinking(""), tool_use("lookup")]
    blocks[-1]["input"] = input
    model.script(Reply(content=blocks), "Found", "Again")

    runs = [api.run(agent, session_id="chat") for _ in range(2)]

    _, from_memory, from_database = (call.request["messages"] for call in model.calls())
    assert [run.output for run in runs] == ["Found", "Again"]
    assert json.dumps(from_database[:3]) == json.dumps(from_memory)
    reply = from_database[1]["content"]
    assert json.dumps(reply[-1]["input"]) == json.dumps(input)
    kinds = ["thinking", "redacted_thinking", "text", "thinking", "tool_use"]
    assert [block["type"] for block in reply] == kinds


def test_ten_streamed_turns_survive_an_endpoints_quirks(api, agent, model):
    quirks = ["overlapping_blocks", "no_cache_fields", "repeated_usage", "unknown_events"]
    text_block = {"type": "text", "text": "Yes", "parsed_output": {"only": "the SDK's"}}
    model.script(Reply(content=[thinking("Hm"), text_block], quirks=quirks, times=None))

    texts = [api.stream_run(agent, session_id="chat").read().text for _ in range(10)]

    assert texts == ["Yes"] * 10
    assert [call.status for call in model.calls()] == [200] * 10
