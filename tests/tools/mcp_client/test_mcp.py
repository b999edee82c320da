"""MCP tools: the tool list snapshot taken on save, and calls under server faults."""

import json

import pytest

from app.simulator.client import Reply, filler, tool_use
from tests.harness import ApiError, generate_unique_id, wait_until
from tests.harness.api import SCOPES
from tests.media.samples import PDF, build_media_block, build_png, encode_base64, run_tool_calls
from tests.tools.mcp_client.mock import MockServer, build_tool_definition
from workers.tools.mcp import SESSION_REOPENED

ACT = ("mock_act", {})
TENANT_TOKEN_HEADERS = {"Authorization": "Bearer {tenant_secret.token}"}


def build_failing_call(fault):
    return ("mock_act", {"fault": fault})


def test_tools_keep_their_order_while_servers_shuffle_and_restart(tenant_env, api, model, server):
    with MockServer() as other:
        tools = [server.tool(), other.tool(name="other")]
        agent = tenant_env.put_agent(tools=tools, system=filler(1000))
        for _ in range(3):
            run_tool_calls(api, model, agent, ACT, ("other_dig", {}), session_id="chat")
            server.sessions.clear()
            tenant_env.put_agent(agent, tools=tools, system=filler(1000))

    first, *later = model.calls()
    assert [tool["name"] for tool in first.request["tools"]] == [
        f"{prefix}_{tool['name']}" for prefix in ("mock", "other") for tool in server.tools
    ]
    assert {json.dumps(call.request["tools"]) for call in later} == {
        json.dumps(first.request["tools"])
    }
    assert all(call.cache_read_tokens for call in later)
    assert tenant_env.admin.get(f"/v1/agents/{agent}").version == 1


def test_new_server_tool_appears_only_after_saving(tenant_env, api, model, server):
    agent = tenant_env.put_agent(tools=[server.tool()])
    server.tools.append(build_tool_definition("new"))
    api.run(agent)
    before = len(model.calls()[-1].request["tools"])
    api.run(tenant_env.put_agent(agent, tools=[server.tool()]))

    assert (before, len(model.calls()[-1].request["tools"])) == (5, 6)
    assert len(server.get_requests("tools/list")) == 4  # Two pages per save.


def test_invalid_name_is_sanitized_and_invalid_schema_is_omitted(tenant_env, api, model, server):
    server.tools = [
        build_tool_definition("web.open page"),
        build_tool_definition("web_open_page"),
        build_tool_definition("dollar", inputSchema={"type": "object", "properties": {"$top": {}}}),
        build_tool_definition("array", inputSchema={"type": "array"}),
        build_tool_definition("dangling", inputSchema={"type": "object", "$ref": "#/nowhere"}),
        {"name": "bare"},
    ]
    spec = tenant_env.admin.get(f"/v1/agents/{tenant_env.agent}").spec | {"tools": [server.tool()]}
    saved = tenant_env.admin.put(f"/v1/agents/{tenant_env.agent}", **spec)
    (result,) = run_tool_calls(api, model, tenant_env.agent, ("mock_web_open_page", {}))

    omitted_names = [warning.split("'")[1] for warning in saved.warnings if "left out" in warning]
    assert omitted_names == ["array", "bare", "dangling", "dollar", "web_open_page"]
    assert result["content"] == "done"
    assert server.get_requests("tools/call")[0].params["name"] == "web.open page"


def test_save_reports_why_tools_cannot_be_listed(tenant_env, admin, server):
    def get_save_error(**fields):
        with pytest.raises(ApiError) as error:
            tenant_env.put_agent(tools=[server.tool(**fields)])
        return f"{error.value.code}: {error.value.message}"

    assert get_save_error(include=["act", "fly"]) == "mcp_tool_missing: 'mock' has no tool 'fly'."
    assert "the secret 'token' is not set" in get_save_error(headers=TENANT_TOKEN_HEADERS)
    wait_until(lambda: not server.sessions)
    server.rejected_credentials = {None}
    assert "401; check `discovery_headers`" in get_save_error()


@pytest.mark.parametrize("status", [404, 400])
def test_an_expired_session_gets_one_handshake_and_each_tool_runs_once(
    tenant_env, api, model, server, status
):
    server.unknown_session_status = status
    agent = tenant_env.put_agent(tools=[server.tool()])
    run_tool_calls(api, model, agent, ACT, session_id="chat")
    server.sessions.clear()
    server.requests.clear()
    results = run_tool_calls(api, model, agent, ACT, ACT, ACT, session_id="chat")

    assert [result["content"] for result in results] == [f"{SESSION_REOPENED}\ndone"] * 3
    assert (len(server.get_requests("initialize")), len(server.get_requests("tools/call"))) == (
        1,
        3,
    )


def test_in_flight_call_is_not_repeated_when_a_concurrent_call_fails(
    tenant_env, api, model, server
):
    agent = tenant_env.put_agent(tools=[server.tool()])
    uses = [
        tool_use(*build_failing_call(fault))
        for fault in ("hang", "drop", "500", "garbage", "quote")
    ]
    model.script(Reply(content=uses), "Done")
    run = api.start_run(agent)
    with api.open_events(run) as events:
        assert all(events.read_until("tool.completed").data.is_error for _ in range(4))
        server.is_released = True
        assert events.read_until("tool.completed").data.output == "done"

    assert api.wait_for(run).output == "Done"
    assert len(server.get_requests("tools/call")) == 5


