"""Redacts events for end users: the conversation remains, without costs or internal details.

An event's field is removed unless its type is marked `Public`.
"""

import json
from typing import Any

from app.core.sanitize import dumps
from app.runs.events import types as events

REDACTED_ERROR_MESSAGE = "The run failed. The code says why."


def redact_event_data(name: str, data: str) -> str:
    all_fields: dict[str, Any] = json.loads(data)
    public_names = events.get_public_fields(events.get_event_type(name, all_fields))
    fields = {key: value for key, value in all_fields.items() if key in public_names}
    if error := fields.get("error"):
        error["message"] = REDACTED_ERROR_MESSAGE
    return dumps(fields)
