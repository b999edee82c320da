from datetime import datetime
from typing import Any, Literal

from pydantic import AliasChoices, ConfigDict, Field, field_validator

from app.billing.tokens import Usage
from app.core.clock import get_zone_names
from app.core.schemas import (
    Amount,
    Label,
    Problem,
    ResponseModel,
    SessionId,
    Slug,
    Usd,
    VersionNumber,
)
from app.sessions.input import Turn

Status = Literal["queued", "running", "stalled", "waiting", "completed", "failed", "cancelled"]
Priority = Literal["interactive", "background"]


class RunCreate(Turn):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"agent": "assistant", "input": "What date is next Tuesday?", "stream": True}
            ]
        }
    )

    agent: Slug
    agent_version: VersionNumber | None = None
    """The version for a new session. Defaults to the current version."""
    user: Label | None = None
    session_id: SessionId | None = None
    """An id of your choice. An unused id creates a session."""
    timezone: str = "UTC"
    """The user's IANA zone, for the clock tool."""
    stream: bool = False
    """Respond with a stream of the run's events."""
    wait: bool = False
    """Respond when the run has finished, or after 10 minutes."""
    priority: Priority = "interactive"
    on_busy: Literal["queue", "reject", "interrupt"] = "queue"
    """What to do if the session has an unfinished run."""
    budget_usd: Amount | None = None
    """No model call starts once the run's cost has reached this amount."""
    timeout_seconds: float = Field(4 * 3600, gt=0, le=30 * 24 * 3600)
    """The run fails if it takes longer. Time in the status `waiting` does not count."""

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, timezone: str) -> str:
        if timezone not in get_zone_names():
            raise ValueError("must be an IANA zone, such as Europe/Paris")
        return timezone


class RunView(ResponseModel):
    id: str
    tenant_id: str
    session_id: str
    user: str | None = Field(validation_alias=AliasChoices("user_id", "user"))
    agent: str
    agent_version: int
    parent_id: str | None
    """The run that started it as a sub-agent. That run's usage and cost include this one's."""
    priority: Priority
    status: Status
    title: str | None
    """The first 200 characters of the input's text."""
    output: str | None
    """The text of the final reply."""
    output_json: dict[str, Any] | None
    """`output` parsed as JSON, for an agent with an `output_schema`."""
    stop_reason: str | None
    """The final reply's stop reason. `max_tokens` means that `output` is truncated."""
    usage: Usage | None
    cost_usd: Usd | None
    """Null, like `usage` and `title`, for an end user's token without `show_details`."""
    error: Problem | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


VIEW_COLUMNS = ", ".join("user_id" if name == "user" else name for name in RunView.model_fields)
