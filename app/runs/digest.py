"""The digest that determines whether two requests with one `Idempotency-Key` are identical."""

import hashlib
from typing import Any

from pydantic import BaseModel

from app.runs.schemas import RunCreate

# Stored digests include these fields at their defaults, so this set must never change.
_ALWAYS_INCLUDED = frozenset(
    {"context", "variables", "agent_version", "user", "session_id", "timezone", "priority"}
    | {"on_busy", "budget_usd", "timeout_seconds", "stream", "wait", "media_type", "title"}
)
_DELIVERY_OPTIONS = {"stream": True, "wait": True}


def compute_digest(body: RunCreate) -> str:
    """Hash `body`. Fields added in later releases, at any depth, are omitted at their defaults."""
    content = body.model_dump_json(exclude=find_excluded_fields(body) | _DELIVERY_OPTIONS)
    return hashlib.sha256(content.encode()).hexdigest()


def find_excluded_fields(value: object) -> dict[Any, Any]:
    """Return the newer fields that have default values, in the format of Pydantic's `exclude`."""
    if isinstance(value, list):
        return {index: find_excluded_fields(item) for index, item in enumerate(value)}
    if not isinstance(value, BaseModel):
        return {}
    excluded: dict[str, Any] = {}
    for name, field in type(value).model_fields.items():
        child = getattr(value, name)
        if name not in _ALWAYS_INCLUDED and child == field.get_default(call_default_factory=True):
            excluded[name] = True
        elif nested := find_excluded_fields(child):
            excluded[name] = nested
    return excluded
