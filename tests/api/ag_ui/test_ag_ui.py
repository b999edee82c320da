"""The AG-UI endpoint through `@ag-ui/client`, which validates event schemas and event order."""

import json
import time

import pytest

from app.simulator.client import Fault, Reply, Settings, tool_use
from tests.api.ag_ui.support import CLIENT_TOOL, summarize_messages
from tests.auth.end_users.support import create_backend_client, create_user_client, parse_status
from tests.harness import generate_unique_id
from tests.media.samples import build_png, encode_base64


def filter_events(result, type):
    return [event for event in result.events if event.type == type]


def test_streams_text_and_tool_calls_over_two_turns(tenant_env, api, model, tools, frontend):
    agent = tenant_env.put_agent(
        tools=[tools.add("lookup", "Shipped").tool()], system="Help. " * 800
    )
    model.script(Reply(content=["Looking.", tool_use("lookup", {"id": 7})]), "It shipped.", "Bye.")
    chat = frontend(api, agent)

    first = chat.send_message("Order 7?", context=[{"description": "page", "value": "Orders"}])
    second = chat.send_message(
        [
            {
                "type": "image",
                "source": {
                    "type": "data",
                    "mimeType": "image/png",
                    "value": encode_base64(build_png()),
                },
            }
        ]
    )

    assert summarize_messages(first) == [
        ("user", "Order 7?"),
        ("assistant", "Looking.", ("lookup", {"id": 7})),
        ("tool", "Shipped"),
        ("assistant", "It shipped."),
    ]
    assert summarize_messages(second)[-1] == ("assistant", "Bye.")
    stored = api.get(f"/v1/sessions/{first.threadId}/messages").data
    inputs = [[b.get("text", b.type) for b in m.content] for m in stored if m.kind == "input"]
    assert inputs == [['<variables>{"page":"Orders"}</variables>', "Order 7?"], ["image"]]
    (event_usage,), run_usage = first.events[-1].usage, api.get("/v1/runs").data[1].usage
    assert event_usage.cachedInputTokens == run_usage.cache_read_tokens > 0
    assert (
        event_usage.inputTokens
        == run_usage.input_tokens + run_usage.cache_read_tokens + run_usage.cache_write_tokens
    )


def test_stall_emits_activity_and_discarded_attempt_is_removed(api, agent, model, frontend):
    failing_reply = Reply(
        content="Wrong " * 9, fault=Fault.overloaded(), fault_after=3, deltas_per_second=20
    )
    model.script(Fault.rate_limit("output_tokens", 0.3), failing_reply, "Right.")

    result = frontend(api, agent).send_message()

    stalls = [event.content for event in filter_events(result, "ACTIVITY_SNAPSHOT")]
    assert (stalls[0].reason, stalls[0].bucket) == ("rate_limit", "output_tokens")
    assert stalls[-1].event == "run.resumed"
    assert filter_events(result, "TEXT_MESSAGE_CONTENT")[0].delta.startswith("Wrong")
    assert summarize_messages(result) == [("user", "Hello"), ("assistant", "Right.")]


@pytest.mark.parametrize(
    ("entry", "call_count"),
    [({"status": "resolved", "payload": {"decision": "approve"}}, 2), ({"status": "cancelled"}, 0)],
)
def test_approvals_are_interrupts(tenant_env, api, model, tools, frontend, entry, call_count):
    refund, lookup = tools.add("refund", "Refunded"), tools.add("lookup", "Found")
    agent = tenant_env.put_agent(tools=[refund.tool(approval=True), lookup.tool()])
    uses = [tool_use("refund", {"n": 1}), tool_use("lookup"), tool_use("refund", {"n": 2})]
    model.script(Reply(content=["First.", *uses]), "Done.")
    chat = frontend(api, agent)

    paused = chat.send_message()
    assert ([interrupt.metadata.input.n for interrupt in paused.interrupts], refund.calls) == (
        [1, 2],
        [],
    )
    result = chat.resume(paused, **entry)

    assert (len(refund.calls), len(lookup.calls), result.interrupts) == (call_count, 1, [])
    assert [message[0] for message in summarize_messages(result)] == [
        "user",
        "assistant",
        *["tool"] * 3,
        "assistant",
    ]
    assert (summarize_messages(result)[1][1], summarize_messages(result)[-1][1]) == (
        "First.",
        "Done.",
    )


