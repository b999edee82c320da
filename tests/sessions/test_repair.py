"""History that the provider rejects is repaired within the run."""

import json

import pytest

from app.simulator.client import Fault, Reply, Settings, filler, thinking, tool_use
from tests.harness import MODEL
from tests.harness.replies import build_paused_reply

URL = "https://images.example.com/receipt.png?expires=1"
SUMMARY_REQUEST = "is about to be shortened"


@pytest.fixture(autouse=True)
def record_requests(model):
    model.configure(Settings(record_requests=True))


def build_url_image(url=URL):
    return {"type": "image", "source": {"type": "url", "url": url}}


def build_text(text):
    return {"type": "text", "text": text}


def list_repairs(events):
    return [event.data.action for event in events.filter_by_name("history.repaired")]


def get_last_messages(model):
    return json.dumps(model.calls()[-1].request["messages"])


def reject_requests_with(model, text, message="Invalid request", **fields):
    model.script(Fault(status=400, message=message, times=None, **fields), match=text)


def run_turn(api, agent, input="Hello", **fields):
    return api.stream_run(agent, input, session_id="chat", **fields).read()


def test_an_expired_image_url_is_replaced_by_a_note(api, agent, model):
    other = "https://images.example.com/other.png"
    model.script(Reply(content=[thinking("Hm"), "A receipt"]), "Two", "Three")
    run_turn(api, agent, [build_url_image(other), build_url_image(), build_text("Read these")])
    model.configure(Settings(dead_urls=[URL]))

    second, third = run_turn(api, agent), run_turn(api, agent)

    assert (second.text, list_repairs(second)) == ("Two", ["remove_media"])
    assert (third.text, list_repairs(third)) == ("Three", [])
    _, kept, note, text = model.calls()[-1].request["messages"][0]["content"]
    assert (kept["source"]["url"], text["text"]) == (other, "Read these")
    assert "no longer available" in note["text"]
    stored = api.get("/v1/sessions/chat/messages").data[0]
    assert (stored.content[1].source.url, stored.set_aside) == (URL, False)


def test_a_url_that_expires_during_its_own_run_is_repaired(tenant_env, api, model, tools):
    def expire_url(_):
        model.configure(Settings(dead_urls=[URL]))
        return "Found"

    lookup = tools.add("lookup", expire_url)
    model.script(Reply(content=[tool_use("lookup")]), "Done")

    events = run_turn(api, tenant_env.put_agent(tools=[lookup.tool()]), [build_url_image()])

    assert (events.text, list_repairs(events), len(lookup.calls)) == ("Done", ["remove_media"], 1)


def test_only_the_dead_url_in_a_tool_result_is_replaced(tenant_env, api, model):
    tool = {"type": "client", "name": "look", "input_schema": {"type": "object"}}
    model.configure(Settings(dead_urls=[URL]))
    model.script(Reply(content=[tool_use("look", id="toolu_1")]), "Done")
    run = api.wait_for(api.start_run(tenant_env.put_agent(tools=[tool])), "waiting")

    path = f"/v1/runs/{run.id}/tool-results"
    api.post(path, tool_use_id="toolu_1", output="The page", media=[build_url_image()])

    assert api.wait_for(run).output == "Done"
    (result,) = model.calls()[-1].request["messages"][-1]["content"]
    assert [block["text"][:9] for block in result["content"]] == ["The page", "[The imag"]


def test_a_dead_url_in_the_new_input_fails_only_that_turn(api, agent, model):
    model.configure(Settings(dead_urls=[URL]))
    model.script(Reply(content=[thinking("Old thought"), "One"]))
    run_turn(api, agent, filler(2000))

    rejected, after = run_turn(api, agent, [build_url_image()]), run_turn(api, agent)

    assert (rejected[-1].data.error.code, list_repairs(rejected)) == ("provider_rejected", [])
    assert after[-1].data.usage.cache_read_tokens >= 2000
    assert "Old thought" in get_last_messages(model)


def test_media_that_is_rejected_without_a_path_is_removed(api, agent, model):
    run_turn(api, agent, [build_url_image(), build_text("Remember me")])
    reject_requests_with(model, '"type":"image"', "This model takes no images.")

    events = run_turn(api, agent)

    assert (events[-1].name, list_repairs(events)) == ("run.completed", ["remove_media"])
    assert "Remember me" in get_last_messages(model)


