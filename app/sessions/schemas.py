from datetime import datetime
from typing import Any, Literal

from pydantic import AliasChoices, Field

from app.core.schemas import ResponseModel
from app.sessions.transcript import MessageKind


class SessionView(ResponseModel):
    id: str
    tenant_id: str
    user: str | None = Field(validation_alias=AliasChoices("user_id", "user"))
    agent: str
    agent_version: int
    run_count: int
    unfinished_runs: int
    message_count: int
    created_at: datetime
    updated_at: datetime


class MessageView(ResponseModel):
    seq: int | None
    """Null for the input of a run that has not started, which is in no transcript."""
    run_id: str
    role: Literal["user", "assistant"]
    kind: MessageKind
    content: list[dict[str, Any]]
    """Content blocks, as in the Claude API."""
    set_aside: bool
    """True if the message is excluded from the context, because it was refused or summarised."""
    created_at: datetime


class MediaView(ResponseModel):
    data: str
    """In base64."""
