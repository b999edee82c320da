"""Limits `$ref` expansion, which can make validation against a short schema exponentially slow."""

from collections.abc import Iterator
from itertools import islice, product
from typing import Any
from urllib.parse import unquote

_MAX_VALUES = 100_000
_MAX_VISITS = 100_000
_IN_PLACE_APPLICATORS = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_CHILD_APPLICATORS = (
    *("items", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_UNSUPPORTED_KEYWORDS = ("$dynamicRef", "$recursiveRef", "$id")


def check_expansion(schema: dict[str, Any]) -> None:
    """Reject a `schema` that is too large with its `$ref`s expanded. A cycle counts once."""
    value_counts: dict[int, int] = {}

    def count_values(node: Any) -> int:
        if not isinstance(node, dict | list):
            return 1
        if id(node) not in value_counts:
            value_counts[id(node)] = 1
            children = (
                node if isinstance(node, list) else [*node.values(), *_resolve_ref(schema, node)]
            )
            value_counts[id(node)] += sum(map(count_values, children))
        return value_counts[id(node)]

    try:
        is_within_limit = count_values(schema) <= _MAX_VALUES
    except RecursionError:
        is_within_limit = False
    if not is_within_limit:
        raise ValueError(f"is too deep, or has over {_MAX_VALUES:,} values, with $ref expanded")


def is_within_validation_limit(schema: dict[str, Any], value: Any) -> bool:
    """Whether validating `value` takes at most `_MAX_VISITS` subschema visits.

    With a recursive `schema`, the count can multiply at each level of `value`.
    """
    stack: list[tuple[Any, Any, tuple[int, ...]]] = [(schema, value, ())]
    visit_count = 0
    while stack and visit_count <= _MAX_VISITS:
        node, instance, path = stack.pop()
        if isinstance(node, dict) and id(node) not in path:
            previous_size = len(stack)
            path = (*path, id(node))
            in_place_subschemas = _list_in_place_subschemas(schema, node)
            stack += [(subschema, instance, path) for subschema in in_place_subschemas]
            child_pairs = islice(_pair_child_subschemas(node, instance), _MAX_VISITS + 1)
            stack += [(subschema, child, ()) for subschema, child in child_pairs]
            visit_count += len(stack) - previous_size
    return visit_count <= _MAX_VISITS


def _list_in_place_subschemas(schema: dict[str, Any], node: dict[str, Any]) -> list[Any]:
    combined = _list_subschemas(node, *_IN_PLACE_APPLICATORS)
    return [
        *_resolve_ref(schema, node),
        *combined,
        *_list_named_subschemas(node, "dependentSchemas", "dependencies"),
    ]


def _pair_child_subschemas(node: dict[str, Any], value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each subschema of `node` with each child of `value` that it may apply to."""
    subschemas = [
        *_list_subschemas(node, *_CHILD_APPLICATORS),
        *_list_named_subschemas(node, "patternProperties"),
    ]
    if isinstance(value, list):
        yield from zip(_list_subschemas(node, "prefixItems"), value, strict=False)
        yield from product(subschemas, value)
    elif isinstance(value, dict):
        if isinstance(properties := node.get("properties"), dict):
            yield from ((properties[key], value[key]) for key in properties.keys() & value.keys())
        yield from product(subschemas, value.values())


def _list_subschemas(node: dict[str, Any], *keywords: str) -> list[Any]:
    subschemas = []
    for keyword in keywords:
        if keyword in node:
            value = node[keyword]
            subschemas += value if isinstance(value, list) else [value]
    return subschemas


def _list_named_subschemas(node: dict[str, Any], *keywords: str) -> list[Any]:
    mappings = (mapping for mapping in map(node.get, keywords) if isinstance(mapping, dict))
    return [subschema for mapping in mappings for subschema in mapping.values()]


def _resolve_ref(schema: dict[str, Any], node: dict[str, Any]) -> list[Any]:
    for keyword in _UNSUPPORTED_KEYWORDS:
        if isinstance(node.get(keyword), str) and not (keyword == "$id" and node is schema):
            raise ValueError(f"cannot use {keyword} there; refer to a part with $ref")
    if not isinstance(reference := node.get("$ref"), str):
        return []
    start, *steps = unquote(reference).split("/")
    if start != "#":
        raise ValueError("a $ref must be '#' or begin with '#/'")
    target: Any = schema
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except LookupError, TypeError, ValueError:
        raise ValueError(f"the $ref {reference[:100]!r} cannot be resolved") from None
    return [target]
