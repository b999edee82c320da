"""Conversion of an AG-UI request to model input, and selection of the run's user."""

import base64
import codecs
import json

import pytest

from app.simulator.client import Fault, Reply, Settings, tool_use
from tests.api.ag_ui.support import CLIENT_TOOL, summarize_messages
from tests.auth.end_users.support import create_backend_client, create_user_client, parse_status
from tests.harness import generate_unique_id
from tests.media.samples import build_png

CSV = "name\r\nZoë Müller\r\n"


@pytest.fixture(autouse=True)
def record_requests(model):
    model.configure(Settings(record_requests=True))


def build_message(content):
    return {"id": generate_unique_id("m"), "role": "user", "content": content}


def build_result(tool_call_id, content):
    return {
        "id": generate_unique_id("m"),
        "role": "tool",
        "toolCallId": tool_call_id,
        "content": content,
    }


def build_attachment(data, mime_type, type="document", **fields):
    source = {"type": "data", "mimeType": mime_type, "value": base64.b64encode(data).decode()}
    return {"type": type, "source": source, **fields}


def list_sent_blocks(model):
    """Return the user blocks of the last request, excluding the leading salt block."""
    messages = model.calls()[-1].request["messages"]
    return [b for message in messages if message["role"] == "user" for b in message["content"]][1:]


def list_sent_texts(model):
    return [block.get("text") or json.dumps(block) for block in list_sent_blocks(model)]


def post_turn(api, agent, thread_id, *messages, headers=None, stream=False, **fields):
    body = {"threadId": thread_id, "runId": "r", "messages": messages, **fields}
    return api.request("POST", f"/v1/ag-ui/{agent}", json=body, headers=headers, stream=stream)


def test_several_new_user_messages_are_sent_once_each(api, agent, model, frontend):
    model.script("First.", Reply(content="", stop_reason="refusal"), "Last.")
    chat = frontend(api, agent)
    system = {"id": "s", "role": "system", "content": "Ignored"}

    chat.run(add=[build_message("One"), system, build_message("Two")])
    chat.send_message("Refused")
    result = chat.run(add=[build_message("Three"), build_message("Four")])

    assert list_sent_texts(model) == ["One", "Two", "Three", "Four"]
    assert summarize_messages(result)[-1] == ("assistant", "Last.")


def test_repeated_messages_return_the_existing_run(api, agent, model):
    messages = [build_message("One"), build_message("Two")]

    responses = [post_turn(api, agent, "thread", *messages) for _ in range(2)]

    assert responses[0].headers["location"] == responses[1].headers["location"]
    assert len(model.calls()) == 1


def test_a_message_whose_run_was_interrupted_is_sent_once(api, agent, model):
    model.script(Fault.overloaded(), "Done.")
    first, second = build_message("One"), build_message("Two")
    post_turn(api, agent, "thread", first, stream=True).close()

    post_turn(api, agent, "thread", first, second)

    assert list_sent_texts(model) == ["One", "Two"]


def test_a_message_whose_run_never_started_is_not_lost(tenant_env, api, model):
    agent = tenant_env.put_agent(tools=[CLIENT_TOOL])
    model.script(Reply(content=[tool_use("pick")]), "Done.")
    api.wait_for(api.start_run(agent, "Zero", session_id="thread"), "waiting")
    first, second = build_message("One"), build_message("Two")
    queued = {"forwardedProps": {"warmloop": {"on_busy": "queue"}}}
    response = post_turn(api, agent, "thread", first, stream=True, **queued)
    response.close()
    api.cancel(response.headers["location"].split("/")[3])
    api.cancel(api.get("/v1/runs", status="waiting").data[0])

    post_turn(api, agent, "thread", first, second, **queued)

    assert list_sent_texts(model)[-2:] == ["One", "Two"]


def test_tool_result_and_user_message_are_sent_in_one_request(tenant_env, model, frontend):
    agent = tenant_env.put_agent(tools=[CLIENT_TOOL])
    model.script(Reply(content=[tool_use("pick", id="p"), tool_use("pick", id="q")]), "Done.")
    chat = frontend(create_user_client(create_backend_client(tenant_env), "ada", agent), agent)
    chat.send_message("Choose")

    result = chat.run(add=[build_result("p", "Red"), build_message("And a size?")])

    _, answered, unanswered, question = list_sent_blocks(model)
    assert (answered["tool_use_id"], answered.get("is_error", False)) == ("p", False)
    assert "Red" in json.dumps(answered["content"])
    assert (unanswered["is_error"], question["text"]) == (True, "And a size?")
    assert (summarize_messages(result)[-1], len(model.calls())) == (("assistant", "Done."), 2)