def test_timeout_is_an_error_result_and_keeps_the_session(tenant_env, api, model, server):
    agent = tenant_env.put_agent(tools=[server.tool(timeout_seconds=2)])
    (timed_out,) = run_tool_calls(api, model, agent, build_failing_call("hang"), session_id="chat")
    (succeeded,) = run_tool_calls(api, model, agent, ACT, session_id="chat")

    assert (
        timed_out["is_error"]
        and "timed out after 2 s. Its outcome is unknown" in timed_out["content"]
    )
    assert succeeded["content"] == "done"
    assert len({call.headers["Mcp-Session-Id"] for call in server.get_requests("tools/call")}) == 1


def test_cancelling_a_run_cancels_its_call(tenant_env, api, model, server):
    model.script(Reply(content=[tool_use(*build_failing_call("hang"))]))
    run = api.start_run(tenant_env.put_agent(tools=[server.tool()]))
    wait_until(lambda: server.get_requests("tools/call"))
    api.cancel(run)

    assert api.wait_for(run).status == "cancelled"
    wait_until(lambda: server.get_requests("notifications/cancelled"))


def test_unreachable_server_is_reported_as_not_called(tenant_env, api, model):
    with MockServer() as server:
        agent = tenant_env.put_agent(tools=[server.tool()])
    (result,) = run_tool_calls(api, model, agent, ACT)

    assert result["content"] == "The tool was not called: it could not be reached."


def test_errors_show_no_secret_and_no_address(tenant_env, api, model, server, tools):
    redirect_target = tools.add()
    server.redirect_url = redirect_target.url
    api.put("/v1/secrets/token", value="hunter2")
    agent = tenant_env.put_agent(
        tools=[server.tool(headers=TENANT_TOKEN_HEADERS, discovery_headers={})]
    )
    quoted, redirected = run_tool_calls(
        api, model, agent, build_failing_call("quote"), build_failing_call("redirect")
    )

    assert "Bad input from Bearer [secret]" in quoted["content"]
    assert redirected["content"] == "The tool was not called: it redirected elsewhere."
    assert not redirect_target.calls


def test_each_call_carries_its_own_tenants_token_and_session(tenant_env, admin, model, server):
    name = generate_unique_id("lister")
    admin.put(f"/v1/secrets/{name}", value="lister")
    discovery = {"Authorization": f"Bearer {{secret.{name}}}"}
    agent = tenant_env.put_agent(
        tools=[server.tool(headers=TENANT_TOKEN_HEADERS, discovery_headers=discovery)]
    )
    clients = {}
    for tenant in (admin.put_tenant(), admin.put_tenant()):
        clients[tenant] = tenant_env.create_client(tenant, [*SCOPES, "settings:write"])
        clients[tenant].put("/v1/secrets/token", value=f"key-of-{tenant}")
        use = tool_use("mock_act", {"fault": "hang", "tenant": tenant})
        model.script(Reply(content=[use], times=3), "Done", match=tenant)
    runs = [(c, c.start_run(agent, t, session_id="same", user="ann")) for t, c in clients.items()]
    wait_until(lambda: len(server.get_requests("tools/call")) == 2)
    server.is_released = True

    assert [client.wait_for(run).output for client, run in runs] == ["Done", "Done"]
    calls = server.get_requests("tools/call")
    for call in calls:
        tenant = call.params["arguments"]["tenant"]
        assert call.headers["Authorization"] == f"Bearer key-of-{tenant}"
        assert (call.headers["Warmloop-Tenant"], call.headers["Warmloop-User"]) == (tenant, "ann")
    assert (len(calls), len({call.headers["Mcp-Session-Id"] for call in calls})) == (6, 2)
    assert {r.headers["Authorization"] for r in server.get_requests("tools/list")} == {
        "Bearer lister"
    }


def test_rejected_user_token_is_refreshed(tenant_env, api, model, server, tools):
    token = tools.add("token", {"access_token": "new", "token_type": "Bearer"})
    provider = {"authorize_url": token.url, "token_url": token.url, "client_id": "us"}
    api.put("/v1/oauth/providers/crm", **provider, hosts=["127.0.0.1"])
    api.put("/v1/connections/crm?user=ann", access_token="old", refresh_token="again")
    agent = tenant_env.put_agent(tools=[server.tool(connection="crm")])
    server.rejected_credentials = {"Bearer old"}
    (result,) = run_tool_calls(api, model, agent, ACT, user="ann")

    assert result["content"] == "done"
    assert [call.headers["Authorization"] for call in server.get_requests("tools/call")] == [
        "Bearer new"
    ]


def test_each_kind_of_content_reaches_the_model(tenant_env, api, model, server):
    image = {"type": "image", "mimeType": "image/png", "data": encode_base64(build_png())}
    pdf = {"uri": "demo://a", "mimeType": "application/pdf", "blob": encode_base64(PDF)}
    server_results = [
        {"content": [image, {"type": "resource", "resource": pdf}]},
        {"content": [], "structuredContent": {"total": 3}},
        {"content": [{"type": "text", "text": "No such page"}], "isError": True},
        {"content": [{"type": "text", "text": "é" * 200}]},
        {"content": [image | {"type": "audio", "mimeType": "audio/wav", "data": "AAAAAAAA"}]},
        {"content": [image] * 21},
    ]
    agent = tenant_env.put_agent(tools=[server.tool(max_result_bytes=101)])
    uses = [("mock_echo", {"result": server_result}) for server_result in server_results]
    files, structured, error, long, audio, many = run_tool_calls(api, model, agent, *uses)

    assert files["content"] == [
        build_media_block(build_png()),
        build_media_block(PDF, "application/pdf"),
    ]
    assert structured["content"] == '{"total":3}'
    assert (error["content"], error["is_error"]) == ("No such page", True)
    assert long["content"] == "é" * 50 + "\n[The result was truncated at 101 bytes.]"
    assert "audio/wav could not be shown" in audio["content"]
    assert many["content"][0]["text"] == "[Only 20 of 21 files are shown.]"
