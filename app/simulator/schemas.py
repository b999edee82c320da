"""The provider's rules for tool schemas, and its subset for output schemas and strict tools."""

import re
from collections.abc import Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple
from urllib.parse import unquote

import jsonschema_rs
import orjson

from app.simulator.wire import Json, build_invalid_request_error

_METASCHEMA = jsonschema_rs.Draft202012Validator(
    {"$ref": "https://json-schema.org/draft/2020-12/schema"}, validate_formats=False
)
_DEFINITIONS = {"$defs", "definitions"}
_ANNOTATIONS = {
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("$schema", "$id", "$anchor", "$comment", "contentEncoding", "contentMediaType"),
}
_TYPE_KEYWORDS = {"type", "enum", "const", "anyOf", "allOf", "$ref"}
_CONSTRAINTS = {
    *_TYPE_KEYWORDS,
    *("properties", "required", "additionalProperties", "items", "minItems", "format", "pattern"),
}
_UNSUPPORTED = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength"),
    *("maxItems", "uniqueItems", "prefixItems", "unevaluatedItems"),
    *("contains", "minContains", "maxContains"),
    *("minProperties", "maxProperties", "patternProperties", "propertyNames"),
    *("unevaluatedProperties", "dependencies", "dependentRequired", "dependentSchemas"),
    *("oneOf", "not", "if", "then", "else", "$dynamicRef"),
}
_STRING_FORMATS = {
    *("date-time", "time", "date", "duration"),
    *("email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}
# Character classes and escapes match as single tokens, so their contents are not misparsed.
_REGEX_TOKEN = re.compile(
    r"\[(?:\\.|[^\]\\])*\] | (?P<unsupported> \\[1-9bBk] | \(\?<?[=!] | \(\?P= ) | \\.",
    re.VERBOSE | re.DOTALL,
)


class Complexity(NamedTuple):
    """One schema's contribution to the per-request limits."""

    optional_count: int
    union_count: int
    nonstandard_keywords: frozenset[str]


def check_draft_2020_12(schema: Json, path: str) -> None:
    """Validate against draft 2020-12, regardless of the schema's `$schema`."""
    if not _METASCHEMA.is_valid(schema):
        raise build_invalid_request_error(
            f"{path}: JSON schema is invalid. It must match JSON Schema draft 2020-12."
        )


def check_strict_schema(schema: Json, path: str) -> Complexity:
    try:
        serialized = orjson.dumps(schema)
    except orjson.JSONEncodeError as error:
        raise build_invalid_request_error(f"{path}: nested too deeply") from error
    return _check_serialized_schema(serialized, path)


@lru_cache(maxsize=1024)
def _check_serialized_schema(serialized: bytes, path: str) -> Complexity:
    root = orjson.loads(serialized)
    check_draft_2020_12(root, path)
    subschemas = dict(_walk_subschemas(root, "#"))
    optional_count = union_count = 0
    keywords: set[str] = set()
    for pointer, schema in subschemas.items():
        if violation := _find_violation(schema):
            raise build_invalid_request_error(f"{path}: {violation} (at {pointer})")
        properties = schema.get("properties", {})
        optional_count += len(properties.keys() - schema.get("required", []))
        union_count += sum(map(_is_union, properties.values()))
        keywords |= schema.keys()
    _check_references(subschemas, path)
    nonstandard = keywords - _CONSTRAINTS - _ANNOTATIONS - _DEFINITIONS
    return Complexity(optional_count, union_count, frozenset(nonstandard))


def _walk_subschemas(schema: Any, pointer: str) -> Iterator[tuple[str, Any]]:
    yield pointer, schema
    if isinstance(schema, dict):
        for child_pointer, child in _list_children(schema, pointer, "properties", *_DEFINITIONS):
            yield from _walk_subschemas(child, child_pointer)


def _list_children(schema: Json, pointer: str, *map_keywords: str) -> Iterator[tuple[str, Any]]:
    for keyword in map_keywords:
        for name, child in schema.get(keyword, {}).items():
            yield f"{pointer}/{keyword}/{name.replace('~', '~0').replace('/', '~1')}", child
    for keyword in ("anyOf", "allOf"):
        for index, child in enumerate(schema.get(keyword, [])):
            yield f"{pointer}/{keyword}/{index}", child
    if "items" in schema:
        yield f"{pointer}/items", schema["items"]


def _find_violation(schema: Any) -> str | None:
    if not isinstance(schema, dict):
        return "A boolean schema is not supported"
    if unsupported := schema.keys() & _UNSUPPORTED:
        return f"Schema keyword '{min(unsupported)}' is not supported"
    if not schema.keys() & _TYPE_KEYWORDS:
        return "Schema type is missing"
    if "anyOf" in schema and (siblings := schema.keys() & _CONSTRAINTS - {"anyOf"}):
        return f"'anyOf' is not supported beside '{min(siblings)}'"
    branches = [branch for branch in schema.get("allOf", []) if isinstance(branch, dict)]
    if len(branches) > 1 and any(branch.keys() & {"$ref", "anyOf", "allOf"} for branch in branches):
        return "'allOf' with several schemas must not contain '$ref', 'anyOf' or 'allOf'"
    types = schema.get("type", [])
    is_object = types == "object" or (isinstance(types, list) and "object" in types)
    if is_object and schema.get("additionalProperties") is not False:
        return "For 'object' type, 'additionalProperties' must be explicitly set to false"
    if schema.get("minItems", 0) > 1:
        return "For 'array' type, 'minItems' values other than 0 or 1 are not supported"
    literals = [*schema.get("enum", []), schema.get("const")]
    if any(isinstance(literal, dict | list) for literal in literals):
        return "'enum' and 'const' support only strings, numbers, booleans and null"
    if "format" in schema and schema["format"] not in _STRING_FORMATS:
        return f"Format '{schema['format']}' is not supported"
    if any(token["unsupported"] for token in _REGEX_TOKEN.finditer(schema.get("pattern", ""))):
        return "'pattern' does not support lookarounds, backreferences or word boundaries"
    return None


def _is_union(schema: Any) -> bool:
    return isinstance(schema, dict) and ("anyOf" in schema or isinstance(schema.get("type"), list))


def _check_references(subschemas: dict[str, Json], path: str) -> None:
    graph: TopologicalSorter[str] = TopologicalSorter()
    for pointer, schema in subschemas.items():
        graph.add(pointer, *dict(_list_children(schema, pointer, "properties")))
        if "$ref" in schema:
            target = unquote(schema["$ref"])
            if target not in subschemas:
                raise build_invalid_request_error(
                    f"{path}: '$ref' is external or unresolved: {target} (at {pointer})"
                )
            graph.add(pointer, target)
    try:
        graph.prepare()
    except CycleError as error:
        raise build_invalid_request_error(f"{path}: Recursive schemas are not supported") from error
