"""Completes, fails or cancels a run and commits the result. Used by workers and the API."""

import asyncio
import logging
from contextlib import suppress
from decimal import Decimal
from typing import Literal

from app.backend import Backend
from app.core import clock
from app.core.errors import RunFailed
from app.core.schemas import Problem
from app.runs import lifecycle
from app.runs.erased_children import find_erased_child
from app.runs.events import types as events
from app.runs.journal import Journal, LeaseLostError
from app.runs.state import ToolCallState
from app.runs.tool_results import get_posted_result
from app.telemetry import metrics
from app.tools.attachments import normalize_result

log = logging.getLogger(__name__)

_WORKER_GRACE_SECONDS = 0.5
_FINAL_EVENTS: dict[str, type[events.RunFinished]] = {
    "completed": events.RunCompleted,
    "failed": events.RunFailed,
    "cancelled": events.RunCancelled,
}


async def complete_run(journal: Journal, output: str, stop_reason: str | None) -> None:
    journal.run.output, journal.run.stop_reason = output, stop_reason
    await _finish_run(journal, "completed")


async def fail_run(journal: Journal, error: RunFailed) -> None:
    journal.run.error = Problem(code=error.code, message=error.message)
    await _finish_run(journal, "failed")


async def fail_overdue_run(journal: Journal) -> None:
    message = "The run exceeded its deadline. Increase `timeout_seconds` if it needs more time."
    await fail_run(journal, RunFailed("deadline_exceeded", message))


async def finish_as_cancelled(journal: Journal) -> None:
    progress = journal.run.progress
    if not progress.is_cancelled and any(
        tool_call.may_have_child for tool_call in progress.tool_uses
    ):
        # Cancelling a child wakes its parent, which must not continue, so commit the flag first.
        progress.is_cancelled = True
        await journal.commit()
    await _finish_run(journal, "cancelled")


async def cancel_run(backend: Backend, run_id: str) -> None:
    """Cancel the run in any state.

    Its worker gets a grace period to do so, since it knows the usage of the call in flight. After
    that, a dead or frozen worker is fenced out.
    """
    loop = asyncio.get_running_loop()
    grace_deadline = loop.time() + _WORKER_GRACE_SECONDS
    while (journal := await Journal.read(backend, run_id)) and not journal.run.finished_at:
        if journal.run.worker_id:
            backend.pubsub.publish("cancel", run_id)
            if loop.time() < grace_deadline:
                await asyncio.sleep(0.04)
                continue
        with suppress(LeaseLostError):
            await finish_as_cancelled(journal)


async def cancel_child_run(journal: Journal, tool_call: ToolCallState) -> None:
    """Cancel the sub-agent that an unfinished `tool_call` may have started, and add its cost."""
    if tool_call.may_have_child:
        await cancel_run(journal.backend, tool_call.ticket)
        if child := await Journal.read(journal.backend, tool_call.ticket):
            lifecycle.add_child_usage(journal, child.run)
        elif erased := await find_erased_child(journal.backend.db, tool_call.ticket):
            lifecycle.add_child_usage(journal, erased)


async def _apply_posted_result(journal: Journal, tool_call: ToolCallState) -> None:
    """Complete `tool_call` with a result that the client posted but no worker has read yet."""
    is_pending = (
        tool_call.outcome is None and tool_call.waits_for == events.ToolRequested.event_name
    )
    if is_pending and (result := await get_posted_result(journal.backend.db, tool_call)):
        lifecycle.complete_tool_call(
            journal, tool_call, await normalize_result(result, journal.run.tenant_id)
        )


async def _finish_run(
    journal: Journal, status: Literal["completed", "failed", "cancelled"]
) -> None:
    run = journal.run
    if run.finished_at:
        return
    for tool_call in run.progress.tool_uses:
        await cancel_child_run(journal, tool_call)
        await _apply_posted_result(journal, tool_call)
    lifecycle.end_waiting(journal)
    lifecycle.undo_repairs(journal)
    run.progress.repair = None
    lifecycle.close_lost_call(journal)
    lifecycle.end_compaction(journal, succeeded=False)
    lifecycle.discard_attempt(journal, status)
    lifecycle.append_tool_results(journal)
    run.status = status
    run.finished_at = clock.now()
    run.worker_id = None
    run.hold_usd = Decimal(0)
    journal.emit(
        _FINAL_EVENTS[status](
            session_id=run.session_id,
            parent_id=run.parent_id,
            output=run.output,
            output_json=run.output_json,
            stop_reason=run.stop_reason,
            usage=run.usage,
            cost_usd=float(run.cost_usd),
            error=run.error,
        )
    )
    await journal.commit()
    code = run.error.code if run.error else "none"
    metrics.runs_finished.labels(status, code).inc()
    log_fields = {"run_id": run.id, "tenant_id": run.tenant_id, "agent": run.agent, "code": code}
    log.info("run %s", status, extra={"facts": log_fields | {"cost_usd": float(run.cost_usd)}})
