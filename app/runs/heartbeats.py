"""Statements that renew a worker's leases and release the runs of expired workers."""

import socket
from datetime import datetime
from importlib.metadata import version
from typing import Any

from psycopg import AsyncConnection

from app.core.db import Database

_IDENTITY = {"host": socket.gethostname(), "version": version("warmloop")}

# An asynchronous commit, so that a slow disk or standby cannot expire a lease.
_RENEW = """
INSERT INTO workers (id, host, version, slots, slots_in_use, consuming, seen_at, expires_at)
VALUES (%(worker)s, %(host)s, %(version)s, %(slots)s, %(slots_in_use)s, %(consuming)s,
        now(), now() + %(seconds)s * interval '1 second')
ON CONFLICT (id) DO UPDATE SET (slots_in_use, consuming, seen_at, expires_at) =
    (excluded.slots_in_use, excluded.consuming, excluded.seen_at, excluded.expires_at)
RETURNING seen_at, set_config('synchronous_commit', 'off', true)
"""

_SELECT_LEASES = """
SELECT coalesce(json_object_agg(id, lease), '{}') AS leases FROM runs WHERE worker_id = %(worker)s
"""

# A budget hold is retained only for a call that may have been sent.
_RELEASE_ASSIGNMENTS = """
worker_id = NULL, lease = -1, crashes = crashes + 1, wake_at = now(),
hold_usd = CASE WHEN progress ->> 'call' IS NULL THEN 0 ELSE hold_usd END
"""

# Not `now()`: if an outage delayed this statement, it would find every worker expired.
_REAP = f"""
WITH deleted_workers AS (
    DELETE FROM workers WHERE id IN (
        SELECT id FROM workers WHERE expires_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED))
UPDATE runs SET {_RELEASE_ASSIGNMENTS}
WHERE id IN (
    SELECT id FROM runs
    WHERE worker_id IS NOT NULL
      AND NOT EXISTS (SELECT FROM workers WHERE id = worker_id AND expires_at > %(as_of)s)
    FOR UPDATE SKIP LOCKED)
"""

_RELEASE_ORPHANED_LEASE = (
    f"UPDATE runs SET {_RELEASE_ASSIGNMENTS} WHERE id = %(run)s AND lease = %(lease)s"
)


async def renew_leases(
    connection: AsyncConnection[Any], worker_id: str, lease_seconds: float, **status: object
) -> datetime:
    """Upsert the worker's row and return the server's time. `status` has the other columns."""
    params = {"worker": worker_id, "seconds": lease_seconds, **_IDENTITY, **status}
    cursor = await connection.execute(_RENEW, params)
    [(seen_at, _)] = await cursor.fetchall()
    assert isinstance(seen_at, datetime)
    return seen_at


async def reap_runs(connection: AsyncConnection[Any], as_of: datetime) -> int:
    """Release the runs of workers that had expired at `as_of`, and return their count."""
    return (await connection.execute(_REAP, {"as_of": as_of})).rowcount


async def get_leases(db: Database, worker_id: str) -> dict[str, int]:
    """Return the worker's leases, keyed by run id."""
    (row,) = await db.fetch(_SELECT_LEASES, {"worker": worker_id})
    leases: dict[str, int] = row["leases"]
    return leases


async def release_orphaned_lease(db: Database, run_id: str, lease: int) -> None:
    """Release a run whose task ended without releasing it, and increment its `crashes`."""
    await db.fetch(_RELEASE_ORPHANED_LEASE, {"run": run_id, "lease": lease})
