"""Every HTTP tool failure produces a result for the model, and the run continues."""

import socket

import pytest

from app.simulator.client import Reply, raw_tool_use, tool_use
from tests.harness import ApiError


def test_the_input_is_posted_and_the_body_is_the_result(tenant_env, run_tool, tools, model):
    lookup = tools.add("lookup", {"status": "shipped"})

    (result,) = run_tool(lookup.tool(), tool_use("lookup", {"id": "é"}), user="Zoë\r\n")

    (call,) = lookup.calls
    assert (call.method, call.json) == ("POST", {"id": "é"})
    assert call.headers["Content-Type"] == "application/json"
    assert call.headers["Warmloop-Tenant"] == tenant_env.tenant
    assert call.headers["Warmloop-User"] == "Zo%C3%AB%0D%0A"
    assert (result["content"], result.get("is_error")) == ('{"status": "shipped"}', None)
    assert lookup.url not in str(model.calls()[-1].request)


def test_tools_run_concurrently_and_results_keep_their_order(tenant_env, api, model, tools):
    slow, fast = tools.add("slow", "tortoise", hang=True), tools.add("fast", "hare")
    model.script(Reply(content=[tool_use("slow"), tool_use("fast"), tool_use("fast")]), "Done")
    stream = api.stream_run(tenant_env.put_agent(tools=[slow.tool(), fast.tool()]))

    assert stream.read_until("tool.completed").data.name == "fast"
    slow.wait_for_calls()
    slow.release()
    stream.read()

    results = model.calls()[-1].request["messages"][-1]["content"]
    assert [result["content"] for result in results] == ["tortoise", "hare", "hare"]
    assert len({call.headers["Idempotency-Key"] for call in slow.calls + fast.calls}) == 3


def test_invalid_tool_calls_return_errors_without_a_request(run_tool, tools):
    lookup = tools.add("lookup")
    schema = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    invalid_calls = [
        (tool_use("lookup", {"id": 7}), "id: 7 is not of type"),
        (tool_use("lookup", {}), "required"),
        (raw_tool_use("lookup", f'{{"id": {10**30}}}'), "not of type"),
        (tool_use("invented"), "no tool named 'invented'"),
        (raw_tool_use("lookup", "[1]"), "not a JSON object"),
        (raw_tool_use("lookup", '{"id": '), "not a JSON object"),
        (raw_tool_use("lookup", '{"id": NaN}'), "not a JSON object"),
        (raw_tool_use("lookup", '{"id":' * 2000 + "1" + "}" * 2000), "not a JSON object"),
    ]

    results = run_tool(lookup.tool(input_schema=schema), *(block for block, _ in invalid_calls))

    assert lookup.calls == []
    for result, (_, expected_message) in zip(results, invalid_calls, strict=True):
        assert result["is_error"]
        assert expected_message in result["content"]


@pytest.mark.parametrize(
    ("behaviour", "expected_message"),
    [
        ({"body": "Out of stock", "status": 500}, "HTTP 500: Out of stock"),
        ({"drop": True}, "outcome is unknown"),
    ],
    ids=["error", "drop"],
)
def test_a_failure_is_an_error_result_and_is_not_retried(
    run_tool, tools, behaviour, expected_message
):
    lookup = tools.add("lookup", **behaviour)

    (result,) = run_tool(lookup.tool())

    assert (result["is_error"], len(lookup.calls)) == (True, 1)
    assert expected_message in result["content"]


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
def test_no_method_is_sent_again_when_the_connection_breaks(run_tool, tools, method):
    remove = tools.add("remove", drop=True)

    (result,) = run_tool(remove.tool(method=method))

    assert (result["is_error"], len(remove.calls)) == (True, 1)


def test_unresponsive_tool_times_out(run_tool, tools):
    (result,) = run_tool(tools.add("lookup", hang=True).tool(timeout_seconds=0.2))

    assert result["is_error"]
    assert "timed out after 0.2 s" in result["content"]


@pytest.fixture
def unreachable_url():
    with socket.socket() as reserved:  # Bound but not listening, so connections are refused.
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/"


def test_an_unreachable_tool_is_reported_without_its_address(run_tool, tools, unreachable_url):
    (result,) = run_tool(tools.add("lookup").tool(url=unreachable_url))

    assert result["content"] == "The tool was not called: it could not be reached."


