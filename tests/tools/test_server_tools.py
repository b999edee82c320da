"""Provider-executed tools are passed through and billed."""

import pytest

from app.simulator.client import Fault, Reply, filler, raw_tool_use, tool_use
from tests.harness import ApiError
from tests.harness.invariants import assert_run_invariants
from tests.harness.replies import build_paused_reply

SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}


def build_search_use(id):
    return {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "news"}}


def build_search_result(id):
    return {"type": "web_search_tool_result", "tool_use_id": id, "content": []}


@pytest.fixture
def agent(tenant_env):
    definition = SEARCH | {"cache_control": {"type": "ephemeral"}}
    return tenant_env.put_agent(tools=[{"type": "server", "definition": definition}])


def test_searches_are_passed_through_and_billed(api, agent, model):
    usage = {"server_tool_use": {"web_search_requests": 2}}
    model.script(
        Reply(
            content=[build_search_use("srvtoolu_1"), build_search_result("srvtoolu_1"), "Nothing"],
            usage=usage,
        )
    )

    run = api.run(agent)

    assert (run.output, model.calls()[0].request["tools"]) == ("Nothing", [SEARCH])
    assert run.cost_usd == float(model.bill().cost_usd) > 0.02


def test_a_cancel_between_a_search_and_its_result_leaves_the_session_usable(
    tenant_env, api, agent, model
):
    parts = [
        [build_search_use("srvtoolu_1")],
        [build_search_result("srvtoolu_1"), build_search_use("srvtoolu_2")],
    ]
    model.script(
        *(Reply(content=part, stop_reason="pause_turn") for part in parts), build_paused_reply()
    )
    run = api.start_run(agent, "What is new?")
    with api.open_events(run) as stream:
        stream.read_until("text.delta")

    api.cancel(run)

    assert_run_invariants(tenant_env, run)
    sent = str(model.calls()[-1].request)
    assert ("What is new?" in sent, "srvtoolu" in sent) == (True, False)


def test_tool_without_reported_cost_is_rejected(tenant_env):
    definition = {"type": "code_execution_20250825", "name": "code_execution"}

    with pytest.raises(ApiError, match="web_search"):
        tenant_env.put_agent(tools=[{"type": "server", "definition": definition}])


def test_output_split_by_pause_turn_is_concatenated(api, agent, model):
    paused = Reply(
        content=["First half, ", build_search_use("srvtoolu_1")], stop_reason="pause_turn"
    )
    model.script(paused, Reply(content=[build_search_result("srvtoolu_1"), "second half"]))

    assert api.run(agent).output == "First half, second half"


@pytest.fixture
def make_mixed_agent(tenant_env, tools):
    """Return a factory of agents with a container-based search tool and an HTTP tool."""
    definition = {"type": "web_search_20260209", "name": "web_search"}
    tool_specs = [
        {"type": "server", "definition": definition},
        tools.add("lookup", filler(3000)).tool(),
    ]
    return lambda **fields: tenant_env.put_agent(tools=tool_specs, **fields)


MIXED = Reply(content=[build_search_use("srvtoolu_1"), tool_use("lookup")])
RESUMED = Reply(content=[build_search_result("srvtoolu_1"), "Done"])


def test_pending_search_beside_an_http_tool_resumes_in_its_container(api, model, make_mixed_agent):
    model.script(MIXED, RESUMED)

    run = api.run(make_mixed_agent())

    assert (run.output, model.bill().errors) == ("Done", 0)
    assert ["container" in call.request for call in model.calls()] == [False, True]


def test_no_note_follows_a_pending_search(api, model, make_mixed_agent):
    truncated = [build_search_result("srvtoolu_1"), raw_tool_use("lookup", "{")]
    model.script(MIXED, Reply(content=truncated, stop_reason="max_tokens"), RESUMED)

    assert (api.run(make_mixed_agent()).output, model.bill().errors) == ("Done", 0)


def test_a_summary_does_not_separate_a_search_from_its_result(api, model, make_mixed_agent):
    model.script(Reply(content="A summary", times=None), match="is about to be shortened")
    lookup = Reply(content=[tool_use("lookup")])
    resumed = Reply(content=[build_search_result("srvtoolu_1"), tool_use("lookup")])
    model.script(lookup, lookup, MIXED, resumed, lookup, "Done")

    run = api.run(make_mixed_agent(compact_at_tokens=11_000))

    assert (run.output, model.bill().errors) == ("Done", 0)
    assert api.calls(purpose="compaction")


def test_run_ending_with_a_pending_search_keeps_the_http_tool_result(api, model, make_mixed_agent):
    agent = make_mixed_agent()
    model.script(MIXED, Fault(status=500, headers={"x-should-retry": "false"}), "Done")

    first, second = (api.run(agent, session_id="chat") for _ in range(2))

    assert (first.error.code, second.output) == ("provider_error", "Done")
    assert filler(3000) in str(model.calls()[-1].request["messages"]).replace("\\n", "\n")
    assert [call.status for call in model.calls()] == [200, 500, 200]
