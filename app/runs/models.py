from datetime import datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import BigInteger, Index
from sqlmodel import Field, SQLModel

from app.billing.budgets import MAY_HAVE_HOLD
from app.core.columns import (
    build_boolean_column,
    build_counter_column,
    build_created_at_column,
    build_json_column,
    build_partial_index,
    build_timestamp_column,
)
from app.core.schemas import ResponseModel

_UNFINISHED = "finished_at IS NULL"
_UNLEASED = f"worker_id IS NULL AND {_UNFINISHED}"


class Run(SQLModel, table=True):
    """A run, and its queue entry. No index covers a column that steps update, for speed."""

    __tablename__ = "runs"
    __table_args__ = (
        Index("runs_by_tenant", "tenant_id", "id"),
        Index("runs_by_agent", "agent", "agent_owner", "id"),
        build_partial_index("runs_by_user", "user_id", "id", where="user_id IS NOT NULL"),
        Index("runs_by_session", "session_pk", "position", unique=True),
        build_partial_index("unfinished_runs_by_user", "tenant_id", "user_id", where=_UNFINISHED),
        build_partial_index("runs_with_holds", "tenant_id", where=MAY_HAVE_HOLD),
        build_partial_index(
            "unfinished_runs_by_session", "session_pk", "position", where=_UNFINISHED
        ),
        build_partial_index("runs_by_parent", "parent_id", where="parent_id IS NOT NULL"),
        build_partial_index("runs_cut_short", "id", where=f"output IS NULL AND NOT {_UNFINISHED}"),
        build_partial_index("runs_by_worker", "worker_id", where="worker_id IS NOT NULL"),
        build_partial_index(
            "runs_by_flow",
            *("tenant_id", "agent", "priority", "is_continuation", "wake_at"),
            where=_UNLEASED,
        ),
        build_partial_index("overdue_runs", "deadline_at", where=_UNLEASED),
        build_partial_index(
            "runs_with_events", "finished_at", where=f"has_events AND NOT {_UNFINISHED}"
        ),
        build_partial_index(
            "runs_by_idempotency_key",
            "tenant_id",
            "idempotency_key",
            where="idempotency_key IS NOT NULL",
            unique=True,
        ),
    )

    id: str = Field(primary_key=True)
    tenant_id: str
    key_id: str | None
    user_id: str | None
    session_pk: int = Field(sa_type=BigInteger, foreign_key="sessions.pk", ondelete="CASCADE")
    session_id: str
    position: int
    agent: str
    agent_version: int
    agent_owner: str
    parent_id: str | None
    depth: int
    idempotency_key: str | None
    request_digest: str | None

    # The request. `input` and `context` move to the transcript when the run starts.
    title: str
    input: str | None
    context: str | None
    input_bytes: int = build_counter_column()
    """The size of `input` and `context`, including the files that `input` references."""
    names_session: bool
    priority: str
    timezone: str
    traceparent: str | None
    budget_usd: Decimal | None
    deadline_at: datetime = build_timestamp_column()

    # The lease. Every write checks and replaces `lease`.
    worker_id: str | None
    lease: int = Field(sa_type=BigInteger)
    wake_at: datetime = build_created_at_column()
    nudged: bool = Field(sa_column_kwargs={"server_default": "false"})
    crashes: int = build_counter_column()

    # Backlog state.
    is_continuation: bool = build_boolean_column(default=False)
    """The run was claimed before, or its session has an earlier run. Its cache may be warm."""
    queued_since: datetime | None = build_timestamp_column()
    """The time of the first `run.stalled` emitted without a journal. The next commit clears it."""
    resume_at: datetime | None = build_timestamp_column()
    """The estimate in the latest such event."""

    # Progress and result.
    status: str
    event_count: int
    has_events: bool = Field(sa_column_kwargs={"server_default": "true"})
    progress: dict[str, Any] = build_json_column()
    usage: dict[str, Any] = build_json_column()
    cost_usd: Decimal = build_counter_column()
    hold_usd: Decimal = build_counter_column()
    output: str | None
    output_json: dict[str, Any] | None = build_json_column(default=None)
    stop_reason: str | None
    error: dict[str, Any] | None = build_json_column(default=None)
    created_at: datetime = build_created_at_column()
    started_at: datetime | None = build_timestamp_column()
    finished_at: datetime | None = build_timestamp_column()


class ClientToolResult(SQLModel, table=True):
    """A posted client tool result, or a result stored until the reply's other tool calls finish."""

    __tablename__ = "tool_results"

    ticket: str = Field(primary_key=True)
    run_id: str = Field(foreign_key="runs.id", ondelete="CASCADE", index=True)
    outcome: str


class Worker(SQLModel, table=True):
    """A worker process. One heartbeat renews all of its leases."""

    __tablename__ = "workers"

    id: str = Field(primary_key=True)
    host: str
    version: str
    slots: int
    slots_in_use: int
    consuming: bool
    seen_at: datetime = build_timestamp_column()
    expires_at: datetime = build_timestamp_column()


class WorkerView(ResponseModel):
    id: str
    host: str
    version: str
    slots: int
    slots_in_use: int
    """Runs that are waiting for quota do not use a slot."""
    consuming: bool
    """Whether the worker receives the probe messages that it sends itself through Celery."""
    seen_at: datetime


class ErasedChild(SQLModel, table=True):
    """The usage and cost of a sub-agent's run that was erased before its parent finished."""

    __tablename__ = "erased_children"

    id: str = Field(primary_key=True)
    parent_id: str = Field(foreign_key="runs.id", ondelete="CASCADE", index=True)
    usage: dict[str, Any] = build_json_column()
    cost_usd: Decimal
