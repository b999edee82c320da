from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger, Index, UniqueConstraint
from sqlmodel import Field, SQLModel

from app.core.columns import (
    build_counter_column,
    build_created_at_column,
    build_json_column,
    build_partial_index,
    build_serial_column,
    build_timestamp_column,
)


class Session(SQLModel, table=True):
    __tablename__ = "sessions"
    __table_args__ = (
        UniqueConstraint("tenant_id", "id"),
        Index("sessions_by_tenant", "tenant_id", "pk"),
        Index("sessions_by_agent", "agent", "pk"),
        build_partial_index(
            "sessions_by_user", "user_id", "tenant_id", "pk", where="user_id IS NOT NULL"
        ),
        build_partial_index("sessions_to_refresh", "refresh_at", where="refresh_at IS NOT NULL"),
    )

    pk: int = build_serial_column()
    tenant_id: str
    id: str
    user_id: str | None
    opened_by_user: bool
    """If true, a backend must name the user to continue the session. Otherwise a user could create
    a session with an id that the backend later uses for someone else.
    """
    depth: int
    """The sub-agent nesting depth. 0 for a top-level session."""
    agent: str
    agent_version: int
    agent_pk: int
    run_count: int
    unfinished_runs: int
    message_count: int = build_counter_column()
    context_bytes: int = build_counter_column()
    """The size of the messages in the context, including their files."""
    memory: dict[str, Any] = build_json_column()
    refresh_at: datetime | None = build_timestamp_column()
    """When to evaluate a cache refresh. It may be early, so that steps need not update it."""
    refreshed_until: float = build_counter_column()
    created_at: datetime = build_created_at_column()
    updated_at: datetime = build_created_at_column()


class StoredMessage(SQLModel, table=True):
    """An append-only row. `content` is JSON stored as text, so that its bytes are preserved."""

    __tablename__ = "messages"

    session_pk: int = Field(
        sa_type=BigInteger, primary_key=True, foreign_key="sessions.pk", ondelete="CASCADE"
    )
    seq: int = Field(primary_key=True)
    run_id: str
    kind: str
    content: str
    created_at: datetime = build_created_at_column()


class Media(SQLModel, table=True):
    __tablename__ = "media"

    session_pk: int = Field(
        sa_type=BigInteger, primary_key=True, foreign_key="sessions.pk", ondelete="CASCADE"
    )
    digest: str = Field(primary_key=True)
    data: str
    """Base64, as sent to the provider."""
