"""The run waits until its caller posts the tool's result."""

import pytest

from app.simulator.client import Reply, tool_use
from tests.harness.invariants import assert_run_invariants, get_tool_results

CLIENT_TOOL = {"type": "client", "name": "ask", "input_schema": {"type": "object"}}


@pytest.fixture
def wait_for_client(tenant_env, api, model):
    def start(*ids, **fields):
        model.script(Reply(content=[tool_use("ask", {"about": id}, id=id) for id in ids]), "Done")
        return api.wait_for(
            api.start_run(tenant_env.put_agent(tools=[CLIENT_TOOL | fields])), "waiting"
        )

    return start


def post_result(api, run, id, **result):
    """Post a tool result. Return the error code, or None if it is accepted."""
    path = f"/v1/runs/{run.id}/tool-results"
    response = api.request("POST", path, json={"tool_use_id": id, **result})
    return response.json()["error"]["code"] if response.is_error else None


def test_results_reach_the_model_in_the_order_of_their_uses(api, wait_for_client):
    run = wait_for_client("a", "b")

    post_result(api, run, "b", output="No\0", is_error=True)
    post_result(api, run, "a", output="Yes")

    requests = api.open_events(run).read().filter_by_name("tool.requested")
    assert [event.data.input for event in requests] == [{"about": "a"}, {"about": "b"}]
    results = [(result.content, result.get("is_error")) for result in get_tool_results(api, run)]
    assert results == [("Yes", None), ("No\ufffd", True)]


def test_error_result_with_an_image_is_marked_by_a_text_prefix(api, wait_for_client):
    run = wait_for_client("a")
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}

    post_result(api, run, "a", media=[image], is_error=True)

    (result,) = get_tool_results(api, api.wait_for(run))
    assert result.content == [{"type": "text", "text": "[The tool failed.]\n"}, image]
    assert "is_error" not in result


def test_a_result_can_be_repeated_but_not_changed(tenant_env, api, wait_for_client):
    run = wait_for_client("a")
    assert post_result(tenant_env.create_client(), run, "a", output="Theirs") is not None
    assert post_result(api, run, "other", output="Yes") == "not_requested"

    assert post_result(api, run, "a", output="Yes") is None
    assert post_result(api, run, "a", output="No") in ("already_answered", "not_requested")
    api.wait_for(run)

    assert post_result(api, run, "a", output="Yes") is None
    assert [result.content for result in get_tool_results(api, run)] == ["Yes"]


def test_result_is_accepted_while_another_tool_is_running(tenant_env, api, model, tools):
    slow = tools.add("slow", hang=True)
    model.script(Reply(content=[tool_use("slow"), tool_use("ask", id="a")]), "Done")
    run = api.start_run(tenant_env.put_agent(tools=[CLIENT_TOOL, slow.tool()]))
    with api.open_events(run) as stream:
        stream.read_until("tool.requested")

    post_result(api, run, "a", output="Yes")
    slow.wait_for_calls()
    slow.release()

    assert api.wait_for(run).output == "Done"


def test_client_timeout_is_an_error_result(run_tool):
    (result,) = run_tool(CLIENT_TOOL | {"timeout_seconds": 0.1})

    assert "sent no result in 0.1 s" in result["content"]


def test_a_result_cannot_skip_its_approval(api, wait_for_client):
    run = wait_for_client("a", approval=True)
    assert post_result(api, run, "a", output="Early") == "not_requested"

    api.post(
        f"/v1/approvals/{api.list_approvals()[0].id}", decision="approve", input={"about": "z"}
    )

    with api.open_events(run) as stream:
        assert stream.read_until("tool.requested").data.input == {"about": "z"}


@pytest.mark.parametrize(
    ("updated_tools", "expected_message"),
    [([CLIENT_TOOL | {"approval": True}], "Yes"), ([], "outcome is unknown")],
)
def test_a_change_to_the_tool_cannot_undo_a_request(
    tenant_env, api, wait_for_client, updated_tools, expected_message
):
    run = wait_for_client("a")

    tenant_env.put_agent(run.agent, tools=updated_tools)
    post_result(api, run, "a", output="Yes")

    assert expected_message in get_tool_results(api, api.wait_for(run))[0].content


def test_a_cancel_leaves_the_outcome_unknown(tenant_env, api, wait_for_client):
    run = wait_for_client("a")

    api.cancel(run)

    assert post_result(api, run, "a", output="Late") == "not_requested"
    assert "outcome is unknown" in get_tool_results(api, run)[0].content
    assert_run_invariants(tenant_env, run)
