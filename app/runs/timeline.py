"""Builds a run's timeline from its events and cost records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from typing import Any, Literal, get_args

from sqlmodel import col, select

from app.auth.caller import Caller
from app.backend import Backend
from app.billing.models import Call, CostRecord
from app.billing.price_table import PriceTable, load_prices
from app.billing.pricing import calculate_costs_by_type
from app.billing.schemas import CallView
from app.core import clock
from app.core.errors import Forbidden
from app.core.schemas import ResponseModel, Usd
from app.runs.events import types as events
from app.runs.events.service import build_events_expired_error
from app.runs.journal import Journal
from app.runs.schemas import RunView

# In order of precedence: overlapping time is attributed to the first kind.
SpanKind = Literal["model", "queue", "stall", "person", "tool"]
_SPAN_KINDS: tuple[SpanKind, ...] = get_args(SpanKind)

# Tools' inputs and outputs can be megabytes each, and no span uses them.
_SELECT_EVENTS = """
SELECT at, events.name, data_without_content AS data, decided_at
FROM events CROSS JOIN LATERAL (
    SELECT json_object_agg(key, value) AS data_without_content FROM json_each(data::json)
    WHERE key NOT IN ('input', 'output', 'output_json')
) fields LEFT JOIN approvals ON approvals.id = data_without_content ->> 'approval_id'
    AND events.name = 'approval.requested'
WHERE events.run_id = %(run)s AND events.name <> 'text.delta' ORDER BY seq
"""

_CALL_DETAIL_FIELDS = {"purpose", "outcome", "cost_usd", "cached_share", "miss_cause"}


class Span(ResponseModel):
    kind: SpanKind
    """`person` is a wait for an approval or a connection."""
    step: int | None
    label: str
    """The model, the tool, or what the run waited for."""
    start_ms: int
    duration_ms: int
    details: dict[str, Any]


class Timeline(ResponseModel):
    run_id: str
    started_at: datetime
    """When the run was created. Each span's `start_ms` is relative to it."""
    duration_ms: int
    totals_ms: dict[str, int]
    """The time per span kind, plus `other`. The values sum to `duration_ms`."""
    costs_usd: dict[str, Usd]
    """The cost of the run's own calls by token type, split in proportion to list prices."""
    spans: list[Span]
    calls: list[CallView]
    """Empty without the scope `usage:read`."""


async def read_timeline(backend: Backend, caller: Caller, run: RunView) -> Timeline:
    if not caller.sees_details:
        raise Forbidden("user_token", "A timeline needs a key, or a token with `show_details`.")
    if not (rows := await backend.db.fetch(_SELECT_EVENTS, {"run": run.id})):
        raise build_events_expired_error()
    async with backend.db.transaction() as session:
        query = select(Call).where(Call.run_id == run.id, col(Call.ended_at).is_not(None))
        records = (await session.exec(query.order_by(Call.id))).all()
    calls = [CallView.model_validate(record) for record in records]

    builder = _TimelineBuilder(run.created_at, run.finished_at or clock.now())
    for row in rows:
        builder.add_event(
            events.parse_event(row["name"], row["data"]), row["at"], row["decided_at"]
        )
    for call in calls:
        details = call.model_dump(mode="json", include=_CALL_DETAIL_FIELDS)
        builder.add_span("model", call.step, call.model, call.started_at, call.ended_at, details)
    if open_call := await _get_call_in_flight(backend, run):
        details = dict.fromkeys(_CALL_DETAIL_FIELDS) | {
            "purpose": open_call.purpose,
            "outcome": "open",
        }
        builder.add_span(
            "model", open_call.step, open_call.model, open_call.started_at, builder.end, details
        )
    spans = sorted(builder.spans, key=lambda span: span.start_ms)
    duration_ms = builder.get_offset_ms(builder.end)
    return Timeline(
        run_id=run.id,
        started_at=run.created_at,
        duration_ms=duration_ms,
        totals_ms=_sum_durations(spans, duration_ms),
        costs_usd=_sum_costs(records, await backend.config_cache.get(load_prices)),
        spans=spans,
        calls=calls if caller.has_scope("usage:read") else [],
    )


async def _get_call_in_flight(backend: Backend, run: RunView) -> CostRecord | None:
    journal = None if run.finished_at else await Journal.read(backend, run.id)
    return journal.run.progress.call if journal else None


