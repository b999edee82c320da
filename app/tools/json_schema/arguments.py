"""Parses tool arguments that a model sent as JSON strings instead of arrays, objects or numbers."""

import copy
import json
from itertools import islice
from typing import Any

from app.core.sanitize import clean_json
from app.tools.json_schema.validator import Validator, is_checkable

_MAX_ROUNDS = 4  # A parsed value may contain JSON strings too.
_MAX_ERRORS = 1000
_TYPE_KEYWORDS = ("type", "anyOf", "oneOf", "enum", "const")


def parse_json_strings(validator: Validator, input: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `input` in which the strings that `validator` rejects are parsed as JSON."""
    result = copy.deepcopy(input)
    for _ in range(_MAX_ROUNDS):
        if not is_checkable(validator, result):
            break
        errors = list(islice(validator.compiled.iter_errors(result), _MAX_ERRORS))
        paths = {path for error in errors for path in _find_rejected_strings(error)}
        parsed_count = sum(_parse_in_place(result, path) for path in paths)
        if not parsed_count:
            break
        try:
            result = clean_json(result)
        except ValueError:
            return input
    return result


def _find_rejected_strings(error: Any) -> set[tuple[str | int, ...]]:
    if error.kind.name not in _TYPE_KEYWORDS:
        return set()
    if isinstance(error.instance, str):
        return {tuple(error.instance_path)}
    # In a union, such as an optional object, follow the only branch that matches the value's type.
    branches = [
        branch
        for branch in getattr(error.kind, "context", ())
        if all(branch_error.instance_path != error.instance_path for branch_error in branch)
    ]
    if len(branches) != 1:
        return set()
    return {path for branch_error in branches[0] for path in _find_rejected_strings(branch_error)}


def _parse_in_place(container: Any, path: tuple[str | int, ...]) -> bool:
    try:
        for step in path[:-1]:
            container = container[step]
        container[path[-1]] = json.loads(container[path[-1]])
    except LookupError, TypeError, ValueError, RecursionError:
        return False
    return True
