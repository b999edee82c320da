"""Finishes unleased runs that are past their deadline, and orphaned sub-agent runs."""

from contextlib import suppress

from app.backend import Backend
from app.core import clock
from app.runs import termination
from app.runs.journal import Journal, LeaseLostError

_SELECT_OVERDUE = """
SELECT id FROM runs
WHERE worker_id IS NULL AND finished_at IS NULL AND deadline_at < now() AND NOT EXISTS (
    SELECT FROM runs earlier
    WHERE earlier.session_pk = runs.session_pk AND earlier.position < runs.position
      AND earlier.finished_at IS NULL AND earlier.status = 'waiting')
LIMIT 500
"""

_SELECT_ORPHANS = """
SELECT child.id FROM runs child JOIN runs parent ON parent.id = child.parent_id
WHERE child.finished_at IS NULL AND parent.finished_at IS NOT NULL
"""


async def fail_overdue_runs(backend: Backend) -> None:
    """Fail the runs whose deadline has passed while no worker had leased them."""
    for overdue in await backend.db.fetch(_SELECT_OVERDUE):
        journal = await Journal.read(backend, overdue["id"])
        if journal and not journal.run.worker_id and journal.run.deadline_at < clock.now():
            with suppress(LeaseLostError):
                await termination.fail_overdue_run(journal)


async def cancel_orphaned_runs(backend: Backend) -> None:
    """Cancel the sub-agents that a frozen worker started after their parent was cancelled."""
    for orphan in await backend.db.fetch(_SELECT_ORPHANS):
        await termination.cancel_run(backend, orphan["id"])