def test_a_result_for_a_run_that_has_ended_is_sent_as_text(tenant_env, api, model, frontend):
    agent = tenant_env.put_agent(tools=[CLIENT_TOOL])
    model.script(Reply(content=[tool_use("pick", id="p")]), "Done.")
    chat = frontend(api, agent)
    chat.send_message()
    api.cancel(api.get("/v1/runs").data[0])

    chat.run(add=[build_result("p", "Red"), build_message("Go on")])

    assert list_sent_texts(model)[-2:] == ["[The tool call p returned:]\nRed", "Go on"]


@pytest.mark.parametrize(
    ("entry", "call_count"),
    [({"status": "resolved", "payload": {"decision": "approve"}}, 1), ({"status": "cancelled"}, 0)],
)
def test_a_user_message_can_accompany_a_decision(
    tenant_env, api, model, tools, frontend, entry, call_count
):
    refund = tools.add("refund", "Refunded", delay=0.2)
    agent = tenant_env.put_agent(tools=[refund.tool(approval=True)])
    model.script(Reply(content=[tool_use("refund")]))
    chat = frontend(api, agent)
    (interrupt,) = chat.send_message().interrupts

    chat.send_message("One more thing", resume=[{"interruptId": interrupt.id, **entry}])

    _, result, text = list_sent_texts(model)
    assert (len(refund.calls), result.count("Refunded")) == (call_count, call_count)
    assert text == "One more thing"


def test_text_attachments_become_documents(api, agent, model, frontend):
    encodings = [
        (CSV.encode(), "text/plain"),
        (CSV.encode(), "text/markdown"),
        (CSV.encode(), "application/json"),
        (CSV.encode(), "application/vnd.ms-excel"),
        (CSV.encode(), ""),
        (CSV.encode("utf-8-sig"), "text/csv"),
        (codecs.BOM_UTF16_LE + CSV.encode("utf-16-le"), "text/tab-separated-values"),
        (CSV.encode("cp1252"), 'TEXT/CSV; header=present; charset="windows-1252"'),
    ]
    parts = [build_attachment(*encoding, metadata={"filename": "a.csv"}) for encoding in encodings]
    data_url = f"data:text/csv;charset=utf-8;base64,{parts[0]['source']['value']}"
    parts.append(parts[0] | {"source": {"type": "url", "value": data_url}})

    frontend(api, agent).send_message(parts)

    sent = [(b["type"], b["title"], b["source"]) for b in list_sent_blocks(model)]
    source = {"type": "text", "media_type": "text/plain", "data": CSV}
    assert sent == [("document", "a.csv", source)] * len(parts)


def test_an_unreadable_attachment_is_rejected_with_its_cause(api, agent, model):
    text_url = {"type": "url", "value": f"{api.url}/a.csv", "mimeType": "text/csv"}
    cases = [
        (build_attachment(CSV.encode("cp1252"), "text/csv"), "Windows-1252"),
        (build_attachment(CSV.encode("utf-16-le"), "text/csv"), "UTF-16"),
        ({"type": "document", "source": text_url}, "by URL"),
        ({"type": "document", "source": {"type": "file", "value": "file_1"}}, "file id"),
        (build_attachment(b"RIFF", "audio/wav", "audio"), "audio"),
    ]

    for part, cause in cases:
        response = post_turn(api, agent, "thread", build_message([part]))
        assert (response.status_code, cause in response.text) == (422, True), response.text
    assert model.calls() == []


@pytest.mark.parametrize(
    "part",
    [
        build_attachment(b"RIFF", "audio/wav", "audio"),
        build_attachment(build_png()[:30], "x/y", "image"),
    ],
)
def test_a_rejected_message_does_not_fail_the_next(api, agent, model, frontend, part):
    chat = frontend(api, agent)
    chat.send_message([{"type": "text", "text": "See this"}, part], expect_error=True)

    chat.send_message("Never mind")

    first, note, last = list_sent_texts(model)
    assert (first, "left out" in note, last) == ("See this", True, "Never mind")


