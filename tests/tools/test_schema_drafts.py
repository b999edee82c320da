"""Schemas of other dialects are converted to draft 2020-12, and accept the same values."""

import copy
import json

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.agents.schemas import AgentSpec
from app.simulator.client import tool_use
from app.tools.json_schema.drafts import convert_to_draft_2020
from app.tools.json_schema.pattern_limits import translate_pattern
from app.tools.json_schema.validator import check_schema, compile_schema, get_validation_errors
from tests.harness import ApiError

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
PAIR = {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}


def make_object(value_schema, **keywords):
    return {"type": "object", "properties": {"a": value_schema}, **keywords}


def is_valid_draft_2020(schema):
    meta_schema = {"$ref": "https://json-schema.org/draft/2020-12/schema"}
    return jsonschema_rs.is_valid(meta_schema, schema, offline=True)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (make_object(PAIR), ["x", 1, None], [1, 1]),
        (make_object(PAIR | {"additionalItems": False}), ["x", 1], ["x", 1, 2]),
        (make_object({"items": [], "additionalItems": {"type": "null"}}), [None], [1]),
        (make_object({"items": {"type": "null"}, "additionalItems": False}), [None], [1]),
        (make_object({"minimum": 0, "exclusiveMinimum": True}), 1, 0),
        (make_object({"maximum": 0, "exclusiveMaximum": False}), 0, 1),
        (make_object({"type": "string", "enum": ["x"], "nullable": True}), None, "y"),
        (make_object({"allOf": [{"type": "string"}], "nullable": True}), None, 1),
        (make_object({"$ref": "#/definitions/p/items/1"}, definitions={"p": PAIR}), 1, "x"),
        (make_object({"$ref": "#/definitions/a~1%20"}, definitions={"a/ ": PAIR}), ["x"], [1]),
        (make_object({"$ref": "#p"}, definitions={"p": PAIR | {"id": "#p"}}), ["x"], [1]),
        (make_object({"$id": "T", "type": "array", "items": {"$ref": "T"}}), [[]], [1]),
        (make_object({"$id": "#/properties/a", "type": "null"}, **{"$id": "urn:a"}), None, 1),
        (make_object({"$recursiveRef": "#"}, **{"$recursiveAnchor": True}), {"a": {}}, {"a": 1}),
        (make_object({"dependencies": {"b": ["c"], "d": False}}), {"b": 1, "c": 1}, {"b": 1}),
        (make_object({"properties": {"b": {"type": "any", "required": True}}}), {"b": 1}, {}),
        (make_object({"required": ["b", "b"], "properties": [], "examples": 1}), {"b": 1}, {}),
        (make_object({"type": "null", "required": None, "description": 5}), None, 1),
        (make_object({"pattern": r"^[\w-.]+$"}), "a-b.c", "a,b"),
        (make_object({"patternProperties": {r"^[\d-x]$": False}}), {"y": 1}, {"-": 1}),
    ],
)
def test_a_converted_schema_has_the_same_meaning(schema, valid, invalid):
    original = copy.deepcopy(schema)

    converted = check_schema(convert_to_draft_2020(schema))

    validator = compile_schema(converted)
    assert is_valid_draft_2020(converted)
    assert get_validation_errors(validator, {"a": valid}) == ""
    assert get_validation_errors(validator, {"a": invalid}) != ""
    assert convert_to_draft_2020(converted) == converted
    assert schema == original


def test_names_and_values_that_look_like_keywords_are_unchanged():
    data = {"items": [1], "nullable": True, "$ref": "#/definitions/x", "id": "x", "title": None}
    properties = {name: {"const": data, "default": None} for name in ("definitions", "id", "items")}
    schema = {"required": ["id"], "properties": properties, "type": "object"}

    assert json.dumps(convert_to_draft_2020(schema)) == json.dumps(schema)


