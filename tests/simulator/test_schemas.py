import anthropic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.simulator.schemas import check_strict_schema
from app.simulator.wire import ApiError
from tests.simulator.support import WEATHER

STRING = {"type": "string"}


def build_object(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def as_output(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def as_strict_tool(schema):
    return {"tools": [WEATHER | {"input_schema": schema, "strict": True}]}


@pytest.mark.parametrize("build_params", [as_output, as_strict_tool])
@pytest.mark.parametrize(
    ("property_schema", "expected_message"),
    [
        ({"type": "object"}, "'additionalProperties' must be"),
        ({"type": ["object", "null"], "additionalProperties": STRING}, "'additionalProperties'"),
        ({"type": "integer", "minimum": 0}, "'minimum'"),
        ({"type": "array", "items": STRING | {"maxLength": 5}}, "'maxLength'"),
        ({"type": "array", "items": STRING, "minItems": 2}, "'minItems'"),
        ({"type": "array", "items": STRING, "maxItems": 2}, "'maxItems'"),
        ({"oneOf": [STRING]}, "'oneOf'"),
        ({"not": STRING}, "'not'"),
        ({"anyOf": [STRING], "type": "string"}, "beside 'type'"),
        ({"allOf": [STRING, {"anyOf": [STRING]}]}, "'allOf'"),
        ({"anyOf": [{"$ref": "#"}, STRING]}, "Recursive"),
        ({"$ref": "https://schemas.example/a"}, "external"),
        (STRING | {"pattern": "^(?!a)"}, "lookarounds"),
        (STRING | {"pattern": r"(a)\1"}, "backreferences"),
        (STRING | {"format": "binary"}, "'binary'"),
        ({"enum": [[1]]}, "'enum'"),
        ({}, "type is missing"),
        ({"type": "text"}, "draft 2020-12"),
    ],
)
def test_a_schema_outside_the_subset_is_a_400(
    claude, build_params, property_schema, expected_message
):
    error = claude.create_error(**build_params(build_object(value=property_schema)))
    assert error.status_code == 400
    assert expected_message in error.api_message


@pytest.mark.parametrize("build_params", [as_output, as_strict_tool])
def test_the_subset_is_accepted(claude, build_params):
    schema = build_object(
        minimum={"$ref": "#/$defs/a~1b", "description": "A property named like a keyword"},
        repeated={"$ref": "#/$defs/a~1b"},
        optional={"anyOf": [STRING, {"type": "null"}], "default": None, "title": "Optional"},
        tags={"type": "array", "items": {"enum": ["a", 1, None]}, "minItems": 1},
        code=STRING | {"pattern": r"^(?:[(?=]|\\1|\(?=)+$", "examples": ["="]},
    )
    schema["$defs"] = {"a/b": STRING | {"format": "date"}}
    assert claude.create_raw(**build_params(schema)).status_code == 200


def test_complexity_limits_are_totals_over_the_request(claude):
    def build_optional(count):
        return build_object(**{f"p{index}": STRING for index in range(count)}) | {"required": []}

    def build_unions(count):
        return build_object(**{f"p{index}": {"type": ["string", "null"]} for index in range(count)})

    for build_schema, count, name in (build_optional, 12, "optional"), (build_unions, 8, "union"):
        tools = as_strict_tool(build_schema(count))
        assert claude.create_raw(**tools, **as_output(build_schema(count))).status_code == 200
        assert (
            name in claude.create_error(**tools, **as_output(build_schema(count + 1))).api_message
        )


def test_a_nonstandard_keyword_is_rejected_from_5_6_on(claude):
    params = as_output(build_object(value=STRING | {"nullable": True}))
    assert claude.create_raw(**params).status_code == 200
    assert "'nullable'" in claude.create_error(model="claude-sonnet-5-6", **params).api_message


def test_any_tool_schema_must_be_valid_draft_2020_12(claude):
    def build_tools(property_schema):
        draft_07 = {"$schema": "http://json-schema.org/draft-07/schema#"}
        return [WEATHER | {"input_schema": draft_07 | build_object(value=property_schema)}]

    for valid in {"type": "array", "prefixItems": [STRING]}, STRING | {"pattern": r"^[\w-.]+$"}:
        assert claude.create_raw(tools=build_tools(valid)).status_code == 200
    for invalid in {"items": [STRING]}, {"exclusiveMinimum": True}, STRING | {"required": True}:
        error = claude.create_error(tools=build_tools(invalid))
        assert error.api_message.startswith("tools.0.custom.input_schema: JSON schema is invalid")


BOUNDED_SCHEMAS = st.recursive(
    st.sampled_from([STRING | {"maxLength": 3}, {"type": "integer", "minimum": 1}]),
    lambda children: st.one_of(
        st.builds(lambda child: {"type": "array", "items": child}, children),
        st.builds(lambda child: {"anyOf": [child, {"type": "null"}]}, children),
        st.builds(lambda first, second: build_object(a=first, b=second), children, children),
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(BOUNDED_SCHEMAS)
def test_a_bound_is_found_at_any_depth_and_the_sdk_reduction_is_accepted(schema):
    with pytest.raises(ApiError, match="is not supported"):
        check_strict_schema(schema, "schema")
    assert check_strict_schema(anthropic.transform_schema(schema), "schema").optional_count == 0
