"""Reduces a JSON Schema to the subset that the provider accepts as an output format.

A schema within the subset is unchanged. Other constraints move to the description, and the output
is validated against the original. The SDK's `transform_schema` is unsuitable: it rewrites valid
schemas, passes recursive ones through, and reduces a map to an object that can only be empty.
"""

import re
from typing import Any
from urllib.parse import unquote

from app.core.sanitize import dumps

_MAX_OPTIONAL_PROPERTIES = 24
_MAX_UNION_PROPERTIES = 16
_DEFINITIONS = ("$defs", "definitions")
_DEFINITION_REFERENCE = re.compile(r"#/(\$defs|definitions)/[^/]+")
_FORMATS = (
    *("date-time", "time", "date", "duration"),
    *("email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
)
# Lookarounds, flags, backreferences, word boundaries, Unicode classes and long repeats.
_UNSUPPORTED_PATTERN = re.compile(r"\(\?(?!:)|\\[1-9bBkpPAZz]|\{\d*,?\d{3}")
_ANNOTATIONS = ("title", "description", "default")
_OMITTED = ("$schema", "$id", "$comment", "discriminator", *_DEFINITIONS)
_TYPING_KEYWORDS = {"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}


class UnsupportedSchema(ValueError):
    """The schema cannot be expressed as an output format."""


def reduce_schema(schema: dict[str, Any]) -> dict[str, Any]:
    reducer = _Reducer(schema)
    reduced = reducer.reduce(schema)
    if reducer.optional_count > _MAX_OPTIONAL_PROPERTIES:
        raise UnsupportedSchema(f"it has more than {_MAX_OPTIONAL_PROPERTIES} optional properties")
    if reducer.union_count > _MAX_UNION_PROPERTIES:
        raise UnsupportedSchema(f"it has more than {_MAX_UNION_PROPERTIES} union-typed properties")
    reduced |= reducer.definitions
    return schema if reduced == schema else reduced


class _Reducer:
    def __init__(self, root: dict[str, Any]) -> None:
        self.optional_count = 0
        self.union_count = 0
        self.definitions: dict[str, dict[str, Any]] = {}
        self._root = root
        self._open_references = {"#"}

    def reduce(self, node: Any) -> dict[str, Any]:
        if not isinstance(node, dict):
            raise UnsupportedSchema("it has a value with no type")
        remaining = {key: value for key, value in node.items() if key not in _OMITTED}
        annotations = {key: remaining.pop(key) for key in _ANNOTATIONS if key in remaining}
        reduced = self._reduce_structure(remaining) | annotations
        if remaining:
            parts = [reduced.get("description"), f"Constraints: {dumps(remaining)}"]
            reduced["description"] = "\n\n".join(filter(None, parts))
        return reduced

    def _reduce_structure(self, node: dict[str, Any]) -> dict[str, Any]:
        """Removes from `node` the keywords that the result expresses."""
        if "properties" in node and node.keys() & {"$ref", "allOf"}:
            raise UnsupportedSchema("it has properties beside $ref or allOf")
        if "$ref" in node:
            return self._reduce_reference(node.pop("$ref"))
        if "allOf" in node and "type" not in node:
            if len(branches := node.pop("allOf")) != 1:
                raise UnsupportedSchema("it has an allOf of several schemas")
            return self.reduce(branches[0])
        for keyword in ("anyOf", "oneOf"):
            branches = node.get(keyword)
            if branches and "properties" in node and any(map(_adds_properties, branches)):
                raise UnsupportedSchema(f"it has properties both in and beside {keyword}")
            if branches and "properties" not in node and all(map(_has_type, branches)):
                node.pop("type", None)
                return {"anyOf": [self.reduce(branch) for branch in node.pop(keyword)]}
        return self._reduce_typed(node)

    def _reduce_typed(self, node: dict[str, Any]) -> dict[str, Any]:
        type_keywords = node.keys() & {"type", "enum", "const"}
        reduced: dict[str, Any] = {
            key: node.pop(key) for key in sorted(type_keywords, reverse=True)
        }
        if "properties" in node:
            reduced.setdefault("type", "object")
        if not reduced:
            raise UnsupportedSchema("it has a value with no type")
        literals = [*reduced.get("enum", ()), reduced.get("const")]
        if any(isinstance(value, dict | list) for value in literals):
            raise UnsupportedSchema("it has an enum or const that is an object or an array")
        declared = reduced.get("type")
        types = declared if isinstance(declared, list) else [declared]
        if "object" in types:
            reduced |= self._reduce_object(node)
        if "array" in types:
            reduced |= self._reduce_array(node)
        if node.get("format") in _FORMATS:
            reduced["format"] = node.pop("format")
        if "pattern" in node and not _UNSUPPORTED_PATTERN.search(node["pattern"]):
            reduced["pattern"] = node.pop("pattern")
        return reduced

    def _reduce_object(self, node: dict[str, Any]) -> dict[str, Any]:
        properties, required = node.get("properties", {}), node.get("required", [])
        additional = node.pop("additionalProperties", True)
        is_map = _has_type(additional) or (additional is not False and not properties)
        if is_map or "patternProperties" in node or set(required) - properties.keys():
            raise UnsupportedSchema("it has an object whose keys are not all listed")
        if node.keys() & {"allOf", "then", "else", "dependentSchemas"}:
            raise UnsupportedSchema("it has an object with conditional or merged properties")
        reduced: dict[str, Any] = {}
        if node.pop("properties", None) is not None:
            reduced["properties"] = {
                name: self.reduce(subschema) for name, subschema in properties.items()
            }
        if node.pop("required", None) is not None:
            reduced["required"] = required
        for name, subschema in reduced.get("properties", {}).items():
            self.optional_count += name not in required
            self.union_count += "anyOf" in subschema or isinstance(subschema.get("type"), list)
        return reduced | {"additionalProperties": False}

    def _reduce_array(self, node: dict[str, Any]) -> dict[str, Any]:
        items = node.pop("items", None)
        if positional := node.get("prefixItems"):  # Their order stays in the description.
            choices = [*positional, items] if _has_type(items) else positional
            distinct = list({dumps(choice): choice for choice in choices}.values())
            items = {"anyOf": distinct} if len(distinct) > 1 else distinct[0]
        reduced: dict[str, Any] = {"items": self.reduce(items)}
        if node.get("minItems") in (0, 1):
            reduced["minItems"] = node.pop("minItems")
        return reduced

    def _reduce_reference(self, reference: str) -> dict[str, Any]:
        if reference in self._open_references:
            raise UnsupportedSchema("it is recursive")
        target: Any = self._root
        keys = [key.replace("~1", "/").replace("~0", "~") for key in unquote(reference).split("/")]
        for key in keys[1:]:
            target = target[int(key) if isinstance(target, list) else key]
        self._open_references.add(reference)
        reduced = self.reduce(target)
        self._open_references.remove(reference)
        if not _DEFINITION_REFERENCE.fullmatch(reference):
            return reduced
        self.definitions.setdefault(keys[1], {})[keys[2]] = reduced
        return {"$ref": reference}


def _has_type(node: Any) -> bool:
    return isinstance(node, dict) and bool(node.keys() & _TYPING_KEYWORDS)


def _adds_properties(node: Any) -> bool:
    return isinstance(node, dict) and bool(node.keys() & {"properties", "$ref"})
