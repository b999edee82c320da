"""Operations on a run that do not require its lease."""

import asyncio
from contextlib import aclosing, suppress

from sqlmodel import select

from app.auth.caller import Caller
from app.backend import Backend
from app.core.errors import NotFound
from app.core.schemas import Problem
from app.runs import lifecycle, termination
from app.runs.events.dispatcher import EventDispatcher
from app.runs.events.reader import EventReader
from app.runs.events.redaction import REDACTED_ERROR_MESSAGE
from app.runs.journal import Journal, LeaseLostError
from app.runs.schemas import VIEW_COLUMNS, RunView
from app.scheduling.wait_estimates import WaitEstimate
from app.sessions.models import Session

_SESSION_BUSY_ESTIMATE_SECONDS = 5

_SELECT_RUN = f"SELECT {VIEW_COLUMNS} FROM runs WHERE id = %(id)s"

_SELECT_EARLIER_RUNS = """
SELECT earlier.id FROM runs JOIN runs earlier USING (session_pk)
WHERE runs.id = %(id)s AND earlier.position < runs.position AND earlier.finished_at IS NULL
ORDER BY earlier.position DESC
"""


async def get_run(backend: Backend, caller: Caller, run_id: str) -> RunView:
    row = await backend.db.fetch_one(_SELECT_RUN, {"id": run_id})
    if row is None or not caller.can_read_run(row):
        raise NotFound("run", run_id)
    return build_run_view(caller, row)


def build_run_view(caller: Caller, run: object) -> RunView:
    view = RunView.model_validate(run)
    return view if caller.sees_details else _redact_run_view(view)


async def wait_for_finish(
    dispatcher: EventDispatcher, caller: Caller, run_id: str, timeout_seconds: float
) -> None:
    with suppress(TimeoutError):
        async with (
            asyncio.timeout(timeout_seconds),
            aclosing(EventReader(dispatcher, caller, run_id).read_batches()) as batches,
        ):
            async for _ in batches:
                pass
    await dispatcher.check_credential(caller)


async def cancel_earlier_runs(backend: Backend, run_id: str) -> None:
    """Cancel the session's runs before `run_id`, latest first, so that none of them starts."""
    for row in await backend.db.fetch(_SELECT_EARLIER_RUNS, {"id": run_id}):
        await termination.cancel_run(backend, row["id"])


async def report_session_busy(backend: Backend, run_id: str) -> None:
    """Emit `run.stalled` for a run queued behind another in its session, unless it has started."""
    journal = await Journal.read(backend, run_id)
    if journal and journal.run.event_count == 1 and not journal.run.worker_id:
        lifecycle.stall_run(
            journal, WaitEstimate("session_busy", _SESSION_BUSY_ESTIMATE_SECONDS), model=None
        )
        with suppress(LeaseLostError):
            await journal.commit()


async def get_run_session(backend: Backend, run: RunView) -> Session:
    query = select(Session).filter_by(tenant_id=run.tenant_id, id=run.session_id)
    async with backend.db.transaction() as db:
        if session := (await db.exec(query)).first():
            return session
    raise NotFound("run", run.id)


def _redact_run_view(run: RunView) -> RunView:
    error = Problem(code=run.error.code, message=REDACTED_ERROR_MESSAGE) if run.error else None
    return run.model_copy(update={"title": None, "usage": None, "cost_usd": None, "error": error})
