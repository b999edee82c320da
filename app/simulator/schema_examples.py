"""Generate a value that matches a JSON Schema."""

import math
from typing import Any

from app.simulator.wire import Json

MAX_DEPTH = 8
# Limits that prevent a schema with large minimums from exhausting memory.
MAX_ITEMS = 20
MAX_LENGTH = 10_000

_VALUE_BY_FORMAT = {
    "date-time": "2027-01-05T09:30:00Z",
    "date": "2027-01-05",
    "time": "09:30:00Z",
    "duration": "PT30M",
    "email": "ada@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/",
    "uri-reference": "https://example.com/",
    "uuid": "3f2b8c1e-7a4d-4e9b-9c55-0d1f6a2e8b73",
}
# Values for strings with no format, by property name suffix.
_VALUE_BY_NAME_SUFFIX = {
    "city": "Paris",
    "location": "Paris",
    "zone": "Europe/Paris",
    "email": _VALUE_BY_FORMAT["email"],
    "date": _VALUE_BY_FORMAT["date"],
    "url": _VALUE_BY_FORMAT["uri"],
    "id": "1042",
}


def generate_example(schema: Json) -> Any:
    try:
        return _generate_value(schema, schema, "", 0)
    except TypeError, LookupError, AttributeError, ArithmeticError, ValueError:
        # The client's schema is not validated. A model also replies to a malformed one.
        return {}


def _generate_value(schema: Any, root: Json, name: str, depth: int, variant: int = 0) -> Any:
    """Generate a value. `variant` distinguishes array items, which may have to be unique."""
    if not isinstance(schema, dict) or depth > MAX_DEPTH:
        return None
    if "const" in schema:
        return schema["const"]
    if schema.get("examples"):
        return schema["examples"][variant % len(schema["examples"])]
    if schema.get("default") is not None:
        return schema["default"]
    if schema.get("enum"):
        return schema["enum"][variant % len(schema["enum"])]
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        return _generate_value(_flatten_schema(schema, root), root, name, depth + 1, variant)

    kind = schema.get("type", "object" if "properties" in schema else "string")
    if isinstance(kind, list):
        kind = min(kind, key=lambda option: option == "null")
    match kind:
        case "object":
            properties = schema.get("properties") or {}
            return {
                key: _generate_value(properties.get(key, {}), root, key, depth + 1, variant)
                for key in schema.get("required") or ()
            }
        case "array":
            # Deeply nested arrays, as in a recursive schema, get their minimum length.
            default_count = 1 if depth < MAX_DEPTH // 2 else 0
            min_count: int = schema.get("minItems") or default_count
            items = list(schema.get("prefixItems", ()))
            count = min(min_count, int(schema.get("maxItems", min_count)), MAX_ITEMS)
            items += [schema.get("items", {})] * (count - len(items))
            return [
                _generate_value(item, root, name, depth + 1, index)
                for index, item in enumerate(items)
            ]
        case "string":
            return _generate_string(schema, name, variant)
        case "integer" | "number":
            return _generate_number(schema, variant, is_integer=kind == "integer")
        case "boolean":
            return variant % 2 == 0
    return None


def _flatten_schema(schema: Json, root: Json) -> Json:
    """Merge `$ref`, `allOf` and one alternative of `anyOf` and `oneOf` into `schema`."""
    merged = dict(schema)
    parts = list(merged.pop("allOf", ()))
    if "$ref" in merged:
        parts.append({"$ref": merged.pop("$ref")})
    for keyword in ("anyOf", "oneOf"):
        if options := merged.pop(keyword, None):
            parts.append(min(options, key=lambda option: option.get("type") == "null"))
    for part in parts:
        target = part
        if "$ref" in part:
            target = root
            for segment in part["$ref"].split("/")[1:]:
                target = target[segment]
        properties = merged.get("properties", {}) | target.get("properties", {})
        required = [*merged.get("required", ()), *target.get("required", ())]
        merged = target | merged | ({"properties": properties} if properties else {})
        merged["required"] = required
    return merged


def _generate_string(schema: Json, name: str, variant: int) -> str:
    if schema.get("format") in _VALUE_BY_FORMAT:
        return _VALUE_BY_FORMAT[schema["format"]]
    matches = (
        value for suffix, value in _VALUE_BY_NAME_SUFFIX.items() if name.lower().endswith(suffix)
    )
    value = f"{variant or ''}{next(matches, 'example')}"
    min_length = min(schema.get("minLength", 0), MAX_LENGTH)
    return value.ljust(min_length, "x")[: schema.get("maxLength")]


def _generate_number(schema: Json, variant: int, *, is_integer: bool) -> float:
    step: float = schema.get("multipleOf", 1)
    exclusive_minimum = schema.get("exclusiveMinimum", -math.inf)
    exclusive_maximum = schema.get("exclusiveMaximum", math.inf)
    low = max(schema.get("minimum", -math.inf), exclusive_minimum)
    high = min(schema.get("maximum", math.inf), exclusive_maximum)
    nearest = math.floor(min(max(1 + variant, low), high) / step)
    for multiple in (nearest, nearest + 1, nearest - 1):
        value = multiple * step
        if low <= value <= high and exclusive_minimum < value < exclusive_maximum:
            return int(value) if is_integer else value
    return float(low + high) / 2
