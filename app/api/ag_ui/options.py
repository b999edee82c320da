"""Parses the options of an AG-UI run.

A backend may forward a browser's body, so identity and limits are accepted only in headers.
"""

from typing import Annotated, Any
from urllib.parse import unquote_to_bytes

from fastapi import Header

from app.core.errors import UnprocessableContent
from app.runs.schemas import Priority

_FORWARDED_FIELDS = ("timezone", "context", "variables", "on_busy")
_HEADER_BY_FIELD = {
    "user": "Warmloop-User",
    "agent_version": "Warmloop-Agent-Version",
    "priority": "Warmloop-Priority",
    "budget_usd": "Warmloop-Budget-Usd",
    "timeout_seconds": "Warmloop-Timeout-Seconds",
}

type RunOptions = dict[str, Any]
"""Fields of `RunCreate`, not yet validated."""


async def read_header_options(
    warmloop_user: Annotated[
        str | None,
        Header(description="The run's `user`, percent-encoded. Optional with a user's own token."),
    ] = None,
    warmloop_agent_version: Annotated[int | None, Header()] = None,
    warmloop_priority: Annotated[Priority | None, Header()] = None,
    warmloop_budget_usd: Annotated[str | None, Header()] = None,
    warmloop_timeout_seconds: Annotated[float | None, Header()] = None,
) -> RunOptions:
    options = {
        "user": _decode_user(warmloop_user) if warmloop_user else warmloop_user,
        "agent_version": warmloop_agent_version,
        "priority": warmloop_priority,
        "budget_usd": warmloop_budget_usd,
        "timeout_seconds": warmloop_timeout_seconds,
    }
    return {name: value for name, value in options.items() if value is not None}


def read_forwarded_options(forwarded_props: object) -> RunOptions:
    options = forwarded_props.get("warmloop", {}) if isinstance(forwarded_props, dict) else {}
    if not isinstance(options, dict):
        raise UnprocessableContent("invalid_request", "forwardedProps.warmloop: must be an object")
    for name in options:
        if header := _HEADER_BY_FIELD.get(name):
            message = f"forwardedProps.warmloop.{name}: send it as the header {header} instead"
            raise UnprocessableContent("invalid_request", message)
        if name not in _FORWARDED_FIELDS:
            message = f"forwardedProps.warmloop: can contain only {', '.join(_FORWARDED_FIELDS)}"
            raise UnprocessableContent("invalid_request", message)
    return options


def _decode_user(header_value: str) -> str:
    try:
        # Starlette has decoded the header's bytes as Latin-1.
        user = unquote_to_bytes(header_value.encode("latin-1")).decode()
    except UnicodeError:
        raise UnprocessableContent(
            "invalid_request", "Warmloop-User: must be percent-encoded UTF-8"
        ) from None
    if "\0" in user:
        raise UnprocessableContent(
            "invalid_request", "Warmloop-User: must not contain a NUL character"
        )
    return user
