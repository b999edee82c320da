from datetime import datetime
from typing import Any

from sqlmodel import Field, SQLModel

from app.core.columns import (
    build_created_at_column,
    build_json_column,
    build_partial_index,
    build_timestamp_column,
)


class Approval(SQLModel, table=True):
    __tablename__ = "approvals"
    __table_args__ = (
        build_partial_index("open_approvals", "tenant_id", "id", where="decision IS NULL"),
    )

    id: str = Field(primary_key=True)
    tenant_id: str
    user_id: str | None
    agent: str
    run_id: str = Field(foreign_key="runs.id", ondelete="CASCADE", index=True)
    tool_use_id: str
    name: str
    input: dict[str, Any] = build_json_column()
    by_user: bool
    decision: str | None = None
    edited_input: dict[str, Any] | None = build_json_column(default=None)
    decided_by: str | None = None
    created_at: datetime = build_created_at_column()
    expires_at: datetime = build_timestamp_column()
    decided_at: datetime | None = build_timestamp_column()