def test_rejected_tool_blocks_are_sent_as_text(tenant_env, api, model, tools):
    agent = tenant_env.put_agent(tools=[tools.add("lookup", "Order 7 has shipped").tool()])
    run_turn(api, agent)
    reject_requests_with(model, '"tool_use_id"')
    model.script("Two", "Three")

    second, third = run_turn(api, agent), run_turn(api, agent)

    assert (second.text, list_repairs(second)) == ("Two", ["text_only"])
    assert (third.text, list_repairs(third)) == ("Three", [])
    assert "Order 7 has shipped" in get_last_messages(model)


def test_only_the_tool_exchange_named_in_the_error_is_sent_as_text(tenant_env, api, model, tools):
    agent = tenant_env.put_agent(tools=[tools.add("lookup").tool()])
    for id in ("toolu_rejected", "toolu_accepted"):
        model.script(Reply(content=[tool_use("lookup", id=id)]), "Done")
        run_turn(api, agent)
    reject_requests_with(model, "toolu_rejected", "messages.1.content.0.tool_use.id: invalid")
    model.script("Three")

    events = run_turn(api, agent)

    assert (events.text, list_repairs(events)) == ("Three", ["text_only"])
    assert "toolu_accepted" in get_last_messages(model)


def test_rejected_text_in_the_history_is_replaced_by_a_summary(api, agent, model):
    for input in ("My name is Ann", "Unacceptable", "I live in Oslo"):
        model.script("Noted")
        run_turn(api, agent, input, context="A profile")
    reject_requests_with(model, "Unacceptable")
    model.script(Reply(content="Is Ann", times=None), match="User: My name")
    model.script(Reply(content="In Oslo", times=None), match=SUMMARY_REQUEST)

    events = run_turn(api, agent, "Who am I?")

    assert (events[-1].name, list_repairs(events)[-1]) == ("run.completed", "summarize")
    sent = get_last_messages(model)
    assert all(text in sent for text in ("A profile", "Is Ann", "In Oslo", "Who am I?"))
    assert list_repairs(run_turn(api, agent)) == []


def test_a_history_whose_summary_is_rejected_too_is_removed(api, agent, model):
    run_turn(api, agent, "Hello")
    model.script("Unacceptable")
    run_turn(api, agent, "Go on")
    reject_requests_with(model, "Unacceptable")
    model.script(Reply(content="Unacceptable", times=None), match=SUMMARY_REQUEST)

    events = run_turn(api, agent)

    assert (events[-1].name, list_repairs(events)[-1]) == ("run.completed", "remove_history")


def test_invalid_turn_leaves_the_history_and_its_cache_unchanged(tenant_env, api, model, tools):
    agent = tenant_env.put_agent(tools=[tools.add("lookup").tool()])
    model.script(Reply(content=[thinking("Old thought"), tool_use("lookup")]), "One")
    run_turn(api, agent, [build_url_image(), build_text(filler(2000))])
    reject_requests_with(model, "Unacceptable")
    model.script("Three")

    rejected, after = run_turn(api, agent, "Unacceptable"), run_turn(api, agent)

    assert (rejected[-1].data.error.code, rejected[-1].data.cost_usd) == ("provider_rejected", 0)
    assert after[-1].data.usage.cache_read_tokens >= 2000
    sent = get_last_messages(model)
    assert all(text in sent for text in ('"type": "image"', "Old thought", "tool_use_id"))


def test_a_cancel_during_a_repair_restores_the_history(api, agent, model):
    run_turn(api, agent, [build_url_image()])
    model.script(Fault(status=400), build_paused_reply())
    run = api.start_run(agent, session_id="chat")
    with api.open_events(run) as stream:
        stream.read_until("text.delta")

    api.cancel(run)

    assert run_turn(api, agent)[-1].name == "run.completed"
    assert '"type": "image"' in get_last_messages(model)