def test_user_runs_client_tool_and_other_tool_input_is_redacted(tenant_env, model, tools, frontend):
    agent = tenant_env.put_agent(tools=[CLIENT_TOOL, tools.add("lookup", "Secret result").tool()])
    uses = [tool_use("lookup", {"q": "Secret input"}), tool_use("pick", {"of": "colours"}, id="p")]
    model.script(Reply(content=uses), "Red it is.")
    chat = frontend(create_user_client(create_backend_client(tenant_env), "ada", agent), agent)

    paused = chat.send_message()
    result = chat.run(add=[{"id": "r", "role": "tool", "toolCallId": "p", "content": "Red"}])

    assert paused.events[-1].outcome.pendingToolCallIds == ["p"]
    assert summarize_messages(result)[1] == (
        "assistant",
        "",
        ("lookup", {}),
        ("pick", {"of": "colours"}),
    )
    assert sorted(summarize_messages(result)[2:]) == [
        ("assistant", "Red it is."),
        ("tool", ""),
        ("tool", "Red"),
    ]
    assert "Secret" not in json.dumps([paused, result])


def test_several_client_tools_end_the_stream_immediately(tenant_env, api, model, frontend):
    agent = tenant_env.put_agent(tools=[CLIENT_TOOL])
    model.script(Reply(content=[tool_use("pick") for _ in range(3)], times=8))
    chat = frontend(api, agent)

    started = time.monotonic()
    for _ in range(8):  # The tools' commits race, so repeat to cover several orders.
        assert len(chat.send_message().events[-1].outcome.pendingToolCallIds) == 3

    assert time.monotonic() - started < 8  # Waiting for a single ping would take 10 s.


def test_context_entries_with_same_description_are_all_sent(api, agent, model, frontend):
    model.configure(Settings(record_requests=True))
    cart = [{"description": "item", "value": value} for value in ("apple", "pear")]

    frontend(api, agent).send_message(context=[*cart, {"description": "page", "value": "Cart"}])

    sent = model.calls()[0].request["messages"][0]["content"]
    assert any('{"item":["apple","pear"],"page":"Cart"}' in block["text"] for block in sent)


def test_aborted_stream_resumes_without_a_second_run(api, agent, model, frontend):
    reply_text = "One two three four five six seven eight nine ten. " * 3
    model.script(Reply(content=reply_text, deltas_per_second=15))
    chat = frontend(api, agent)

    aborted = chat.send_message(abortAt="TEXT_MESSAGE_CONTENT")
    resumed = chat.run()

    assert 0 < len(summarize_messages(aborted)[1][1]) < len(reply_text)
    assert summarize_messages(resumed) == [("user", "Hello"), ("assistant", reply_text)]
    assert len(model.calls()) == 1


def test_a_failed_run_is_a_run_error_and_can_be_retried(api, agent, model, frontend):
    model.script(Reply(content="", stop_reason="refusal"))

    model.script("Second try.")
    chat = frontend(api, agent)

    last = chat.send_message().events[-1]
    retried = chat.run(context=[{"description": "page", "value": "Another"}])

    assert (last.type, last.code) == ("RUN_ERROR", "refused")
    assert summarize_messages(retried) == [("user", "Hello"), ("assistant", "Second try.")]


def test_invalid_requests_are_rejected_before_streaming(api, agent):
    def post_turn(*messages, **fields):
        body = {"threadId": generate_unique_id("t"), "runId": "r", "messages": messages, **fields}
        return parse_status(api.request("POST", f"/v1/ag-ui/{agent}", json=body))

    hello = {"id": "m", "role": "user", "content": "Hello"}
    audio = {"type": "audio", "source": {"type": "data", "mimeType": "audio/wav", "value": "AA=="}}
    assert post_turn() == (404, "session_not_found")
    for status in (
        post_turn(hello | {"content": " "}),
        post_turn(hello | {"content": [audio]}),
        post_turn(hello | {"role": "nobody"}),
        post_turn(hello, forwardedProps={"warmloop": {"typo": 1}}),
    ):
        assert status == (422, "invalid_request")
