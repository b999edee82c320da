"""A tool result includes a note when the MCP session was reopened and its state was lost."""

import pytest

from app.simulator.client import Reply, tool_use
from tests.media.samples import run_tool_calls
from tests.tools.mcp_client.mock import MockServer
from workers.tools.mcp import SESSION_REOPENED

ACT = ("mock_act", {})
REJECTED = ("mock_act", {"error": {"code": -32602, "message": "No page is open"}})


@pytest.mark.parametrize("call", [ACT, REJECTED])
def test_only_the_first_result_of_a_reopened_session_has_the_note(tenant_env, model, server, call):
    def call_tool(tool_call=ACT, session_id="chat"):
        (result,) = run_tool_calls(tenant_env.api, model, agent, tool_call, session_id=session_id)
        return result["content"]

    agent = tenant_env.put_agent(tools=[server.tool()])
    assert [call_tool() for _ in range(2)] == ["done", "done"]
    server.sessions.clear()

    assert call_tool(call).startswith(SESSION_REOPENED)
    assert call_tool() == "done"
    assert call_tool(session_id="another") == "done"


@pytest.mark.slow
def test_another_worker_adds_the_note_only_for_a_server_with_sessions(make_stack, server):
    stack = make_stack()
    tenant_env = stack.create_tenant_env()
    with MockServer() as stateless:
        stateless.has_sessions = False
        agent = tenant_env.put_agent(tools=[server.tool(), stateless.tool(name="plain")])

        def call_both():
            calls = [tool_use(*ACT), tool_use("plain_act", {})]
            tenant_env.model.script(Reply(content=calls), "Done")
            events = tenant_env.api.stream_run(agent, session_id="chat").read()
            return {
                event.data.name: event.data.output
                for event in events.filter_by_name("tool.completed")
            }

        assert call_both() == {"mock_act": "done", "plain_act": "done"}
        stack.workers[0].stop()
        stack.add_worker()

        assert call_both() == {"mock_act": f"{SESSION_REOPENED}\ndone", "plain_act": "done"}
