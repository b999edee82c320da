from datetime import datetime
from typing import Any, Literal

from pydantic import AliasChoices, Field

from app.core.schemas import Label, RequestModel, ResponseModel


class Decision(RequestModel):
    decision: Literal["approve", "deny"]
    input: dict[str, Any] | None = Field(None, examples=[None])
    """Approve the call with this input instead of the model's."""
    by: Label | None = Field(None, examples=[None])
    """The approver on whose behalf a backend submits the decision."""


class ApprovalView(ResponseModel):
    id: str
    tenant_id: str
    user: str | None = Field(validation_alias=AliasChoices("user_id", "user"))
    agent: str
    run_id: str
    tool_use_id: str
    name: str
    input: dict[str, Any]
    decision: str | None
    """`approve`, `deny`, `expired`, or null while it is pending."""
    edited_input: dict[str, Any] | None
    decided_by: str | None
    """`operator`, `user:ID`, or an API key's id. Includes the decision's `by`, if it was set."""
    expires_at: datetime
    created_at: datetime
    decided_at: datetime | None
