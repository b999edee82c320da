"""Mapping of an HTTP tool's input to the body, headers and query, without dropping any of it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.simulator.client import Reply, tool_use
from app.tools.specs.http import HttpTool
from tests.harness import ApiError, ToolServer
from workers.tools.http_request import build_request

SCHEMA = {"type": "object", "properties": {name: {} for name in ("id", "etag", "data", "to")}}
INPUT = {"id": 7, "etag": '"v1"', "data": [1, {"a": None}]}


def build_tool_request(input, **fields):
    defaults = {"type": "http", "name": "t", "url": "https://a.example/", "input_schema": SCHEMA}
    caller = {"warmloop.tenant": "acme", "warmloop.user": "ann"}
    return build_request(HttpTool(**defaults | fields), input, caller)


@pytest.mark.parametrize(
    ("method", "body", "expected"),
    [
        ("PATCH", "all", INPUT),
        ("PATCH", "remaining", {"data": INPUT["data"]}),
        ("PUT", "{data}", INPUT["data"]),
        ("DELETE", "{data}", INPUT["data"]),
    ],
)
def test_body_selects_what_is_sent(run_tool, tools, method, body, expected):
    task = tools.add()
    fields = {"query": {"id": "{id}"}, "headers": {"If-Match": "{etag}"}, "input_schema": SCHEMA}

    run_tool(task.tool(method=method, body=body, **fields), tool_use("lookup", INPUT))

    (call,) = task.calls
    assert (json.loads(call.body), call.query) == (expected, {"id": "7"})
    assert (call.headers["If-Match"], call.headers["Content-Type"]) == ('"v1"', "application/json")


@pytest.mark.parametrize(
    ("input", "content_type", "expected"),
    [
        ({"data": "a"}, "application/merge-patch+json", b'"a"'),
        ({"data": "a,é"}, "text/csv", "a,é".encode()),
        ({"data": None}, "application/json", b"null"),
        ({"data": []}, "application/json", b"[]"),
        ({}, "application/json", None),
    ],
)
def test_a_property_of_any_type_can_be_the_body(input, content_type, expected):
    request = build_tool_request(input, body="{data}", headers={"content-type": content_type})

    assert (request.body, request.headers) == (expected, {"content-type": content_type})


@pytest.mark.parametrize(
    "fields", [{"method": "GET"}, {"method": "DELETE"}, {"method": "POST", "body": "{data}"}]
)
def test_unreferenced_input_becomes_query_parameters(run_tool, tools, fields):
    tasks = tools.add()
    input = {"id": "a&b=c", "done": True, "to": None}

    run_tool(tasks.tool(input_schema=SCHEMA, **fields), tool_use("lookup", input))

    assert [(call.query, call.body) for call in tasks.calls] == [
        ({"id": "a&b=c", "done": "true"}, b"")
    ]


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        ({"id": 1}, "id can only be sent together with to"),
        ({"data": []}, "data is an empty list"),
        ({"owner": "bob"}, "a parameter that the tool sets"),
        ({"Owner[]": "bob"}, "a parameter that the tool sets"),
        ({"dry.run": False}, "a parameter that the tool sets"),
    ],
)
def test_input_that_would_widen_a_request_is_rejected(input, cause):
    query = {"range": "{id}..{to}", "owner": "{warmloop.user}"}

    with pytest.raises(ValueError, match=cause):
        build_tool_request(input, method="DELETE", url="https://a.example/?dry_run=1", query=query)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.dictionaries(st.text(min_size=1), st.text() | st.lists(st.text(), min_size=1)))
def test_any_input_can_be_read_back_from_the_query(input):
    query = build_tool_request(input, method="DELETE").url.query

    expected = {name: [value] if isinstance(value, str) else value for name, value in input.items()}
    assert {name: query.getall(name) for name in query} == expected


def test_input_in_a_header_stays_one_value(settings_client, run_tool, tools):
    settings_client.put("/v1/secrets/key", value="key-{id}")
    lookup = tools.add()
    headers = {
        "X-Id": "{id}",
        "X-Both": "{tenant_secret.key} {id} {warmloop.user}",
        "Cookie": "id={id}",
        "X-Missing": "{to}",
        "X-Guid": "{12-34}",
    }
    text = "é; {tenant_secret.key}"
    uses = (tool_use("lookup", {"id": id}) for id in (text, "1\r\nX-Admin: 1", "a" * 9000))

    _, *rejected = run_tool(lookup.tool(input_schema=SCHEMA, headers=headers), *uses, user="ann")

    (call,) = lookup.calls
    assert {name: call.headers.get(name) for name in headers} == {
        "X-Id": text,
        "X-Both": f"key-{{id}} {text} ann",
        "Cookie": "id=%C3%A9%3B%20%7Btenant_secret.key%7D",
        "X-Missing": None,
        "X-Guid": "{12-34}",
    }
    assert all("not called: id is sent in a header" in result["content"] for result in rejected)


def test_precondition_header_is_kept_on_cross_origin_redirect(run_tool, tools):
    with ToolServer() as other:
        moved = other.add()
        headers = {"If-Match": "{etag}", "X-Fixed": "1"}
        tool = tools.add(redirect=moved.url).tool(input_schema=SCHEMA, headers=headers)

        run_tool(tool, tool_use("lookup", INPUT))

    assert [moved.calls[0].headers.get(name) for name in headers] == ['"v1"', None]


@pytest.mark.parametrize(
    "fields", [{"body": "none"}, {"body": "{typo}"}, {"body": "{data}", "method": "GET"}]
)
def test_an_invalid_body_is_rejected_on_saving(tenant_env, tools, fields):
    with pytest.raises(ApiError, match="`body`"):
        tenant_env.put_agent(tools=[tools.add().tool(input_schema=SCHEMA, **fields)])


def test_json_in_a_string_is_parsed_where_the_schema_needs_it(run_tool, tools):
    tags = {"type": "array", "items": {"type": "string"}}
    options = {"type": "object", "properties": {"tags": tags}}
    properties = {
        "tags": tags,
        "note": {"type": "string"},
        "count": {"type": "integer"},
        "options": {"anyOf": [{"$ref": "#/$defs/options"}, {"type": "null"}]},
    }
    schema = {"type": "object", "properties": properties, "$defs": {"options": options}}
    lookup = tools.add()
    input = {"tags": '["red"]', "note": "[1]", "count": "3", "options": '{"tags": "[\\"1\\"]"}'}
    invalid = [{"tags": "red"}, {"tags": "[1]"}, {"count": "NaN"}, {"tags": "[" * 5000}]

    _, *rejected = run_tool(
        lookup.tool(input_schema=schema),
        *(tool_use("lookup", tool_input) for tool_input in [input, *invalid]),
    )

    expected = {"tags": ["red"], "note": "[1]", "count": 3, "options": {"tags": ["1"]}}
    assert [call.json for call in lookup.calls] == [expected]
    assert all("Invalid input" in result["content"] for result in rejected)


def test_an_approval_rule_sees_the_parsed_input(tenant_env, api, model, tools):
    schema = {"type": "object", "properties": {"tags": {"type": "array"}}}
    tool = tools.add().tool(input_schema=schema, approval={"when": "size(input.tags) == 1"})
    model.script(Reply(content=[tool_use("lookup", {"tags": '["red"]'})]))

    stream = api.stream_run(tenant_env.put_agent(tools=[tool]))

    assert stream.read_until("tool.called").data.input == {"tags": ["red"]}
    assert stream.read_until("approval.requested").data.input == {"tags": ["red"]}
