"""Schemas, pagination, results and errors in the forms that real MCP servers send."""

import pytest

from tests.harness import ApiError
from tests.media.samples import encode_base64, run_tool_calls
from tests.tools.mcp_client.mock import build_tool_definition


def make_text(text):
    return {"type": "text", "text": text}


def test_schemas_of_other_dialects_work(tenant_env, api, model, server):
    def make_tool(name, value_schema):
        return build_tool_definition(
            name, inputSchema={"type": "object", "properties": {"a": value_schema}}
        )

    server.tools = [
        *(make_tool(f"name{n}", {"pattern": rf"^[\w-.]+{n}$"}) for n in range(6)),
        *(make_tool(f"broken{n}", {"pattern": f"({n}"}) for n in range(6)),
        make_tool("pair", {"items": [{"type": "string"}]}),
        build_tool_definition("untyped", inputSchema={}),
    ]
    spec = tenant_env.admin.get(f"/v1/agents/{tenant_env.agent}").spec | {"tools": [server.tool()]}
    saved = tenant_env.admin.put(f"/v1/agents/{tenant_env.agent}", **spec)
    valid = {"name0": "a-b.0", "broken0": "x", "pair": ["x", 1], "untyped": 1}
    uses = [(f"mock_{name}", {"a": value}) for name, value in [*valid.items(), ("name1", "a b")]]

    *results, invalid = run_tool_calls(api, model, tenant_env.agent, *uses)

    assert [result["content"] for result in results] == ["done"] * 4
    assert "does not match" in invalid["content"]
    assert sum("invalid pattern" in warning for warning in saved.warnings) == 6


@pytest.mark.parametrize(
    "pages",
    [
        {None: (["a"], ""), "": (["b"], None)},
        {None: (["a"], "2"), "2": (["b"], ""), "": (["a"], "2")},
        {None: (["a", "b"], ""), "": (["a", "b"], "")},
        {None: (["a", "b"], "")},
        {None: ([], "2"), "2": (["a", "b"], None)},
    ],
    ids=["more", "starts over", "ignored", "rejected", "empty page"],
)
def test_every_page_is_listed_once(tenant_env, server, pages):
    server.pages = pages

    agent = tenant_env.put_agent(tools=[server.tool()])

    (tool,) = tenant_env.admin.get(f"/v1/agents/{agent}").spec["tools"]
    assert [entry["remote_name"] for entry in tool["snapshot"]] == ["a", "b"]


def test_no_data_is_dropped_or_repeated(tenant_env, api, model, server):
    def make_resource(**fields):
        return {"type": "resource", "resource": {"uri": "demo://a"} | fields}

    csv = make_resource(
        mimeType="text/csv; charset=latin-1", blob=encode_base64(b"a,\xe9").rstrip("=")
    )
    total = {"structuredContent": {"total": 3}}
    cases = [
        ({"content": [make_text("Found 3.")], **total}, 'Found 3.\n{"total":3}'),
        ({"content": [make_text('{ "total": 3 }')], **total}, '{ "total": 3 }'),
        ({"content": [make_text("3")], "structuredContent": {"result": "3"}}, "3"),
        ({"content": None, **total}, '{"total":3}'),
        ({"content": [csv]}, "a,é"),
        ({"content": [{"type": "json", "json": [1]}]}, '{"type":"json","json":[1]}'),
        ({"toolResult": 5}, '{"toolResult":5}'),
        (
            {"content": [make_resource(text="1"), make_resource(uri="demo://b", text="2")]},
            "[demo://a]\n1\n[demo://b]\n2",
        ),
    ]
    uses = [("mock_echo", {"result": result}) for result, _ in cases]

    results = run_tool_calls(api, model, tenant_env.put_agent(tools=[server.tool()]), *uses)

    assert [result["content"] for result in results] == [expected for _, expected in cases]
    assert not any(result.get("is_error") for result in results)


def test_a_rejected_call_is_reported_as_not_called(tenant_env, api, model, server):
    invalid = {"code": -32602, "message": "No session_id", "data": ["id"]}
    not_called = [
        ({"status": 403}, "HTTP 403 (Retry-After: 7) Slow down."),
        ({"status": 429}, "HTTP 429 (Retry-After: 7) Slow down."),
        ({"status": 400, "error": invalid}, 'HTTP 400 No session_id ["id"].'),
        ({"error": invalid}, 'the server says: No session_id ["id"].'),
        ({"error": {"code": -32601, "message": "Unknown"}}, "the server says: Unknown."),
    ]
    unknown = [
        {"status": 502},
        {"error": {"code": -32603, "message": "Crashed"}},
        {"error": {"code": -32602, "message": "Output validation error: no total"}},
    ]
    uses = [("mock_act", input) for input in [*(input for input, _ in not_called), *unknown]]

    results = run_tool_calls(api, model, tenant_env.put_agent(tools=[server.tool()]), *uses)

    contents = [result["content"] for result in results]
    assert contents[:5] == [f"The tool was not called: {cause}" for _, cause in not_called]
    assert all("outcome is unknown" in content for content in contents[5:])
    assert len(server.get_requests("tools/call")) == len(uses)


def test_lone_surrogate_in_a_result_is_replaced(tenant_env, api, model, server):
    agent = tenant_env.put_agent(tools=[server.tool()])

    (result,) = run_tool_calls(api, model, agent, ("mock_act", {"fault": "surrogate"}))

    assert result["content"] == "😀 \\ud83d \ufffd"


def test_a_moved_endpoint_is_followed(tenant_env, api, model, server):
    agent = tenant_env.put_agent(tools=[server.tool(url=f"{server.url}/moved")])

    (result,) = run_tool_calls(api, model, agent, ("mock_act", {}))

    assert (result["content"], len(server.get_requests("tools/call"))) == ("done", 1)


def test_a_wrong_url_names_both_transports(tenant_env, server, tools):
    with pytest.raises(ApiError, match=r"neither Streamable HTTP nor the legacy SSE.*HTTP 404"):
        tenant_env.put_agent(tools=[server.tool(url=f"{tools.url}/nowhere")])


def test_headers_cannot_reference_tool_input(tenant_env, server):
    with pytest.raises(ApiError, match="can contain only"):
        tenant_env.put_agent(tools=[server.tool(headers={"X-Id": "{id}"})])
