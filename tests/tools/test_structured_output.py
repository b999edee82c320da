"""A run of an agent with an `output_schema` outputs JSON that matches it, or fails."""

import json
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from app.providers.output_format import reduce_schema
from app.simulator.client import Reply
from tests.harness import MODEL, Api, create_http_client

SCHEMA = {
    "type": "object",
    "properties": {"total": {"type": "integer"}},
    "required": ["total"],
    "additionalProperties": False,
}


@pytest.fixture
def agent(tenant_env):
    return tenant_env.put_agent(output_schema=SCHEMA, tools=[{"type": "clock"}])


def test_output_is_parsed_after_tool_calls(api, agent, model):
    events = api.stream_run(agent).read()

    final_event = events[-1].data
    assert len(events.filter_by_name("tool.completed")) == 1
    assert final_event.output_json == api.get_run(final_event.run_id).output_json == {"total": 1}
    assert model.calls()[0].request["output_config"]["format"]["schema"] == SCHEMA


def test_validation_errors_are_sent_to_the_model(api, agent, model):
    model.script('{"total": "two"}', '{"total": 2}')

    run = api.run(agent)

    assert (run.output, run.output_json) == ('{"total": 2}', {"total": 2})
    assert "is not of type" in str(model.calls()[1].request["messages"][-1])


def test_third_invalid_output_fails_the_run(api, agent, model):
    model.script("Two", '{"total": NaN}', "[]", '{"total": 2}')

    run = api.run(agent)

    assert (run.error.code, run.output_json) == ("invalid_output", None)
    assert api.run(agent, session_id=run.session_id).output_json == {"total": 2}


class Address(BaseModel):
    city: str = Field(min_length=1, max_length=40)


class Card(BaseModel):
    kind: Literal["card"]
    digits: str = Field(pattern=r"^\d{4}$")


class Cash(BaseModel):
    kind: Literal["cash"]


class Order(BaseModel):
    total: int = Field(ge=1, le=100, description="In euros")
    address: Address | None = None
    payment: Card | Cash = Field(discriminator="kind")
    position: tuple[float, float] = (0, 0)
    tags: set[str] = Field(set(), max_length=3)
    price: Decimal = Decimal(1)


class Comment(BaseModel):
    replies: list[Comment]


class Thread(BaseModel):
    first: Comment


class Tally(BaseModel):
    counts: dict[str, int]


def test_pydantic_schema_is_reduced_and_output_validated_against_the_original(
    tenant_env, api, model
):
    outputs = [{"total": total, "payment": {"kind": "cash"}} for total in (101, 100)]
    model.script(*map(json.dumps, outputs))

    run = api.run(tenant_env.put_agent(output_schema=Order.model_json_schema()))

    assert (run.output_json, model.bill().errors) == (outputs[1], 0)
    sent = model.calls()[0].request["output_config"]["format"]["schema"]
    assert sent["properties"]["total"]["description"].startswith("In euros")
    assert '"maximum":100' in sent["properties"]["total"]["description"]


@pytest.mark.parametrize(
    ("schema", "output"),
    [
        (Thread.model_json_schema(), {"first": {"replies": [{"replies": []}]}}),
        (Tally.model_json_schema(), {"counts": {"a": 1}}),
        ({"type": "object", "properties": {f"p{n}": {"type": "null"} for n in range(25)}}, {}),
    ],
    ids=["recursive", "map", "25 optional"],
)
def test_a_schema_that_the_provider_cannot_enforce_is_stated_in_the_prompt(
    tenant_env, api, model, schema, output
):
    fields = {"prompt": tenant_env.agent, "models": [MODEL], "accounts": [tenant_env.account.id]}
    saved = tenant_env.admin.put(
        f"/v1/admin/agents/{tenant_env.agent}", **fields, output_schema=schema
    )
    model.script("[]", f"```json\n{json.dumps(output)}\n```")

    run = api.run(tenant_env.agent)

    assert (run.output_json, json.loads(run.output)) == (output, output)
    assert any("cannot enforce" in warning for warning in saved.warnings)
    request = model.calls()[0].request
    assert ("output_config" in request, "JSON Schema" in str(request["system"])) == (False, True)


def test_truncated_json_doubles_max_tokens_and_then_fails_as_truncated(tenant_env, api, model):
    model.script(Reply(content='{"total": 1', stop_reason="max_tokens", times=None))

    run = api.run(tenant_env.put_agent(output_schema=SCHEMA, max_tokens=100))

    assert run.error.code == "output_truncated"
    assert [call.request["max_tokens"] for call in model.calls()] == [100, 200, 400]


@pytest.fixture
def provider(model):
    with create_http_client() as http:
        yield Api(http, model.url, model.key)


leaves = st.sampled_from(
    [
        {"type": "integer", "exclusiveMinimum": 0, "multipleOf": 2},
        {"type": "string", "maxLength": 5, "format": "password", "pattern": "^(?!x)"},
        {"type": ["string", "null"], "format": "date", "x-unit": "day"},
        {"enum": ["a", 1], "title": "Choice"},
        {"const": "a", "not": {"type": "null"}},
        {"$ref": "#/$defs/id", "description": "An id"},
        {"$ref": "#/properties/first"},
    ]
)
schemas = st.recursive(
    leaves,
    lambda inner: st.one_of(
        inner.map(lambda child: {"type": "array", "items": child, "minItems": 2}),
        inner.map(lambda child: {"allOf": [child], "default": 1}),
        st.lists(inner, min_size=1, max_size=2).map(lambda child: {"oneOf": child}),
        st.lists(inner, min_size=1, max_size=2).map(lambda e: {"type": "array", "prefixItems": e}),
        st.dictionaries(st.sampled_from(["type", "title", "a"]), inner, min_size=1).map(
            lambda child: {"type": "object", "properties": child, "minProperties": 1}
        ),
    ),
    max_leaves=6,
)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(schemas)
def test_the_provider_accepts_any_reduced_schema_and_reducing_again_changes_nothing(
    provider, schema
):
    properties = {"first": {"type": "number", "minimum": 0}, "second": schema}
    root = {"type": "object", "properties": properties, "$defs": {"id": {"type": "string"}}}

    reduced = reduce_schema(root)

    body = {"model": "claude-sonnet-5-6", "messages": [{"role": "user", "content": "Hi"}]}
    body["output_config"] = {"format": {"type": "json_schema", "schema": reduced}}
    assert provider.post("/v1/messages/count_tokens", **body).input_tokens
    assert reduce_schema(reduced) is reduced