@dataclass
class _TimelineBuilder:
    """Collects spans. A span extends to `end` until an event closes it."""

    start: datetime
    end: datetime
    spans: list[Span] = field(default_factory=list)
    _open_spans: dict[str, Span] = field(default_factory=dict)
    _step: int = 1

    def get_offset_ms(self, time: datetime) -> int:
        # Clamped, because the timestamps come from different hosts' clocks.
        return round((max(min(time, self.end), self.start) - self.start).total_seconds() * 1000)

    def add_span(
        self,
        kind: SpanKind,
        step: int | None,
        label: str,
        start: datetime,
        end: datetime,
        details: dict[str, Any],
    ) -> Span:
        start_ms = self.get_offset_ms(start)
        duration_ms = max(self.get_offset_ms(end) - start_ms, 0)
        span = Span(
            kind=kind,
            step=step,
            label=label,
            start_ms=start_ms,
            duration_ms=duration_ms,
            details=details,
        )
        self.spans.append(span)
        return span

    def add_event(self, event: events.RunEvent, at: datetime, decided_at: datetime | None) -> None:
        match event:
            case events.RunCreated():
                self._open_span("queue", "queue", None, "worker", at)
            case events.RunStalled() if queue := self._open_spans.get("queue"):
                queue.label = "session_busy" if event.reason == "session_busy" else "worker"
            case events.RunStarted():
                self._close_span("queue", at)
            case events.RunStalled():
                details = {"reason": event.reason, "bucket": event.bucket, "model": event.model}
                last = self._open_spans.get("stall")
                if not last or last.details != details:
                    self._open_span("stall", "stall", self._step, event.reason, at, **details)
            case events.RunResumed():
                self._close_span("stall", at)
            case events.StepCompleted():
                self._step = event.step + 1
            case events.ToolCalled(tool_use_id=use_id):
                self._open_span(use_id, "tool", event.step, event.name, at, tool_use_id=use_id)
            case events.AgentStarted(tool_use_id=use_id):
                self._open_spans[use_id].details["child_run_id"] = event.child_run_id
            case events.ToolCompleted(tool_use_id=use_id):
                self._open_spans[use_id].details["is_error"] = event.is_error
                self._close_span(use_id, at)
                self._close_span(f"wait {use_id}", at)
            case events.ChildApprovalRequested() | events.ChildConnectionRequired():
                pass  # The wait is part of the sub-agent's span.
            case events.ApprovalRequested() | events.ConnectionRequired():
                key = f"wait {event.tool_use_id}"
                label = "approval" if isinstance(event, events.ApprovalRequested) else "connection"
                self._open_span(key, "person", self._step - 1, label, at, tool=event.name)
                if decided_at:
                    self._close_span(key, decided_at)

    def _open_span(
        self, key: str, kind: SpanKind, step: int | None, label: str, at: datetime, **details: Any
    ) -> None:
        self._close_span(key, at)
        self._open_spans[key] = self.add_span(kind, step, label, at, self.end, details)

    def _close_span(self, key: str, at: datetime) -> None:
        if span := self._open_spans.pop(key, None):
            span.duration_ms = max(self.get_offset_ms(at) - span.start_ms, 0)


def _sum_costs(calls: Sequence[Call], prices: PriceTable) -> dict[str, Decimal]:
    costs = dict.fromkeys(("input", "cache_read", "cache_write", "output"), Decimal(0))
    for call in calls:
        price = prices.find(call.model, call.started_at)
        parts = calculate_costs_by_type(call.tokens, price) if price else {}
        if total := sum(parts.values()):
            for kind, part in parts.items():
                costs[kind] += call.cost_usd * part / total
    return costs


def _sum_durations(spans: list[Span], duration_ms: int) -> dict[str, int]:
    starts = [(span.start_ms, 1, span.kind) for span in spans]
    ends = [(span.start_ms + span.duration_ms, -1, span.kind) for span in spans]
    totals: dict[str, int] = dict.fromkeys(_SPAN_KINDS, 0)
    active: Counter[SpanKind] = Counter()
    for (time, change, kind), (until, _, _) in pairwise(sorted(starts + ends)):
        active[kind] += change
        for span_kind in _SPAN_KINDS:
            if active[span_kind] > 0:
                totals[span_kind] += until - time
                break
    return totals | {"other": duration_ms - sum(totals.values())}
