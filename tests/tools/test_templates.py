"""URL templates encode each model-supplied value as a single component."""

import pytest

from app.simulator.client import tool_use
from app.tools.templates import expand_url
from tests.harness import ApiError, generate_unique_id

SCHEMA = {"type": "object", "properties": {"id": {}, "q": {}, "tags": {}, "warmloop.user": {}}}


@pytest.mark.parametrize(
    ("method", "body"), [("GET", b""), ("DELETE", b""), ("PATCH", b'{"q":"a&b=c d+"}')]
)
def test_the_method_decides_whether_there_is_a_body(run_tool, tools, method, body):
    lookup = tools.add()
    tool = lookup.tool(method=method, input_schema=SCHEMA, query={"q": "{q}", "id": "{id}"})

    run_tool(tool, tool_use("lookup", {"q": "a&b=c d+"}))

    (call,) = lookup.calls
    assert (call.method, call.query, call.body) == (method, {"q": "a&b=c d+"}, body)


def test_path_value_cannot_escape_its_segment(run_tool, tools):
    base = f"/{generate_unique_id('orders')}"
    order = tools.add(path=f"{base}/a?b=1#c%2e{{q}}")
    tool = order.tool(url=f"{tools.url}{base}/{{id}}", input_schema=SCHEMA)
    ids = ["a?b=1#c%2e{q}", "..", "../admin", "a\\..", "", None]

    results = run_tool(tool, *(tool_use("lookup", {"id": id, "q": "x"}) for id in ids))

    assert [call.query for call in order.calls] == [{}]
    assert ["not called" in result["content"] for result in results] == [False] + [True] * 5


@pytest.mark.parametrize(
    ("url", "values", "expanded"),
    [
        ("https://a.example/{id}/x", {"id": "é/ @"}, "https://a.example/%C3%A9%2F%20%40/x"),
        ("https://a.example?v=1", {"tags": ["a,b", 2]}, "https://a.example/?v=1&tag=a,b&tag=2"),
        ("https://a.example/?id={id}", {"id": "1&x=2"}, "https://a.example/?id=1%26x%3D2"),
        ("https://Bücher.example/{id}", {"id": True}, "https://xn--bcher-kva.example/true"),
    ],
)
def test_values_are_encoded(url, values, expanded):
    assert str(expand_url(url, {"tag": "{tags}"}, values)) == expanded


def test_the_model_cannot_forge_the_caller(tenant_env, run_tool, tools):
    lookup = tools.add()
    query = {"user": "{warmloop.user}", "tenant": "{warmloop.tenant}"}
    tool = lookup.tool(input_schema=SCHEMA, query=query)
    forged = tool_use("lookup", {"warmloop.user": "bob", "warmloop.tenant": "other"})

    run_tool(tool, forged, user="ann")
    (anonymous,) = run_tool(tool, forged)

    (call,) = lookup.calls
    assert call.query == {"user": "ann", "tenant": tenant_env.tenant}
    assert anonymous["is_error"]


def test_invalid_tool_is_rejected_on_save(tenant_env, tools):
    invalid_fields = {
        "host of `url`": {"url": "https://{id}.example.com/"},
        "{typo} is not a property": {"query": {"q": "{typo}"}},
        "{secret.key} is not a property": {"url": "https://example.com/{secret.key}"},
        "cannot set the header": {"headers": {"warmloop-user": "bob"}},
        "can contain only": {"headers": {"X-Order": "{typo}"}},
        "stored in plaintext": {"headers": {"Authorization": "Bearer abc"}},
        "printable": {"headers": {"X-A": "1\r\nX-B: 2"}},
        "effect: read": {"cache_seconds": 5},
    }
    for expected_message, fields in invalid_fields.items():
        with pytest.raises(ApiError) as error:
            tenant_env.put_agent(tools=[tools.add().tool(input_schema=SCHEMA, **fields)])
        assert expected_message in error.value.message
