"""Claims runs for a worker, and lists the runs that are due next."""

import secrets
from dataclasses import dataclass
from typing import NamedTuple

from psycopg.rows import DictRow

from app.core.db import Database
from app.runs.state import STATE_COLUMNS


class Flow(NamedTuple):
    """A group of runs that use the same pools with the same weight, and so start in order."""

    tenant_id: str
    agent: str
    priority: str

    @classmethod
    def from_row(cls, row: DictRow) -> Flow:
        return cls(row["tenant_id"], row["agent"], row["priority"])


_IS_AWAKE = "runs.worker_id IS NULL AND runs.finished_at IS NULL AND runs.wake_at <= now()"

IS_DUE = f"""
{_IS_AWAKE} AND NOT EXISTS (
    SELECT FROM runs earlier
    WHERE earlier.session_pk = runs.session_pk AND earlier.position < runs.position
      AND earlier.finished_at IS NULL OFFSET 0)
"""

_BYTE_COUNT = "(context_bytes + CASE WHEN started_at IS NULL THEN input_bytes ELSE 0 END)"

# The claim commits asynchronously: if Postgres loses it, the lease check rejects the next write.
_CLAIM = f"""
UPDATE runs SET worker_id = %(worker)s, lease = %(lease)s, nudged = false, is_continuation = true
FROM sessions
WHERE runs.id = %(run)s AND sessions.pk = runs.session_pk AND {IS_DUE}
  AND (%(max_bytes)s::int IS NULL OR ({_BYTE_COUNT} <= %(max_bytes)s::int AND crashes < 2))
RETURNING {STATE_COLUMNS}, input, context, {_BYTE_COUNT} AS byte_count,
    set_config('synchronous_commit', 'off', true)
"""

_FIND_DUE = f"SELECT id FROM runs WHERE id = %(run)s AND {IS_DUE}"

_QUEUE_COLUMNS = "tenant_id, agent, priority, is_continuation"
_QUEUE_VALUES = "q.tenant_id, q.agent, q.priority, q.is_continuation"

# A loose index scan: the recursion skips from queue to queue, whatever their lengths.
_QUEUE_HEADS = f"""
WITH RECURSIVE queues AS (
    (SELECT {_QUEUE_COLUMNS} FROM runs WHERE {_IS_AWAKE} ORDER BY {_QUEUE_COLUMNS} LIMIT 1)
    UNION ALL
    SELECT next.* FROM queues q, LATERAL (
        SELECT {_QUEUE_COLUMNS} FROM runs WHERE {_IS_AWAKE}
          AND ({_QUEUE_COLUMNS}) > ({_QUEUE_VALUES})
        ORDER BY {_QUEUE_COLUMNS} LIMIT 1) next
), head AS (SELECT greatest(1, least(16, 400 / (count(*) + 1))) AS length FROM queues)
SELECT q.*, run.*, (SELECT weight FROM tenants WHERE id = q.tenant_id),
    count(*) OVER (PARTITION BY {_QUEUE_VALUES}) = (TABLE head) AS may_have_more
FROM queues q, LATERAL (
    SELECT id, crashes, extract(epoch FROM wake_at)::float AS due_at,
        (SELECT {_BYTE_COUNT} FROM sessions WHERE pk = session_pk) AS byte_count
    FROM runs
    WHERE ({_QUEUE_COLUMNS}) = ({_QUEUE_VALUES}) AND {IS_DUE} AND id <> ALL(%(claiming)s)
      AND (lease <> 0 OR wake_at < now() - %(min_age_seconds)s * interval '1 second')
      AND NOT (%(skip_crashed)s AND crashes > 1)
    ORDER BY wake_at LIMIT (TABLE head)) run
"""


@dataclass(frozen=True)
class Leases:
    db: Database
    worker_id: str

    async def claim(self, run_id: str, max_bytes: int | None) -> DictRow | None:
        """Lease the run if it is due and unleased.

        `max_bytes` is for a run that the sweep has not examined. It also excludes poison runs.
        """
        params = {"run": run_id, "worker": self.worker_id, "lease": secrets.randbits(63)}
        return await self.db.fetch_one(_CLAIM, params | {"max_bytes": max_bytes})

    async def is_due(self, run_id: str) -> bool:
        return bool(await self.db.fetch(_FIND_DUE, {"run": run_id}))

    async def list_queue_heads(
        self, claiming_ids: list[str], min_age_seconds: float, *, skip_crashed: bool
    ) -> list[DictRow]:
        """Return each flow's next due runs.

        New runs are left to Celery for `min_age_seconds`. `skip_crashed` omits runs with more than
        one crash.
        """
        params = {
            "claiming": claiming_ids,
            "min_age_seconds": min_age_seconds,
            "skip_crashed": skip_crashed,
        }
        return await self.db.fetch(_QUEUE_HEADS, params)
