"""Wakes a run when something that it may be waiting for has happened.

A wake-up requires no lease, and one that arrives just before the run is suspended is not lost: the
journal cannot change `wake_at` until the next claim clears `nudged`.
"""

from app.backend import Backend

WAKE_ASSIGNMENTS = "nudged = true, wake_at = least(wake_at, now())"

_WAKE_USER_RUNS = f"""
UPDATE runs SET {WAKE_ASSIGNMENTS}
WHERE tenant_id = %(tenant)s AND user_id = %(user)s AND finished_at IS NULL
  AND status IN ('running', 'waiting')
RETURNING id
"""


async def wake_user_runs(backend: Backend, tenant_id: str, user_id: str) -> None:
    for run in await backend.db.fetch(_WAKE_USER_RUNS, {"tenant": tenant_id, "user": user_id}):
        backend.queue.enqueue_run(run["id"])