NUMBERS = st.integers(0, 2)
KEYS = st.sampled_from(["a", "items"])
VALUES = st.recursive(
    NUMBERS | st.none(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(KEYS, values),
    max_leaves=5,
)
DRAFT_4_SCHEMAS = st.recursive(
    st.fixed_dictionaries({"minimum": NUMBERS, "exclusiveMinimum": st.booleans()})
    | st.fixed_dictionaries({"type": st.sampled_from(["null", "array", "integer"])}),
    lambda schemas: st.fixed_dictionaries(
        {},
        optional={
            "items": schemas | st.lists(schemas, min_size=1, max_size=2),
            "additionalItems": schemas | st.booleans(),
            "properties": st.dictionaries(KEYS, schemas),
            "dependencies": st.dictionaries(KEYS, schemas | st.just(["a"])),
            "not": schemas,
        },
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(DRAFT_4_SCHEMAS, st.lists(VALUES, min_size=5, max_size=5))
def test_any_draft_4_schema_accepts_the_same_values_once_converted(definition, values):
    schema = {"$schema": DRAFT_4, "$ref": "#/definitions/d", "definitions": {"d": definition}}

    converted = convert_to_draft_2020(schema)

    before, after = jsonschema_rs.validator_for(schema), jsonschema_rs.validator_for(converted)
    assert is_valid_draft_2020(converted)
    assert list(map(after.is_valid, values)) == list(map(before.is_valid, values))


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r"^[.-\w]+$", "a-.", "/"),
        (r"^[^\s-_]+$", "ab", "a-b"),
        (r"^[a-c-\d]+$", "b-1", "d"),
        (r"^(?!-)[\w-.]{2,3}$", "a-", "-a"),
        (r"^/{id}/\d{2}$", "/{id}/12", "/id/12"),
        (r"^\<\e\>$", "<e>", "e"),
        (r"^\p{Lu}\u{e9}\x41\Z", "ÉéA", "ÉéAZ"),
    ],
)
def test_ecmascript_patterns_match_as_in_javascript(pattern, matching, other):
    validator = jsonschema_rs.validator_for({"pattern": translate_pattern(pattern)})

    assert (validator.is_valid(matching), validator.is_valid(other)) == (True, False)


@pytest.mark.parametrize("kind", ["http", "client"])
def test_a_tool_schema_is_converted_on_saving(tenant_env, api, model, tools, kind):
    schema = make_object({"$ref": "#/definitions/p"}, definitions={"p": PAIR})
    tool = tools.add().tool() if kind == "http" else {"type": "client", "name": "lookup"}

    model.script("Done")

    run = api.run(
        tenant_env.put_agent(tools=[tool | {"input_schema": schema | {"$schema": DRAFT_7}}])
    )

    expected = {"$defs": {"p": {"type": "array", "prefixItems": PAIR["items"]}}}
    sent = model.calls()[0].request["tools"][0]["input_schema"]
    assert (run.status, sent) == ("completed", make_object({"$ref": "#/$defs/p"}, **expected))


def test_input_is_checked_against_the_converted_schema(run_tool, tools):
    uses = (tool_use("lookup", {"a": pair}) for pair in (["x", 1], [1, "x"]))

    valid, invalid = run_tool(tools.add().tool(input_schema=make_object(PAIR)), *uses)

    assert valid["content"] == "ok"
    assert "a/0: 1 is not of type" in invalid["content"]


@pytest.mark.parametrize("value_schema", [{"type": "int"}, {"pattern": "("}, {"minimum": "1"}])
def test_a_schema_with_no_evident_meaning_is_rejected(tenant_env, tools, value_schema):
    with pytest.raises(ApiError, match="not a usable JSON Schema"):
        tenant_env.put_agent(tools=[tools.add().tool(input_schema=make_object(value_schema))])


@pytest.mark.parametrize("kind", ["client", "mcp"])
def test_a_stored_schema_changes_only_if_the_provider_would_reject_it(kind):
    def load_schema(schema):
        tool = {"name": "t", "description": "", "input_schema": schema}
        if kind == "mcp":
            snapshot = [tool | {"remote_name": "t", "effect": "once"}]
            tool = {"name": "t", "url": "https://example.com/", "snapshot": snapshot}
        spec = {"prompt": "p", "models": ["m"], "tools": [tool | {"type": kind}]}
        return AgentSpec.load_stored(spec).tools[0].list_definitions()[0]["input_schema"]

    accepted = {"$schema": DRAFT_7, **make_object({"nullable": True}, definitions={"d": {}})}

    assert json.dumps(load_schema(accepted)) == json.dumps(accepted)
    assert is_valid_draft_2020(load_schema(make_object(PAIR) | {"$schema": DRAFT_7}))


def test_the_pattern_budget_does_not_apply_to_a_stored_agent():
    schema = make_object({"anyOf": [{"pattern": f"^.{{1,5000}}{n}$"} for n in range(60)]})
    tool = {"type": "client", "name": "t", "input_schema": schema}

    spec = AgentSpec.load_stored({"prompt": "p", "models": ["m"], "tools": [tool]})

    assert spec.tools[0].input_schema == schema
