"""The persisted state from which any worker can resume a run."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Field

from app.billing.models import CostRecord
from app.billing.tokens import Usage
from app.core.ids import generate_id
from app.core.schemas import Problem
from app.runs.events import types as events
from app.runs.schemas import Priority, Status
from app.sessions.transcript import SessionState
from app.tools.result import ToolResult


class ToolCallState(BaseModel):
    id: str
    name: str
    input: dict[str, Any] | None
    """None if the model's input was not a JSON object."""
    announced: bool = False
    ticket: str = Field(default_factory=lambda: generate_id("run"))
    """A unique execution id: the id of the call's child run, or the key of its client result."""
    approval_id: str | None = None
    was_edited: bool = False
    waits_for: str | None = None
    """The name of the event that started the call's wait, if any."""
    waits_until: datetime | None = None
    started: bool = False
    """Committed before the tool is called, so that a call is never unrecorded after a crash."""
    relayed_seq: int = 0
    """The sequence number of the last child run event that has been relayed."""
    outcome: ToolResult | None = Field(None, exclude=True)
    """The result. It has its own row, so that committing another result does not rewrite it."""

    @property
    def is_delegated(self) -> bool:
        """Whether the client or a sub-agent is executing the call."""
        return self.waits_for in (events.ToolRequested.event_name, events.AgentStarted.event_name)

    @property
    def may_have_child(self) -> bool:
        return self.outcome is None and (
            self.started or self.waits_for == events.AgentStarted.event_name
        )


class RepairAttempt(BaseModel):
    """Repairs to a rejected history, which are rolled back unless the provider accepts one."""

    memory: SessionState
    """The session state before the repairs."""
    message_count: int
    tried: list[str] = []


class RunProgress(BaseModel):
    step: int = 1
    """The current step."""
    step_announced: bool = False
    first_message: int = 0
    has_own_context: bool = False
    """Whether the message before `first_message` is a context message sent with this run."""
    repair: RepairAttempt | None = None
    call: CostRecord | None = None
    """The call in flight."""
    tool_uses: list[ToolCallState] = []
    """The last reply's tool calls, until their results are in the transcript."""
    failures: int = 0
    """The number of failed provider calls in this step."""
    failed_routes: list[tuple[str, str]] = []
    """The routes that this call has failed over from, in case the run is suspended."""
    cut_offs: int = 0
    """The number of consecutive replies that were truncated or malformed."""
    corrections: int = 0
    """The number of replies that did not match the output schema."""
    part_summaries: dict[str, str] = {}
    """The finished parts of the summary in progress, by the digest of their text."""
    summary_failed: bool = False
    """If set, compaction is retried only when the provider reports that the context is too long."""
    outlasted_cache: bool = False
    """Whether a wait exceeded the 5-minute cache TTL but not the 1-hour TTL."""
    waiting_since: datetime | None = None
    waiting_until: datetime | None = None
    is_compacting: bool = False
    is_cancelled: bool = False
    stalled_since: datetime | None = None
    stalled_for: tuple[str, str] = ("queued", "none")
    """The latest reason and bucket."""
    has_spoken: bool = False
    """Whether the run has streamed any text."""
    stalled_seconds: float = 0
    """The total stall time after the first step. The planner excludes it."""


class MutableRunColumns(BaseModel):
    """The columns of `runs` that every commit writes."""

    lease: int
    worker_id: str | None
    wake_at: datetime
    deadline_at: datetime
    crashes: int
    status: Status
    event_count: int
    usage: Usage
    cost_usd: Decimal
    hold_usd: Decimal
    output: str | None
    output_json: dict[str, Any] | None
    stop_reason: str | None
    error: Problem | None
    started_at: datetime | None
    finished_at: datetime | None


class RunState(MutableRunColumns):
    id: str
    tenant_id: str
    key_id: str | None
    user_id: str | None
    session_pk: int
    session_id: str
    names_session: bool
    agent: str
    agent_version: int
    agent_owner: str
    parent_id: str | None
    depth: int
    priority: Priority
    timezone: str
    traceparent: str | None
    budget_usd: Decimal | None
    created_at: datetime
    queued_since: datetime | None
    progress: RunProgress

    agent_pk: int
    message_count: int
    memory: SessionState
    refreshed_until: float

    def model_post_init(self, _: object) -> None:
        self.memory.record_refresh(self.refreshed_until)
        self.progress.stalled_since = self.progress.stalled_since or self.queued_since


OUTCOME_SUFFIX = ".outcome"
"""Appended to a tool call's `ticket`, it forms the key of its result's row in `tool_results`."""

_SESSION_COLUMNS = ("agent_pk", "message_count", "memory", "refreshed_until")

STATE_COLUMNS = f"""
{", ".join(name if name in _SESSION_COLUMNS else f"runs.{name}" for name in RunState.model_fields)},
CASE WHEN started_at IS NOT NULL THEN (
    SELECT json_object_agg(ticket, outcome) FROM tool_results
    WHERE run_id = runs.id AND ticket ~ '[.]'
) END AS outcomes
"""
