"""Formats group values for reports. A name that looks like a placeholder gets a backslash."""

import re

from app.core.ids import OPERATOR

OTHER = "(other)"

_PLACEHOLDERS: dict[object, str] = {None: "(none)", OPERATOR: "(operator)"}
_VALUES = {name: value for value, name in _PLACEHOLDERS.items()}
_NEEDS_ESCAPE = re.compile(r"\\*\((none|operator|other)\)")


def format_name(value: object) -> str:
    if value in _PLACEHOLDERS:
        return _PLACEHOLDERS[value]
    return f"\\{value}" if _NEEDS_ESCAPE.fullmatch(str(value)) else str(value)


def parse_name(name: object) -> object:
    """The inverse of `format_name`, for a filter's value."""
    if not (isinstance(name, str) and _NEEDS_ESCAPE.fullmatch(name)):
        return name
    return _VALUES.get(name, name.removeprefix("\\"))
