"""In-memory state transitions of a run. The caller commits the journal."""

from datetime import datetime, timedelta

from app.core import clock
from app.core.sanitize import dumps
from app.runs.erased_children import ChildCost
from app.runs.events import types as events
from app.runs.journal import Journal
from app.runs.state import RunState, ToolCallState
from app.scheduling.wait_estimates import WaitEstimate
from app.telemetry import metrics
from app.tools.result import INTERRUPTED_RESULT, NOT_CALLED_RESULT, ToolResult

_MAX_EVENT_OUTPUT_LENGTH = 2000


def stall_run(journal: Journal, wait: WaitEstimate, model: str | None) -> None:
    run = journal.run
    run.progress.stalled_for = (wait.reason, wait.bucket or "none")
    if not run.progress.stalled_since:
        run.progress.stalled_since = clock.now()
        metrics.stalls.labels(*run.progress.stalled_for).inc()
    if run.started_at:
        run.status = "stalled"
    journal.emit(
        events.RunStalled(
            reason=wait.reason,
            bucket=wait.bucket,
            model=model,
            retry_after_ms=round(wait.seconds * 1000),
            resume_at=clock.get_time_after(wait.seconds),
        )
    )


def resume_run(journal: Journal) -> None:
    run = journal.run
    run.status = "running"
    if since := run.progress.stalled_since:
        run.progress.stalled_since = None
        waited_seconds = (clock.now() - since).total_seconds()
        if run.progress.step > 1:
            run.progress.stalled_seconds += waited_seconds
        metrics.stall_seconds.labels(*run.progress.stalled_for).inc(max(waited_seconds, 0))
        journal.emit(events.RunResumed(waited_ms=round(waited_seconds * 1000)))


def begin_waiting(journal: Journal, until: datetime) -> None:
    """Enter `waiting`, which pauses the timeouts of the run and of the session's later runs."""
    run = journal.run
    run.status = "waiting"
    run.progress.waiting_since, run.progress.waiting_until = clock.now(), until
    run.deadline_at += until - clock.now()


def end_waiting(journal: Journal) -> None:
    run = journal.run
    if until := run.progress.waiting_until:
        journal.extend_later_deadlines(run.progress.waiting_since)
        run.status = "running"
        run.progress.waiting_since = run.progress.waiting_until = None
        run.deadline_at -= max(until - clock.now(), timedelta(0))


def end_compaction(journal: Journal, *, succeeded: bool) -> None:
    progress = journal.run.progress
    if progress.is_compacting:
        progress.is_compacting = False
        journal.emit(events.CompactionCompleted(step=progress.step, succeeded=succeeded))


def undo_repairs(journal: Journal) -> bool:
    """Restore `run.memory` from before the repair attempt. Return False if it is unchanged."""
    run, attempt = journal.run, journal.run.progress.repair
    if attempt is None or run.memory == attempt.memory:
        return False
    if run.message_count > attempt.message_count:  # The attempt's summaries and notes.
        attempt.memory.set_aside.append((attempt.message_count, run.message_count))
        attempt.message_count = run.message_count
    run.memory = attempt.memory.model_copy(deep=True)
    return True


def add_child_usage(journal: Journal, child: RunState | ChildCost) -> None:
    """Add a finished sub-agent's usage and cost to its parent's."""
    journal.run.usage += child.usage
    journal.run.cost_usd += child.cost_usd


def discard_attempt(journal: Journal, reason: str | None) -> None:
    progress = journal.run.progress
    if progress.step_announced:
        progress.step_announced = False
        journal.emit(events.StepDiscarded(step=progress.step, reason=reason))


def close_lost_call(journal: Journal) -> None:
    """Close a call left open by a lost worker, at its estimated cost."""
    if call := journal.run.progress.call:
        call.outcome = "lost"
        journal.close_call(call)
        discard_attempt(journal, "lost")


def emit_tool_called(journal: Journal, tool_call: ToolCallState) -> None:
    if not tool_call.announced:
        tool_call.announced = True
        step = journal.run.progress.step - 1
        journal.emit(
            events.ToolCalled(
                step=step, name=tool_call.name, tool_use_id=tool_call.id, input=tool_call.input
            )
        )


def complete_tool_call(journal: Journal, tool_call: ToolCallState, result: ToolResult) -> None:
    emit_tool_called(journal, tool_call)
    if tool_call.was_edited:
        note = f"[A person changed the input to {dumps(tool_call.input)}]"
        result = result.model_copy(update={"output": f"{note}\n{result.output}"})
    tool_call.outcome = result
    journal.emit(
        events.ToolCompleted(
            step=journal.run.progress.step - 1,
            name=tool_call.name,
            tool_use_id=tool_call.id,
            is_error=result.is_error,
            output=result.output[:_MAX_EVENT_OUTPUT_LENGTH],
            output_truncated=len(result.output) > _MAX_EVENT_OUTPUT_LENGTH,
        )
    )


def append_tool_results(journal: Journal) -> None:
    """Append a result for each tool call of the last reply, including calls that did not finish."""
    progress = journal.run.progress
    for tool_call in progress.tool_uses:
        if tool_call.outcome is None:
            complete_tool_call(
                journal,
                tool_call,
                INTERRUPTED_RESULT
                if tool_call.started or tool_call.is_delegated
                else NOT_CALLED_RESULT,
            )
    if results := [
        tool_call.outcome.to_block(tool_call.id)
        for tool_call in progress.tool_uses
        if tool_call.outcome
    ]:
        journal.append("results", results)
    progress.tool_uses = []
