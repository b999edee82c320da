"""Deletes sessions, regardless of the status of their runs."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from itertools import batched

from psycopg.errors import DeadlockDetected

from app.backend import Backend
from app.billing.ledger import close_erased_calls
from app.core.db import Database
from app.runs.termination import cancel_run

_CONCURRENT_CANCELS = 10

# The sessions in `%(pks)s` and, recursively, those of their sub-agents.
_TREE = """
WITH RECURSIVE tree(pk) AS (
    SELECT unnest(%(pks)s::bigint[])
    UNION
    SELECT child.session_pk FROM tree, LATERAL (
        SELECT child.session_pk FROM runs JOIN runs child ON child.parent_id = runs.id
        WHERE runs.session_pk = tree.pk OFFSET 0) child
)"""
_IN_TREE = "ANY(ARRAY(TABLE tree))"

# Parents first, or they would resume. Then newest first, so that no queued run starts.
_SELECT_UNFINISHED_RUNS = f"""{_TREE}
SELECT id, session_pk FROM runs WHERE session_pk = {_IN_TREE} AND finished_at IS NULL
ORDER BY depth, position DESC
"""

_DELETE = f"""{_TREE}, children AS (
    INSERT INTO erased_children (id, parent_id, usage, cost_usd)
    SELECT child.id, child.parent_id, child.usage, child.cost_usd
    FROM runs child JOIN runs parent ON parent.id = child.parent_id
    WHERE child.session_pk = ANY(%(pks)s::bigint[])
      AND parent.finished_at IS NULL AND NOT parent.session_pk = {_IN_TREE}
    FOR KEY SHARE OF parent ON CONFLICT DO NOTHING
)
DELETE FROM sessions WHERE pk = {_IN_TREE} RETURNING pk
"""

# The lock waits for a deletion in progress.
_RUN_EXISTS = "SELECT 1 FROM runs WHERE id = %(id)s FOR KEY SHARE"


async def delete_sessions(backend: Backend, pks: list[int]) -> int:
    """Delete the sessions in `pks` and their sub-agents' sessions. Return the number deleted."""
    await _cancel_runs(backend, pks)
    while True:
        # A new turn locks its session before its run, and a deletion does the reverse.
        with suppress(DeadlockDetected):
            return await _delete_rows(backend, pks)


async def is_run_erased(db: Database, run_id: str) -> bool:
    """Workers call this after a write that is not fenced by the run's lease."""
    return not await db.fetch(_RUN_EXISTS, {"id": run_id})


async def _cancel_runs(backend: Backend, pks: list[int]) -> None:
    """Cancelling closes the cost records of calls in flight from their reported usage."""
    run_ids_by_session = defaultdict(list)
    for run in await backend.db.fetch(_SELECT_UNFINISHED_RUNS, {"pks": pks}):
        run_ids_by_session[run["session_pk"]].append(run["id"])

    async def cancel_in_order(run_ids: list[str]) -> None:
        for run_id in run_ids:
            await cancel_run(backend, run_id)

    for group in batched(run_ids_by_session.values(), _CONCURRENT_CANCELS, strict=False):
        await asyncio.gather(*map(cancel_in_order, group))


async def _delete_rows(backend: Backend, pks: list[int]) -> int:
    """Runs created since the cancellation are deleted unfinished, so no client can delay this."""
    async with backend.db.sql_transaction() as connection:
        cursor = await connection.execute(
            f"{_SELECT_UNFINISHED_RUNS} FOR UPDATE OF runs", {"pks": pks}
        )
        unfinished = await cursor.fetchall()
        deleted = await connection.execute(_DELETE, {"pks": pks})
    for run in unfinished:
        backend.pubsub.publish("cancel", run["id"])
    await close_erased_calls(backend.db)
    return deleted.rowcount