def test_a_rejected_tool_result_becomes_an_error_result(tenant_env, api, model, tools):
    refund = tools.add("refund", "Unacceptable")
    reject_requests_with(model, "Unacceptable")
    model.script(Reply(content=[thinking("Hm"), tool_use("refund")]), "Done")

    events = run_turn(api, tenant_env.put_agent(tools=[refund.tool()]))

    assert (events.text, list_repairs(events)[-1], len(refund.calls)) == (
        "Done",
        "remove_results",
        1,
    )
    (result,) = model.calls()[-1].request["messages"][-1]["content"]
    assert (result["is_error"], "was called" in result["content"]) == (True, True)


REJECTIONS = {
    "invalid": Fault(status=400, times=None),
    "refusal": Reply(content=[], stop_reason="refusal", times=None),
}


@pytest.mark.parametrize("rejection", REJECTIONS.values(), ids=REJECTIONS)
def test_the_context_of_a_rejected_turn_is_kept(api, agent, model, rejection):
    model.script(rejection, match="Unacceptable")

    first = run_turn(api, agent, "Unacceptable", context="A profile")
    second = run_turn(api, agent, "Unacceptable")
    third = run_turn(api, agent)

    assert [events[-1].name for events in (first, second)] == ["run.failed"] * 2
    assert (third[-1].name, get_last_messages(model).count("A profile")) == ("run.completed", 1)


@pytest.mark.parametrize("rejection", REJECTIONS.values(), ids=REJECTIONS)
def test_a_context_that_was_the_cause_is_excluded_with_an_event(api, agent, model, rejection):
    model.script(rejection, match="Unacceptable")

    with_context = [run_turn(api, agent, context="Unacceptable") for _ in range(2)]
    without_context = run_turn(api, agent)

    assert [events[-1].name for events in with_context] == ["run.failed"] * 2
    assert (without_context[-1].name, list_repairs(without_context)) == (
        "run.completed",
        ["exclude_context"],
    )


@pytest.mark.parametrize("rejection", REJECTIONS.values(), ids=REJECTIONS)
def test_a_cancelled_input_that_is_rejected_later_is_excluded(api, agent, model, rejection):
    model.script(build_paused_reply())
    run = api.start_run(agent, "Unacceptable", session_id="chat")
    model.wait_for_calls(1, ended=False)
    api.cancel(run)
    model.script(rejection, match="Unacceptable")

    events = run_turn(api, agent)

    assert (events[-1].name, list_repairs(events)) == ("run.completed", ["exclude_input"])


def test_tool_results_stay_first_after_a_cancel_and_a_refused_context(
    tenant_env, api, model, tools
):
    slow = tools.add("slow", hang=True)
    agent = tenant_env.put_agent(tools=[slow.tool()])
    model.script(Reply(content=[tool_use("slow")]))
    run = api.start_run(agent, session_id="chat", context="Old")
    slow.wait_for_calls()
    api.cancel(run)
    model.script(Reply(content=[], stop_reason="refusal"), "Fine")

    refused, after = run_turn(api, agent, context="New"), run_turn(api, agent)

    assert (refused[-1].data.error.code, after.text, model.bill().errors) == ("refused", "Fine", 0)
    assert "may or may not have taken effect" in get_last_messages(model)


def test_history_over_a_smaller_context_window_is_summarised_in_parts(api, agent, model):
    for index in range(6):
        run_turn(api, agent, f"Fact{index} {filler(12_000, seed=index)}")
    model.configure(Settings(context_window=40_000))
    model.script(Reply(content="A part", times=None), match=SUMMARY_REQUEST)
    model.clear_calls()

    events = run_turn(api, agent)

    assert (events[-1].name, list_repairs(events)) == ("run.completed", ["compact"])
    summarised = "".join(json.dumps(call.request) for call in model.calls() if call.status == 200)
    assert [summarised.count(f"Fact{index} ") for index in range(6)] == [1] * 6
    assert model.bill().errors <= 5


def test_single_message_over_the_context_window_is_summarised_in_parts(api, agent, model):
    model.script(filler(9000))
    run_turn(api, agent, "Write a lot")
    model.configure(Settings(context_window=4000))
    model.script(Reply(content="A part", times=None), match=SUMMARY_REQUEST)

    events = run_turn(api, agent)

    assert (events[-1].name, list_repairs(events)[-1]) == ("run.completed", "summarize")


