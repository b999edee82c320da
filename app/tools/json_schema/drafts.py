"""Conversion of older JSON Schema drafts and OpenAPI 3.0 schemas to draft 2020-12.

The provider rejects every request that has a tool schema in another dialect.
"""

from functools import cache
from typing import Any
from urllib.parse import quote, unquote, urljoin

import jsonschema_rs

from app.tools.json_schema.pattern_limits import has_valid_syntax, translate_pattern

type Pointer = tuple[str, ...]

_DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
_SCHEMA_KEYWORDS = frozenset(
    {"items", "contains", "unevaluatedItems", "not", "if", "then", "else", "contentSchema"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
_LIST_KEYWORDS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
_MAP_KEYWORDS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
)
_ANNOTATION_TYPES = {
    **dict.fromkeys(("title", "description", "$comment", "format"), str),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_UNION_KEYWORDS = frozenset({"$ref", "allOf", "anyOf", "oneOf", "const"})
"""A nullable schema with one of these keywords must be wrapped in an `anyOf` to allow null."""


def convert_to_draft_2020(
    schema: dict[str, Any], invalid_patterns: list[str] | None = None
) -> dict[str, Any]:
    """Return the schema in draft 2020-12, with its key order kept and each local `$ref` a pointer.

    The function is idempotent and does not modify `schema`. It leaves invalid keywords that have
    no evident meaning for `check_schema` to report. If `invalid_patterns` is given, each
    `pattern` that cannot be compiled is moved to it.
    """
    converter = _Converter(invalid_patterns)
    converted: dict[str, Any] = converter.convert_node(schema, (), (), "")
    converter.rewrite_references()
    return converted


def convert_if_invalid(schema: dict[str, Any]) -> dict[str, Any]:
    """Convert a stored schema only if it is invalid, as a valid one is in cached prefixes."""
    return schema if _compile_meta_schema().is_valid(schema) else convert_to_draft_2020(schema)


@cache
def _compile_meta_schema() -> jsonschema_rs.Validator:
    return jsonschema_rs.Draft202012Validator({"$ref": _DRAFT_2020}, offline=True)


class _Converter:
    """Records the new pointer of each subschema, so that references can be rewritten."""

    def __init__(self, invalid_patterns: list[str] | None) -> None:
        self._invalid_patterns = invalid_patterns
        self._new_pointers: dict[Pointer, Pointer] = {}
        self._pointers_by_uri: dict[str, Pointer] = {"": ()}
        self._references: list[tuple[dict[str, Any], str]] = []

    def convert_node(
        self, node: Any, old_pointer: Pointer, new_pointer: Pointer, base_uri: str
    ) -> Any:
        self._new_pointers[old_pointer] = new_pointer
        if not isinstance(node, dict):
            return node
        node = _drop_empty_keywords(node)
        base_uri = self._extract_identifiers(node, old_pointer, base_uri)
        is_nullable = False
        if isinstance(node.get("nullable"), bool):
            is_nullable = node.pop("nullable") and bool(old_pointer)  # The root is never nullable.
        needs_union = is_nullable and not node.keys().isdisjoint(_UNION_KEYWORDS)
        if needs_union:
            new_pointer = (*new_pointer, "anyOf", "0")
        elif is_nullable:
            _allow_null(node)
        _convert_assertions(node)
        if self._invalid_patterns is not None and _has_invalid_pattern(node):
            self._invalid_patterns.append(node.pop("pattern"))
        converted = self._convert_subschemas(node, old_pointer, new_pointer, base_uri)
        if isinstance(converted.get("$ref"), str):
            self._references.append((converted, base_uri))
        return {"anyOf": [converted, {"type": "null"}]} if needs_union else converted

    def rewrite_references(self) -> None:
        for node, base_uri in self._references:
            uri, fragment = _resolve_uri(base_uri, node["$ref"])
            first, *steps = unquote(fragment).split("/")
            start = self._pointers_by_uri.get(f"{uri}#{fragment}" if first else uri)
            if start is None:
                continue
            old_pointer = (*start, *(step.replace("~1", "/").replace("~0", "~") for step in steps))
            new_pointer = self._new_pointers.get(old_pointer, old_pointer)
            if start or first or new_pointer != old_pointer or not node["$ref"].startswith("#"):
                escaped = (step.replace("~", "~0").replace("/", "~1") for step in new_pointer)
                node["$ref"] = "/".join(["#", *(quote(step, safe="$") for step in escaped)])

    def _extract_identifiers(self, node: dict[str, Any], pointer: Pointer, base_uri: str) -> str:
        """Remove the keywords that only references use, and return the base URI of `node`."""
        keyword = "$id" if "$id" in node else "id"
        if isinstance(identifier := node.get(keyword), str):
            base_uri, anchor = _resolve_uri(base_uri, identifier)
            self._pointers_by_uri.setdefault(base_uri, pointer)
            self._pointers_by_uri.setdefault(f"{base_uri}#{anchor}", pointer)
            if pointer or anchor or keyword == "id":
                del node[keyword]
        if isinstance(node.get("$anchor"), str):
            self._pointers_by_uri[f"{base_uri}#{node.pop('$anchor')}"] = pointer
        if node.get("$schema") != _DRAFT_2020:
            node.pop("$schema", None)
        node.pop("$recursiveAnchor", None)
        if "$recursiveRef" in node:
            node.setdefault("$ref", node.pop("$recursiveRef"))
        return base_uri

    def _convert_subschemas(
        self, node: dict[str, Any], old_pointer: Pointer, new_pointer: Pointer, base_uri: str
    ) -> dict[str, Any]:
        def convert_child(child: Any, old_steps: Pointer, new_steps: Pointer) -> Any:
            return self.convert_node(
                child, old_pointer + old_steps, new_pointer + new_steps, base_uri
            )

        new_names = _find_renamed_keywords(node)
        converted: dict[str, Any] = {}
        for old_name, value in node.items():
            name = new_names.get(old_name, old_name)
            if name == "additionalItems" or (name == "prefixItems" and value == []):
                continue
            if name in _SCHEMA_KEYWORDS:
                converted[name] = convert_child(value, (old_name,), (name,))
            elif name in _LIST_KEYWORDS and isinstance(value, list):
                converted[name] = [
                    convert_child(child, (old_name, str(index)), (name, str(index)))
                    for index, child in enumerate(value)
                ]
            elif name in _MAP_KEYWORDS and isinstance(value, dict):
                converted[name] = {}
                for old_key, child in value.items():
                    key = translate_pattern(old_key) if name == "patternProperties" else old_key
                    converted[name][key] = convert_child(child, (old_name, old_key), (name, key))
            else:
                converted[name] = value
        return converted


def _has_invalid_pattern(node: dict[str, Any]) -> bool:
    return isinstance(node.get("pattern"), str) and not has_valid_syntax(node["pattern"])


def _resolve_uri(base_uri: str, reference: str) -> tuple[str, str]:
    """Return the absolute URI and the fragment of `reference`."""
    uri, _, fragment = reference.partition("#")
    return urljoin(base_uri, uri), fragment


def _find_renamed_keywords(node: dict[str, Any]) -> dict[str, str]:
    new_names: dict[str, str] = {}
    if isinstance(node.get("items"), list):
        new_names |= {"items": "prefixItems", "additionalItems": "items"}
    if "$defs" not in node:
        new_names["definitions"] = "$defs"
    if "dependentSchemas" not in node:
        new_names["dependencies"] = "dependentSchemas"
    return new_names


def _drop_empty_keywords(node: dict[str, Any]) -> dict[str, Any]:
    """Copy `node`. Go writes an unset keyword as null, and PHP writes an empty object as []."""
    return {
        name: {} if name in _MAP_KEYWORDS and value == [] else value
        for name, value in node.items()
        if (value is not None or name in ("const", "default"))
        and isinstance(value, _ANNOTATION_TYPES.get(name, object))
    }


def _allow_null(node: dict[str, Any]) -> None:
    if isinstance(node.get("type"), str):
        node["type"] = [node["type"]]
    for keyword, null in (("type", "null"), ("enum", None)):
        if isinstance(values := node.get(keyword), list) and null not in values:
            node[keyword] = [*values, null]


def _convert_assertions(node: dict[str, Any]) -> None:
    """Rewrite the keywords of `node` that contain no subschema."""
    for exclusive, inclusive in _BOUNDS.items():
        if isinstance(node.get(exclusive), bool):
            is_exclusive = node.pop(exclusive)
            if is_exclusive and inclusive in node:
                node[exclusive] = node.pop(inclusive)
    if isinstance(node.get("pattern"), str):
        node["pattern"] = translate_pattern(node["pattern"])
    if node.get("type") == "any":
        del node["type"]
    if not isinstance(node.get("examples", []), list):
        node["examples"] = [node["examples"]]
    _convert_required(node)
    _split_dependencies(node)
    for keyword in ("required", "type"):
        names = node.get(keyword)
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            node[keyword] = list(dict.fromkeys(names))


def _convert_required(node: dict[str, Any]) -> None:
    """Draft 3 has `required: true` in the schema of the property."""
    if isinstance(node.get("required"), bool):
        del node["required"]
    properties = node.get("properties")
    required = node.get("required", [])
    if isinstance(properties, dict) and isinstance(required, list):
        children = {name: child for name, child in properties.items() if isinstance(child, dict)}
        if flagged := [name for name, child in children.items() if child.get("required") is True]:
            node["required"] = required + flagged


def _split_dependencies(node: dict[str, Any]) -> None:
    """Move the lists of names to `dependentRequired`. Only schemas stay in `dependencies`."""
    dependencies = node.get("dependencies")
    if not isinstance(dependencies, dict) or "dependentRequired" in node:
        return
    if name_lists := {key: value for key, value in dependencies.items() if isinstance(value, list)}:
        node["dependentRequired"] = name_lists
    node["dependencies"] = {
        key: value for key, value in dependencies.items() if key not in name_lists
    }
    if not node["dependencies"]:
        del node["dependencies"]
