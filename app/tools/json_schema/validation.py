"""Checks a value against a tenant's schema or approval rule, in bounded time.

Neither library can be interrupted, and no size limit bounds a pattern that backtracks. So only a
check that is known to be fast runs on the event loop. The others run in a child process.
"""

import json
from functools import lru_cache
from typing import Any

from app.core.isolation.calls import LimitExceeded, call_isolated
from app.core.sanitize import dumps
from app.tools.approval_rules import ApprovalRule
from app.tools.json_schema.arguments import parse_json_strings
from app.tools.json_schema.validator import Validator, compile_schema, get_validation_errors

CHECK_CPU_SECONDS = 2.0

_SLOW_KEYWORDS = ('"pattern', '"regex"', '"$ref"', '"unevaluated')
_MAX_INLINE_NODES = 1000
_MAX_INLINE_STEPS = 20_000


def is_quick_to_compile(schema_json: str) -> bool:
    is_small = _estimate_nodes(schema_json) <= _MAX_INLINE_NODES
    return is_small and not any(keyword in schema_json for keyword in _SLOW_KEYWORDS)


async def validate_value(
    tenant_id: str, schema: dict[str, Any], value: Any, *, parses_strings: bool = False
) -> tuple[Any, str]:
    """Return the value and its validation errors, which are an empty string if it is valid.

    With `parses_strings`, a value that is valid only after `parse_json_strings` is returned parsed.
    """
    schema_json = dumps(schema)
    arguments = (schema_json, value, parses_strings)
    step_count = _estimate_nodes(schema_json) * _estimate_nodes(dumps(value))
    if step_count <= _MAX_INLINE_STEPS and is_quick_to_compile(schema_json):
        return _validate(*arguments)
    try:
        return await call_isolated(tenant_id, CHECK_CPU_SECONDS, _validate, *arguments)
    except LimitExceeded as error:
        return value, f"input: checking it against this schema {error}"


async def needs_approval(
    tenant_id: str, rule: ApprovalRule, tool: str, input: dict[str, Any]
) -> bool:
    """Whether `rule` applies. Fails closed: a rule that exceeds a resource limit applies."""
    if rule.when is None:
        return True
    try:
        return await call_isolated(tenant_id, CHECK_CPU_SECONDS, rule.applies_to, tool, input)
    except LimitExceeded:
        return True


def _validate(schema_json: str, value: Any, parses_strings: bool) -> tuple[Any, str]:
    validator = _compile_cached(schema_json)
    errors = get_validation_errors(validator, value)
    if errors and parses_strings:
        parsed_value = parse_json_strings(validator, value)
        errors = get_validation_errors(validator, parsed_value)
        if not errors:
            return parsed_value, ""
    return value, errors


@lru_cache(maxsize=512)
def _compile_cached(schema_json: str) -> Validator:
    return compile_schema(json.loads(schema_json))


def _estimate_nodes(document: str) -> int:
    """An upper bound on the value count, also within strings, plus 1 per 100 characters."""
    return sum(map(document.count, ",[{")) + len(document) // 100 + 1