def test_input_over_the_context_window_leaves_the_history_unchanged(api, agent, model):
    model.configure(Settings(context_window=5000))
    for input in ("Remember me", "And me"):
        run_turn(api, agent, input)

    rejected, after = run_turn(api, agent, filler(6000)), run_turn(api, agent)

    assert (rejected[-1].data.error.code, after[-1].name) == ("context_too_long", "run.completed")
    assert "Remember me" in get_last_messages(model)
    assert "<summary>" not in get_last_messages(model)


def test_tool_results_over_the_context_window_are_truncated(tenant_env, api, model, tools):
    lookup = tools.add("lookup", filler(20_000)[:90_000])
    model.configure(Settings(context_window=40_000))
    model.script(Reply(content=[tool_use("lookup")] * 8), "Done", "Next")
    agent = tenant_env.put_agent(tools=[lookup.tool()])

    events = run_turn(api, agent)

    assert (events.text, set(list_repairs(events))) == ("Done", {"truncate_results"})
    results = model.calls()[-1].request["messages"][-1]["content"]
    assert [len(result["content"]) > 5000 for result in results] == [True] * 8
    assert all("Truncated to fit" in result["content"] for result in results)
    after = run_turn(api, agent)
    assert (list_repairs(after), after[-1].data.usage.cache_read_tokens > 10_000) == ([], True)


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 40000 tokens. However, you requested 72000.",
        "Input is too long for requested model.",
    ],
)
def test_gateway_context_length_error_triggers_compaction(api, agent, model, message):
    run_turn(api, agent, "First")
    model.script(Fault(status=400, message=message), "A summary", "Done")

    events = run_turn(api, agent)

    assert (events.text, list_repairs(events)) == ("Done", ["compact"])


def test_tool_use_ids_that_a_gateway_wrote_are_made_valid_and_unique(tenant_env, api, model, tools):
    lookup = tools.add("lookup")
    ids = [["call_0", "functions.lookup:1"], ["call_0", "call_0"]]
    model.script(*(Reply(content=[tool_use("lookup", id=id) for id in pair]) for pair in ids))
    model.script("Done")

    run = api.run(tenant_env.put_agent(tools=[lookup.tool()]))

    assert (run.output, len(lookup.calls), model.bill().errors) == ("Done", 4, 0)


def test_another_endpoint_is_tried_before_the_history_is_changed(tenant_env, api, model):
    # The same simulator under another host name counts as another endpoint.
    fallback = tenant_env.stack.provider.for_key()
    url = fallback.url.replace("127.0.0.1", "localhost")
    accounts = [
        tenant_env.account.id,
        tenant_env.admin.put_account(api_key=fallback.key, base_url=url),
    ]
    agent = tenant_env.put_agent(accounts=accounts, models=[MODEL])
    run_turn(api, agent, [build_url_image()])
    reject_requests_with(model if model.calls() else fallback, '"type":"image"')

    events = run_turn(api, agent)

    assert (events[-1].name, list_repairs(events)) == ("run.completed", [])
    assert "route.moved" in events.names


def test_compaction_while_every_request_is_rejected_keeps_the_history(tenant_env, api, model):
    agent = tenant_env.put_agent(compact_at_tokens=20_000)
    for index in range(3):
        api.run(agent, f"Fact{index} {filler(6000, seed=index)}", session_id="chat")
    model.script(Fault(status=400, message="Bad request", times=None))
    assert api.run(agent, f"Next {filler(4000)}", session_id="chat").status == "failed"
    model.clear_script()

    run = api.run(agent, "What was the first fact?", session_id="chat")

    assert (run.status, "Fact0" in get_last_messages(model)) == ("completed", True)


@pytest.mark.slow
def test_a_suspended_summary_does_not_repeat_its_finished_parts(api, agent, model):
    for index in range(6):
        api.run(agent, f"Fact{index} {filler(12_000, seed=index)}", session_id="chat")
    model.configure(Settings(context_window=40_000))
    model.clear_calls()
    replies = ("First part", Fault(status=503, retry_after=11), Reply(content="A part", times=None))
    model.script(*replies, match=SUMMARY_REQUEST)

    run = api.run(agent, "Next", session_id="chat")

    billed = [json.dumps(call.request) for call in model.calls() if call.status == 200]
    assert (run.status, sum("Fact0" in request for request in billed)) == ("completed", 1)
    assert "First part" in get_last_messages(model)
