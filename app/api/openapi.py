"""The parts of the OpenAPI document that FastAPI cannot derive from the routes."""

from collections import defaultdict
from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from app.runs.events.types import ADAPTERS, EVENT_TYPES

_SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "api_key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


def extend_openapi(api: FastAPI) -> None:
    """Add the event schemas, and the security schemes, which no FastAPI dependency declares."""
    generate_document = api.openapi

    @cache
    def build_document() -> dict[str, Any]:
        document = generate_document()
        components = document["components"]
        components["securitySchemes"] = _SECURITY_SCHEMES
        components["schemas"] = _build_event_schemas() | components["schemas"]
        return document | {"security": [{name: []} for name in _SECURITY_SCHEMES]}

    api.openapi = build_document  # type: ignore[method-assign]


def _build_event_schemas() -> dict[str, Any]:
    adapters = enumerate(ADAPTERS[event_type] for event_type in EVENT_TYPES)
    references, schemas = TypeAdapter.json_schemas(
        [(index, "serialization", adapter) for index, adapter in adapters],
        ref_template="#/components/schemas/{model}",
    )
    references_by_name = defaultdict(list)
    for (index, _), reference in references.items():
        references_by_name[EVENT_TYPES[index].event_name].append(reference)
    events = {
        "type": "object",
        "description": "The `data` of each event in a run's stream, by the event's name. "
        "Without `show_details`, an end user gets only some of the optional fields.",
        "properties": {name: {"oneOf": types} for name, types in references_by_name.items()},
    }
    return {**schemas["$defs"], "RunEvents": events}
