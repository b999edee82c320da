"""Compiles a JSON Schema, and lists a value's validation errors."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

import jsonschema_rs

from app.core.sanitize import dumps
from app.tools.json_schema.ref_limits import check_expansion, is_within_validation_limit


@dataclass(frozen=True)
class Validator:
    schema: dict[str, Any]
    has_references: bool
    compiled: jsonschema_rs.Validator


def compile_schema(schema: dict[str, Any]) -> Validator:
    # Without `offline`, a `$ref` could fetch any URL or read any file.
    compiled = jsonschema_rs.validator_for(schema, offline=True)
    return Validator(schema, '"$ref"' in dumps(schema), compiled)


def check_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Raise `ValueError` for a `schema` that the provider would reject on every call."""
    if schema.get("type") != "object":
        raise ValueError('must have "type": "object"')
    if schema.keys() & {"allOf", "anyOf", "oneOf"}:
        raise ValueError("the provider rejects allOf, anyOf and oneOf at the top of a schema")
    check_expansion(schema)
    try:
        compile_schema(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"is not a usable JSON Schema: {str(error).splitlines()[0]}") from None
    for name in schema.get("properties", ()):
        if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name):
            raise ValueError(f"the provider accepts no property named {name!r}")
    return schema


def is_checkable(validator: Validator, value: Any) -> bool:
    return not validator.has_references or is_within_validation_limit(validator.schema, value)


def get_validation_errors(validator: Validator, value: Any) -> str:
    """Return the first errors, or "" if `value` is valid. In async code, use `validate_value`."""
    if not is_checkable(validator, value):
        return "input: too large or too deeply nested to check against this schema"
    return "; ".join(
        f"{'/'.join(map(str, error.instance_path)) or 'input'}: {error.message[:300]}"
        for error in islice(validator.compiled.iter_errors(value), 5)
    )
