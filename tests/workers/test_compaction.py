"""Compaction summarises long contexts infrequently, and the session continues."""

import json

import pytest

from app.simulator.client import Fault, Reply, filler, thinking, tool_use

SUMMARY_REQUEST = "is about to be shortened"
SUMMARY = "So far, many lookups."


@pytest.fixture
def lookup(tools):
    return tools.add("lookup", filler(1000))


@pytest.fixture
def make_agent(tenant_env, lookup):
    fields = {"system": filler(2000), "tools": [lookup.tool()], "compact_at_tokens": 10_000}
    return lambda **overrides: tenant_env.put_agent(**fields | overrides)


def script_tool_loop(model, lookup, steps, summary=SUMMARY):
    model.script(Reply(content=summary, times=None), match=SUMMARY_REQUEST)
    model.script(Reply(content=[thinking("hm"), tool_use(lookup.name)], times=steps - 1), "Done")


def test_a_300_step_run_finishes_with_bound_thinking(api, model, lookup, make_agent):
    script_tool_loop(model, lookup, steps=300)
    run = api.run(make_agent(compact_at_tokens=60_000, max_steps=300), "The task")

    calls = api.calls(limit=1000)
    compactions = [call for call in calls if call.purpose == "compaction"]
    assert (run.status, run.output, len(lookup.calls)) == ("completed", "Done", 299)
    assert 4 <= len(compactions) <= 6
    assert max(call.cache_read_tokens + call.cache_write_tokens for call in calls) < 62_000
    assert (model.bill().errors, float(model.bill().cost_usd)) == (0, run.cost_usd)


def test_a_summary_reads_the_cache_and_the_shared_prefix_survives(api, model, lookup, make_agent):
    script_tool_loop(model, lookup, steps=10)
    events = api.stream_run(make_agent(), "The task", context="Ann's files").read()

    calls = api.calls()
    *_, after, summary, before = calls[: _find_compaction_index(calls) + 2]
    assert summary.cache_read_tokens == before.cache_read_tokens + before.cache_write_tokens
    assert summary.cache_write_tokens == 0
    assert after.cache_read_tokens > 2000
    assert after.miss_cause == "compacted"
    assert events.text == "Done"
    assert [event.data.succeeded for event in events.filter_by_name("compaction.completed")] == [
        True
    ]


def _find_compaction_index(calls):
    return [call.purpose for call in calls].index("compaction")


def test_context_task_and_last_results_are_kept_verbatim(api, model, lookup, make_agent):
    script_tool_loop(model, lookup, steps=10)
    agent = make_agent()
    api.run(agent, "The task", context="Ann's files", session_id="long")
    model.script("Welcome")
    api.run(agent, "Thanks", session_id="long")

    for call in model.calls()[-2:]:  # The second request was built from the stored transcript.
        _, context, summary, task = (b["text"] for b in call.request["messages"][0]["content"])
        assert ("Ann's files" in context, SUMMARY in summary, task) == (True, True, "The task")
        assert call.request["messages"][2]["content"][0]["type"] == "tool_result"
    assert model.calls()[-1].cache_write_5m_tokens < 100
    messages = api.get("/v1/sessions/long/messages").data
    assert [message.kind for message in messages].count("results") >= 9
    assert {message.set_aside for message in messages} == {True, False}


def test_another_model_can_write_the_summary_and_caches_nothing(api, model, lookup, make_agent):
    script_tool_loop(model, lookup, steps=10)
    events = api.stream_run(make_agent(compaction_model="claude-haiku-5-5")).read()

    (summary,) = model.calls(model="claude-haiku-5-5")
    assert "cache_control" not in json.dumps(summary.request)
    assert [call.model for call in api.calls(purpose="compaction")] == ["claude-haiku-5-5"]
    assert events.names[-1] == "run.completed"
    assert "route.moved" not in events.names


def test_summary_that_calls_a_tool_is_retried_with_tool_choice_none(api, model, lookup, make_agent):
    model.script(Reply(content=[tool_use(lookup.name)]), match=SUMMARY_REQUEST)
    script_tool_loop(model, lookup, steps=10)
    run = api.run(make_agent())

    choices = [
        c.request.get("tool_choice") for c in model.calls() if SUMMARY_REQUEST in str(c.request)
    ]
    assert choices == [None, {"type": "none"}]
    assert (run.status, len(lookup.calls)) == ("completed", 9)


def test_a_failed_summary_is_not_tried_at_every_step(api, model, lookup, make_agent):
    script_tool_loop(model, lookup, steps=14, summary=" ")
    events = api.stream_run(make_agent()).read()

    assert [event.data.succeeded for event in events.filter_by_name("compaction.completed")] == [
        False
    ]
    assert events.names[-1] == "run.completed"