def test_a_failed_redirect_does_not_claim_that_the_tool_was_not_called(
    run_tool, tools, unreachable_url
):
    refund = tools.add("refund", status=303, headers={"Location": unreachable_url})

    (result,) = run_tool(refund.tool())

    assert (result["is_error"], len(refund.calls)) == (True, 1)
    assert "not called" not in result["content"]


@pytest.mark.parametrize(("status", "method"), [(307, "POST"), (303, "GET")])
def test_a_redirect_is_followed(run_tool, tools, status, method):
    moved = tools.add("moved", "Here")

    (result,) = run_tool(tools.add("lookup", status=status, headers={"Location": moved.url}).tool())

    assert (result["content"], moved.calls[0].method) == ("Here", method)


def test_a_redirect_loop_ends(run_tool, tools):
    lookup = tools.add("lookup")

    (result,) = run_tool(
        lookup.set_default_response(redirect=tools.add(redirect=lookup.url).url).tool()
    )

    assert "redirected more than" in result["content"]


@pytest.mark.parametrize(
    ("behaviour", "content"),
    [
        ({"body": "word " * 20_480}, "word " * 20_480),
        ({"body": " \n"}, "(no output)"),
        ({"body": b"caf\xe9", "headers": {"Content-Type": "text/plain; charset=latin-1"}}, "café"),
    ],
    ids=["100 KB", "blank", "latin-1"],
)
def test_a_result_reaches_the_model_as_text(run_tool, tools, behaviour, content):
    (result,) = run_tool(tools.add("lookup", **behaviour).tool())

    assert result["content"] == content


def test_long_result_is_truncated_with_a_note(run_tool, tools):
    (result,) = run_tool(tools.add("lookup", "é" * 1000).tool(max_result_bytes=100))

    assert result["content"] == "é" * 50 + "\n[The result was truncated at 100 bytes.]"


def test_self_referencing_schema_is_supported(run_tool, tools):
    schema = {"type": "object", "$ref": "#"}

    assert len(run_tool(tools.add("lookup").tool(input_schema=schema))) == 1


def test_schema_with_exponential_references_is_rejected(tenant_env, tools):
    def build_tools_with_doubling_refs(depth):
        parts = {f"n{n + 1}": {"allOf": [{"$ref": f"#/$defs/n{n}"}] * 2} for n in range(depth)}
        schema = {"type": "object", "$ref": f"#/$defs/n{depth}", "$defs": {"n0": {}} | parts}
        return [tools.add().tool(input_schema=schema)]

    tenant_env.put_agent(tools=build_tools_with_doubling_refs(5))
    with pytest.raises(ApiError, match="100,000 values"):
        tenant_env.put_agent(tools=build_tools_with_doubling_refs(40))


def test_patterns_over_the_total_compiled_size_limit_are_rejected(tenant_env, tools):
    def build_tools_with_patterns(patterns):
        schemas = ({"type": "object", "properties": {"a": {"pattern": p}}} for p in patterns)
        return [tools.add(f"t{n}").tool(input_schema=schema) for n, schema in enumerate(schemas)]

    tenant_env.put_agent(
        tools=build_tools_with_patterns(
            [*(f"^[a-z]{{1,64}}{n}$" for n in range(200)), "^.{1,5000}$"]
        )
    )
    with pytest.raises(ApiError, match="patterns compile to over"):
        tenant_env.put_agent(
            tools=build_tools_with_patterns(f"^.{{1,5000}}{n}$" for n in range(60))
        )


def test_input_with_exponential_validation_cost_is_rejected(run_tool, tools):
    schema = {"type": "object", "properties": {"x": {"allOf": [{"$ref": "#"}] * 2}}}
    uses = (raw_tool_use("lookup", '{"x":' * depth + "{}" + "}" * depth) for depth in (5, 20))

    shallow, deep = run_tool(tools.add("lookup").tool(input_schema=schema), *uses)

    assert (shallow["content"], "too deeply nested" in deep["content"]) == ("ok", True)


def test_clock_returns_the_time_in_the_users_timezone(run_tool):
    zones = [{}, {"timezone": "Asia/Kolkata"}, {"timezone": "Mars/Olympus"}]
    uses = (tool_use("now", zone) for zone in zones)

    default_zone, requested_zone, unknown = run_tool(
        {"type": "clock", "name": "now"}, *uses, timezone="Asia/Tokyo"
    )

    assert "+09:00 in Asia/Tokyo" in default_zone["content"]
    assert "+05:30 in Asia/Kolkata" in requested_zone["content"]
    assert unknown["is_error"]
