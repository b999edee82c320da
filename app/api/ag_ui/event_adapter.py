"""Converts a run's events to AG-UI events. An AG-UI run also ends when the client must act."""

from collections.abc import AsyncIterator
from typing import Any

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from pydantic_core import from_json
from sqlmodel import col

from app.api.ag_ui.thread import Events, Thread
from app.auth.caller import Caller
from app.backend import Backend
from app.billing.tokens import Usage
from app.core.schemas import Problem
from app.runs.approvals.models import Approval
from app.runs.approvals.schemas import Decision
from app.runs.approvals.service import select_pending_approvals
from app.runs.events import types as events
from app.runs.events.reader import SseEvent

_ACTIVITY_TYPES = {
    events.RunStalled.event_name: "stall",
    events.RunResumed.event_name: "stall",
    events.CompactionStarted.event_name: "compaction",
    events.CompactionCompleted.event_name: "compaction",
    events.ApprovalRequested.event_name: "approval",
    events.ConnectionRequired.event_name: "connection",
}
_TRUNCATION_NOTE = "\n[Cut here. The model has the whole result.]"
_DECISION_SCHEMA = Decision.model_json_schema()
# `event_count` must match: an unread event may be another request that the run waits for.
_IS_WAITING = """
SELECT id FROM runs WHERE id = %(run)s AND status = 'waiting' AND event_count = %(seq)s
"""

_encode = EventEncoder().encode


class AgUiEventAdapter:
    def __init__(
        self, backend: Backend, caller: Caller, run_id: str, request: ui.RunAgentInput
    ) -> None:
        self._backend = backend
        self._caller = caller
        self._run_id = run_id
        self._ids: dict[str, Any] = {"thread_id": request.thread_id, "run_id": request.run_id}
        self._thread = Thread(request.messages)
        self._seq = 0
        self._step = 1
        self._approval_ids: list[str] = []
        self._client_call_ids: list[str] = []
        self._is_finished = False

    async def render_frames(self, batches: AsyncIterator[list[SseEvent]]) -> AsyncIterator[str]:
        yield _encode(ui.RunStartedEvent(**self._ids, protocol_version=ui.PROTOCOL_VERSION))
        async for batch in batches:
            ui_events: list[ui.BaseEvent] = []
            for event in batch:
                ui_events += self._convert_event(event.name, from_json(event.data))
            if batch:
                self._seq = batch[-1].seq
            if not self._is_finished and (outcome := await self._get_waiting_outcome()):
                ui_events += self._finish(ui.RunFinishedEvent(**self._ids, outcome=outcome))
            yield "".join(map(_encode, ui_events))
            if self._is_finished:
                return
        message = "The stream ended, but the run continues. Send the same messages again."
        yield "".join(
            map(_encode, self._finish(ui.RunErrorEvent(code="stream_ended", message=message)))
        )

    def _convert_event(self, name: str, data: dict[str, Any]) -> Events:
        thread = self._thread
        event = events.parse_event(name, data)
        if isinstance(event, events.StepEvent):
            self._step = event.step
        message_id = f"{self._run_id}-{self._step}"
        original_name = data.get("event", name)
        if activity_type := _ACTIVITY_TYPES.get(original_name):
            activity_id = f"{self._run_id}-{activity_type}{data.get('tool_use_id', '')}"
            content = data | {"event": original_name}
            yield ui.ActivitySnapshotEvent(
                message_id=activity_id, activity_type=activity_type, content=content
            )
        match event:
            case events.TextDelta():
                yield from thread.append_text(message_id, event.text)
            case events.StepStarted():
                self._approval_ids = []
                self._client_call_ids = []
            case events.StepDiscarded():
                yield from thread.retract_message(message_id)
            case events.StepCompleted():
                yield from thread.end_text()
            case events.ToolCalled():
                yield from thread.start_tool_call(
                    message_id, event.tool_use_id, event.name, event.input
                )
            case events.ApprovalRequested():
                self._approval_ids.append(event.approval_id)
            case events.ToolRequested(tool_use_id=use_id):
                self._client_call_ids.append(use_id)
                # A sub-agent's call has had no `tool.called` event in this stream.
                yield from thread.start_tool_call(message_id, use_id, event.name, None)
                yield from thread.set_tool_input(use_id, event.input or {})
            case events.ToolCompleted(tool_use_id=use_id):
                output = event.output + _TRUNCATION_NOTE if event.output_truncated else event.output
                yield from thread.add_tool_result(f"{self._run_id}-{use_id}", use_id, output)
            case events.RunCompleted(output_json=result):
                usage = _convert_usage(event.usage)
                yield from self._finish(
                    ui.RunFinishedEvent(**self._ids, result=result, usage=usage)
                )
            case events.RunCancelled():
                outcome = ui.RunFinishedCancelledOutcome()
                yield from self._finish(ui.RunFinishedEvent(**self._ids, outcome=outcome))
            case events.RunFailed(error=Problem(code=code, message=message)):
                usage = _convert_usage(event.usage)
                yield from self._finish(ui.RunErrorEvent(code=code, message=message, usage=usage))

    def _finish(self, final_event: ui.BaseEvent) -> Events:
        self._is_finished = True
        yield from self._thread.end_all()
        yield final_event

    async def _get_waiting_outcome(self) -> ui.RunFinishedOutcome | None:
        """Return the AG-UI outcome if the run is waiting for input that this client can provide."""
        call_ids = [
            call_id
            for call_id in self._client_call_ids
            if call_id not in self._thread.result_call_ids
        ]
        can_decide = bool(self._approval_ids) and self._caller.has_scope("approvals:write")
        if not (call_ids or can_decide):
            return None
        if not await self._backend.db.fetch(_IS_WAITING, {"run": self._run_id, "seq": self._seq}):
            return None
        if can_decide and (approvals := await self._list_pending_approvals()):
            return ui.RunFinishedInterruptOutcome(interrupts=list(map(_build_interrupt, approvals)))
        return ui.RunFinishedSuccessOutcome(pending_tool_call_ids=call_ids) if call_ids else None

    async def _list_pending_approvals(self) -> list[Approval]:
        query = select_pending_approvals(self._caller).where(
            col(Approval.id).in_(self._approval_ids)
        )
        async with self._backend.db.transaction() as db:
            return list(await db.exec(query.order_by(Approval.id)))


def _build_interrupt(approval: Approval) -> ui.Interrupt:
    return ui.Interrupt(
        id=approval.id,
        reason="tool_call",
        message=f"Allow {approval.name}?",
        tool_call_id=approval.tool_use_id,
        response_schema=_DECISION_SCHEMA,
        expires_at=approval.expires_at.isoformat(),
        metadata={"name": approval.name, "input": approval.input},
    )


def _convert_usage(usage: Usage | None) -> list[ui.TokenUsage] | None:
    if usage is None:
        return None
    read_tokens = usage.cache_read_tokens
    written_tokens = usage.cache_write_tokens
    counts = ui.TokenUsage(
        # In AG-UI, `input_tokens` includes cache reads and writes.
        input_tokens=usage.input_tokens + read_tokens + written_tokens,
        output_tokens=usage.output_tokens,
        cached_input_tokens=read_tokens,
        cache_write_input_tokens=written_tokens,
    )
    return [counts]
