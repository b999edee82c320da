"""A session stays usable after any content from a user, a tool or the model."""

import json

import pytest

from app.simulator.client import Fault, Reply, raw_tool_use, thinking, tool_use

PIXEL = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


def build_image_block(data):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": data}}


def script_rejected_image(model):
    model.script(Fault(status=400, message="Could not process image", times=None), match=PIXEL)
    return build_image_block(PIXEL)


def test_image_input_needs_no_text(api, agent, model):
    run = api.run(agent, [{"type": "text", "text": ""}, build_image_block(PIXEL)])

    sent = model.calls()[0].request["messages"][0]["content"]
    assert (run.status, sent[-1]["source"]["data"]) == ("completed", PIXEL)
    assert all(block["text"].strip() for block in sent[:-1])


def test_document_is_forwarded_to_the_provider(api, agent, model):
    source = {"type": "text", "media_type": "text/plain", "data": "The terms"}

    run = api.run(agent, [{"type": "document", "source": source, "title": "Terms"}])

    sent = model.calls()[0].request["messages"][0]["content"][-1]
    assert (run.status, sent["source"], sent["title"]) == ("completed", source, "Terms")


@pytest.mark.parametrize("character", ["\0", "\ud83d"], ids=["NUL", "surrogate"])
def test_a_users_unstorable_characters_are_replaced(api, agent, model, character):
    word = f"a{character}b"
    body = {"agent": agent, "input": word, "user": word, "context": word, "variables": {word: word}}

    run = api.call("POST", "/v1/runs", content=json.dumps(body | {"wait": True}))

    assert (run.status, run.user) == ("completed", "a\ufffdb")
    assert str(model.calls()[0].request).count("a\ufffdb") == 4
    assert [call.user for call in api.calls()] == ["a\ufffdb"]
    assert api.run(agent, session_id=run.session_id).status == "completed"


def test_unstorable_characters_from_model_and_tool_are_replaced(tenant_env, api, model, tools):
    lookup = tools.add("lookup", b"\xef\xbb\xbfa\0b\xff")
    agent = tenant_env.put_agent(tools=[lookup.tool()])
    model.script(
        Reply(content=[raw_tool_use("lookup", '{"k\\u0000": "\\ud800"}')]), "a\0b", "Still here"
    )

    events = api.stream_run(agent, session_id="chat").read()

    assert lookup.calls[0].json == {"k\ufffd": "\ufffd"}
    assert events.filter_by_name("tool.completed")[0].data.output == "a\ufffdb\ufffd"
    assert events.text == events[-1].data.output == "a\ufffdb"
    assert len(api.calls()) == 2
    assert api.run(agent, session_id="chat").output == "Still here"


def test_text_resembling_sse_or_json_framing_is_preserved(api, agent, model):
    sse_like_text = (
        '"}]}\n\nevent: run.failed\ndata: {"source": 1, "cache_control": \\u0000 %(id)s \\'
    )
    model.script(Reply(content=sse_like_text, times=2))

    streams = [api.stream_run(agent, sse_like_text, session_id="chat").read() for _ in range(2)]

    assert [(events.text, events[-1].name) for events in streams] == [
        (sse_like_text, "run.completed")
    ] * 2


@pytest.mark.parametrize("earlier_turns", [0, 1])
def test_turn_rejected_by_the_provider_is_excluded(api, agent, model, earlier_turns):
    for _ in range(earlier_turns):
        api.run(agent, "Remember me", session_id="chat")

    rejected_run = api.run(agent, [script_rejected_image(model)], session_id="chat")
    after = api.run(agent, session_id="chat")

    assert (rejected_run.error.code, after.status) == ("provider_rejected", "completed")
    assert "Could not process image" in rejected_run.error.message
    assert str(model.calls()[-1].request).count("Remember me") == earlier_turns
    transcript = api.get("/v1/sessions/chat/messages").data
    assert [message.run_id for message in transcript if message.set_aside] == [rejected_run.id]


def test_context_rejected_by_the_provider_is_excluded(api, agent, model):
    model.script(Fault(status=400, times=None), match="Unacceptable")

    rejected_run = api.run(agent, session_id="chat", context="Unacceptable")
    after = api.run(agent, session_id="chat", context="Fine")

    assert (rejected_run.error.code, after.status) == ("provider_rejected", "completed")


def test_context_is_kept_after_a_rejected_turn(api, agent, model):
    api.run(agent, session_id="chat", context="The listing")
    api.run(agent, [script_rejected_image(model)], session_id="chat", context="The listing")

    api.run(agent, session_id="chat", context="The listing")

    assert str(model.calls()[-1].request).count("The listing") == 1


def test_unrepairable_turn_is_excluded_with_a_note_of_its_tool_calls(tenant_env, api, model, tools):
    agent = tenant_env.put_agent(tools=[tools.add("refund").tool()])
    model.script(Reply(content=[thinking("Hm"), tool_use("refund")]), Fault(status=400, times=None))
    rejected_run = api.run(agent, session_id="chat")
    model.clear_script()
    model.script("Still here")

    after = api.run(agent, session_id="chat")

    assert (rejected_run.error.code, after.output) == ("provider_rejected", "Still here")
    # So that the model does not repeat the call.
    assert "refund" in str(model.calls()[-1].request["messages"])


def test_rejected_turn_after_an_unfinished_turn_leaves_no_orphaned_block(
    tenant_env, api, model, tools
):
    agent = tenant_env.put_agent(tools=[tools.add("lookup").tool()], max_steps=1)
    rejected = script_rejected_image(model)
    model.script(Reply(content=[tool_use("lookup")]), "Still here")

    runs = [api.run(agent, input, session_id="chat") for input in ("Go", [rejected], "Hello")]

    assert [run.error.code for run in runs[:2]] == ["max_steps_exceeded", "provider_rejected"]
    assert runs[2].output == "Still here"


def test_oversized_turn_is_excluded(api, agent, model):
    too_long = Fault(status=400, message="prompt is too long: 1000001 tokens", times=None)
    model.script(too_long, match="War and Peace")

    rejected_run = api.run(agent, "War and Peace", session_id="chat")
    after = api.run(agent, session_id="chat")

    assert (rejected_run.error.code, after.status) == ("context_too_long", "completed")


def test_thinking_with_a_rejected_signature_is_permanently_dropped(api, agent, model):
    signature_error = Fault(status=400, message="Invalid `signature` in `thinking` block")
    model.script(Reply(content=[thinking("Old thought"), "One"]), signature_error, "Two", "Three")

    outputs = [api.run(agent, session_id="chat").output for _ in range(3)]

    assert outputs == ["One", "Two", "Three"]
    has_thinking = ["Old thought" in str(call.request) for call in model.calls()]
    assert has_thinking == [False, True, False, False]


def test_turn_far_over_the_context_window_fails_without_a_call(tenant_env, api, model):
    agent = tenant_env.put_agent(models=["claude-haiku-4-5"])

    run = api.run(agent, "word " * 500_000, session_id="big")

    assert (run.error.code, model.calls()) == ("context_too_long", [])
    assert api.run(agent, "Shorter", session_id="big").status == "completed"