def test_a_large_input_does_not_cause_a_summary_at_every_step(api, model, lookup, make_agent):
    script_tool_loop(model, lookup, steps=6)
    run = api.run(make_agent(), filler(15_000))

    assert (run.status, api.calls(purpose="compaction")) == ("completed", [])


def test_a_prompt_that_is_too_long_is_compacted_and_sent_again(api, model, make_agent):
    agent = make_agent(tools=[], compact_at_tokens=200_000)
    api.run(agent, "First", session_id="long")
    model.script(
        Fault(status=400, message="prompt is too long: 9 tokens > 8 maximum"), SUMMARY, "Done"
    )
    run = api.run(agent, "Second", session_id="long")

    assert run.output == "Done"
    assert [call.outcome for call in api.calls(run_id=run.id)] == ["end_turn"] * 2 + ["too_long"]
    assert "First" not in json.dumps(model.calls()[-1].request["messages"][0])


def test_turn_rejected_after_a_compaction_leaves_the_session_usable(api, model, lookup, make_agent):
    model.script(Reply(content=SUMMARY), match=SUMMARY_REQUEST)
    model.script(Reply(content=[tool_use(lookup.name)], times=9), Fault(status=400, times=None))
    agent = make_agent()

    assert api.run(agent, "Poison", session_id="long").error.code == "provider_rejected"
    model.clear_script()
    model.script("Done")
    assert api.run(agent, "Next", session_id="long").output == "Done"
    assert "Poison" not in json.dumps(model.calls()[-1].request)


def test_a_context_that_changes_after_a_compaction_is_only_appended(api, model, lookup, make_agent):
    script_tool_loop(model, lookup, steps=10)
    agent = make_agent()
    api.run(agent, "The task", context="Old files", session_id="long")
    model.script(Reply(content=[thinking("hm"), "Noted"], times=2))
    api.run(agent, "Again", context="New files", session_id="long")
    last = api.run(agent, "And again", session_id="long")

    assert (model.bill().errors, last.usage.cache_write_tokens < 100) == (0, True)


def test_compaction_falls_back_to_the_session_model_if_compaction_model_is_unavailable(
    tenant_env, api, lookup, make_agent
):
    account = tenant_env.add_account(models=["claude-sonnet-5-5"])
    script_tool_loop(account.model, lookup, steps=10)
    run = api.run(make_agent(accounts=[account.id], compaction_model="claude-haiku-5-5"))

    assert run.status == "completed"
    assert [call.model for call in api.calls(purpose="compaction")] == ["claude-sonnet-5-5"]


def test_a_summariser_is_not_sent_the_agents_thinking(api, model, lookup, make_agent):
    script_tool_loop(model, lookup, steps=10)
    api.run(make_agent(compaction_model="claude-haiku-4-5", thinking={"type": "adaptive"}))

    (summary,) = api.calls(purpose="compaction")
    assert (summary.model, summary.outcome) == ("claude-haiku-4-5", "end_turn")


def test_provider_iterations_do_not_count_as_context(api, model, lookup, make_agent):
    iterations = [{"type": "message", "input_tokens": 6000, "output_tokens": 10}] * 5
    model.script(
        Reply(content=[tool_use(lookup.name)], usage={"iterations": iterations}, times=5), "Done"
    )
    run = api.run(make_agent())

    assert (run.usage.input_tokens >= 150_000, api.calls(purpose="compaction")) == (True, [])


def test_compaction_does_not_split_a_paused_turn(api, model, make_agent):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    result = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    model.script(SUMMARY, match=SUMMARY_REQUEST)
    model.script(
        Reply(content=[use], stop_reason="pause_turn"), Reply(content=[result, "Found"]), "Done"
    )
    agent = make_agent(tools=[])
    for input in (filler(7000), filler(2000, seed=2)):
        api.run(agent, input, session_id="long")

    first, kept, _ = model.calls()[-1].request["messages"]
    assert SUMMARY in json.dumps(first)
    assert [block["type"] for block in kept["content"]] == [use["type"], result["type"], "text"]


def test_summary_that_causes_a_refusal_is_dropped(api, model, lookup, make_agent):
    model.script("The user asked for Poison", match=SUMMARY_REQUEST)
    refusal = Reply(content=[], stop_reason="refusal", times=2)
    model.script(Reply(content=[tool_use(lookup.name)], times=9), refusal, "Done")
    agent = make_agent()
    _, second = (api.run(agent, input, session_id="long") for input in ("Task", "Next"))

    assert second.output == "Done"
    assert "Poison" not in json.dumps(model.calls()[-1].request)


def test_planner_accounts_for_compaction(tenant_env, api, model, lookup, make_agent):
    script_tool_loop(model, lookup, steps=40)
    agent = make_agent()
    api.run(agent)
    plan = tenant_env.admin.post("/v1/admin/plan", agent=agent, limits={})

    steps = api.get_usage(purpose="step").totals
    assert plan.routes[0].cached.usd_per_session == pytest.approx(steps.cost_usd, rel=0.15)
