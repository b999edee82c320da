"""Checks an agent's schemas and approval rules when it is saved. The checks can be slow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from app.core.errors import UnprocessableContent
from app.core.isolation.calls import LimitExceeded, call_isolated
from app.core.sanitize import clean_json, dumps
from app.tools.approval_rules import check_expression
from app.tools.json_schema.drafts import convert_to_draft_2020
from app.tools.json_schema.pattern_limits import check_patterns
from app.tools.json_schema.validation import is_quick_to_compile
from app.tools.json_schema.validator import check_schema

SAVE_CPU_SECONDS = 5.0

type ListedSchema = tuple[dict[str, Any], list[str]]
"""A schema, and the invalid patterns that were removed from it."""


async def run_checks[T](
    owner: str, error_prefix: str, check: Callable[[Any], T], document: Any
) -> T:
    """Run `check` in a child process, unless it is trivial. Raises `UnprocessableContent`."""
    try:
        if _is_quick_to_check(document):
            return check(document)
        return await call_isolated(owner, SAVE_CPU_SECONDS, check, document)
    except LimitExceeded as error:
        message = f"{error_prefix}checking the schemas and rules {error}. Simplify their patterns."
        raise UnprocessableContent("invalid_request", message) from None
    except ValueError as error:
        raise UnprocessableContent("invalid_request", f"{error_prefix}{str(error)[:700]}") from None


def normalize_agent(body: Any) -> Any:
    """Convert and check the schemas of an unvalidated agent in place, and check its rules."""
    if not isinstance(body, dict):
        return body
    check_patterns(body)
    _normalize_field(body, "output_schema", "")
    tools = body.get("tools")
    for index, tool in enumerate(tools if isinstance(tools, list) else ()):
        if not isinstance(tool, dict):
            continue
        path = f"tools.{index}.{str(tool.get('type'))[:20]}."
        _normalize_field(tool, "input_schema", path)
        match tool:
            case {"approval": {"when": str(when)}}:
                with _prefix_errors(f"{path}approval.when"):
                    check_expression(when)
    return body


def normalize_listed_schemas(schemas: list[Any]) -> list[ListedSchema | str]:
    """Return each of an MCP server's input `schemas` normalized, or its error message."""
    check_patterns([{"input_schema": schema} for schema in schemas])
    return [_normalize_listed_schema(schema) for schema in schemas]


def _is_quick_to_check(document: Any) -> bool:
    try:
        document_json = dumps(document)
    except ValueError:  # An MCP server's schemas are not sanitized yet.
        return False
    return is_quick_to_compile(document_json) and '"when"' not in document_json


def _normalize_listed_schema(schema: Any) -> ListedSchema | str:
    if not isinstance(schema, dict):
        return "it has no inputSchema"
    ignored_patterns: list[str] = []  # The server validates its own input.
    try:
        schema = convert_to_draft_2020(clean_json(schema), ignored_patterns)
        schema.setdefault("type", "object")
        return check_schema(schema), ignored_patterns
    except ValueError as error:
        return str(error)


def _normalize_field(fields: dict[str, Any], name: str, path: str) -> None:
    if isinstance(schema := fields.get(name), dict):
        with _prefix_errors(path + name):
            fields[name] = check_schema(convert_to_draft_2020(schema))


@contextmanager
def _prefix_errors(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