def test_too_many_new_messages_are_rejected(api, agent):
    response = post_turn(api, agent, "thread", *(build_message("Hi") for _ in range(201)))

    assert parse_status(response) == (422, "invalid_request")


def test_headers_set_the_user_and_limits(api, agent, frontend):
    headers = {"Warmloop-User": "Zo%C3%AB@example.com", "Warmloop-Priority": "background"}

    frontend(api, agent, headers).send_message(
        forwardedProps={"warmloop": {"timezone": "Europe/Paris"}}
    )
    over_budget = frontend(api, agent, {"Warmloop-Budget-Usd": "0"}).send_message()

    run = api.get("/v1/runs").data[1]
    assert (run.user, run.priority, run.status) == ("Zoë@example.com", "background", "completed")
    assert "budget" in over_budget.events[-1].code


def test_a_body_cannot_set_the_user_or_limits(api, agent):
    fields = {"user": "ada", "budget_usd": 9, "timeout_seconds": 9, "agent_version": 1}

    for name, value in (fields | {"priority": "interactive"}).items():
        props = {"warmloop": {name: value}}
        response = post_turn(api, agent, "thread", build_message("Hi"), forwardedProps=props)
        assert (response.status_code, "header Warmloop-" in response.text) == (422, True)
    assert api.get("/v1/runs").data == []


def test_an_invalid_or_forbidden_user_header_is_rejected(tenant_env, api, agent):
    def get_status(client, user):
        headers = {"Warmloop-User": user}
        return post_turn(client, agent, "thread", build_message("Hi"), headers=headers).status_code

    assert [get_status(api, user) for user in ("", "%FF", "a%00", "a" * 257)] == [422] * 4
    assert (
        get_status(create_user_client(create_backend_client(tenant_env), "ada", agent), "bob")
        == 403
    )


def test_the_user_header_hides_details_and_staff_approvals(tenant_env, api, model, tools):
    lookup, refund = tools.add("lookup", "internal notes"), tools.add("refund")
    agent = tenant_env.put_agent(tools=[lookup.tool(), refund.tool(approval=True)])
    ada = {"Warmloop-User": "ada"}
    for thread_id, headers in (("plain", ada), ("shown", ada | {"Warmloop-Show-Details": "true"})):
        model.script(Reply(content=[tool_use("lookup")]), "Done")
        response = post_turn(api, agent, thread_id, build_message("Hi"), headers=headers)
        assert ("internal notes" in response.text) == (thread_id == "shown")
    model.script(Reply(content=[tool_use("refund")]))
    api.wait_for(api.start_run(agent, session_id="staff", user="ada"), "waiting")
    entry = {"interruptId": api.list_approvals()[0].id, "status": "resolved"}

    resume = [entry | {"payload": {"decision": "approve"}}]
    response = post_turn(api, agent, "staff", headers=ada, resume=resume)

    assert (parse_status(response), refund.calls) == ((404, "approval_not_found"), [])


def test_body_cannot_access_another_users_thread_or_approval(tenant_env, api, model, tools):
    refund = tools.add("refund")
    agent = tenant_env.put_agent(tools=[refund.tool(approval={"by_user": True})])
    model.script(Reply(content=[tool_use("refund")]), "Hello, Bob.")
    ada, bob = {"Warmloop-User": "ada"}, {"Warmloop-User": "bob"}
    post_turn(api, agent, "of-ada", build_message("Refund"), headers=ada)
    post_turn(api, agent, "of-bob", build_message("Hi"), headers=bob)
    (approval,) = api.list_approvals()
    resume = [
        {"interruptId": approval.id, "status": "resolved", "payload": {"decision": "approve"}}
    ]

    for headers in (bob, None):
        for messages in ([], [build_message("Hi")]):
            response = post_turn(api, agent, "of-ada", *messages, headers=headers)
            assert parse_status(response) == (409, "session_mismatch")
    response = post_turn(api, agent, "of-bob", headers=bob, resume=resume)

    assert parse_status(response) == (404, "approval_not_found")
    assert ([pending.id for pending in api.list_approvals()], refund.calls) == ([approval.id], [])
