"""The only code that writes cost records."""

from app.billing.models import CallAttribution, CostRecord
from app.core.db import Database, Statement
from app.core.sanitize import dumps

_COLUMNS = ", ".join(name for name in CostRecord.model_fields if name != "ended_at")
_UPDATED_COLUMNS = [
    name for name in CostRecord.model_fields if name not in CallAttribution.model_fields
]

# CTEs that upsert the records in `%(calls)s` if the CTE `allowed` returns a row. A closed record is
# never updated, so the statement is idempotent.
RECORD_CALLS = f"""
recorded AS (
    INSERT INTO calls (ended_at, {_COLUMNS})
    SELECT CASE WHEN outcome <> 'open' THEN now() END, {_COLUMNS}
    FROM json_populate_recordset(NULL::calls, %(calls)s) WHERE EXISTS (TABLE allowed)
    ON CONFLICT (id) DO UPDATE SET ({", ".join(_UPDATED_COLUMNS)})
        = ({", ".join(f"excluded.{name}" for name in _UPDATED_COLUMNS)})
    WHERE calls.ended_at IS NULL
    RETURNING tenant_id, user_id, ended_at, cost_usd
), spent AS (
    INSERT INTO spend (tenant_id, user_id, month, cost_usd)
    SELECT tenant_id, spender, date_trunc('month', now() AT TIME ZONE 'UTC'), sum(cost_usd)
    FROM recorded, unnest(ARRAY['', user_id]) spender
    WHERE ended_at IS NOT NULL AND cost_usd > 0 AND spender IS NOT NULL
    GROUP BY 1, 2 ORDER BY 2
    ON CONFLICT (tenant_id, user_id, month)
    DO UPDATE SET cost_usd = spend.cost_usd + excluded.cost_usd
)"""

_RECORD = f"WITH allowed AS (SELECT), {RECORD_CALLS} SELECT"

# The row lock blocks a concurrent erasure of the session, so that the erasure sees the record.
_RECORD_IN_SESSION = f"""
WITH allowed AS (SELECT FROM sessions WHERE pk = %(session)s FOR KEY SHARE), {RECORD_CALLS} SELECT
"""

_SELECT_CALLS_OF_ERASED_RUNS = """
SELECT * FROM calls
WHERE ended_at IS NULL AND run_id IS NOT NULL AND NOT EXISTS (SELECT FROM runs WHERE id = run_id)
"""

_SELECT_ABANDONED_CALLS = """
SELECT * FROM calls
WHERE ended_at IS NULL AND run_id IS NULL AND started_at < now() - interval '15 minutes'
"""


def build_record_statement(call: CostRecord) -> Statement:
    """Build the upsert for a call without a run. A run's calls are written by its journal."""
    return _RECORD, {"calls": dumps([call])}


def build_open_statement(call: CostRecord, session_pk: int | None) -> Statement:
    """Build the upsert that opens `call`. It writes nothing if the session has been erased."""
    if session_pk is None:
        return build_record_statement(call)
    return _RECORD_IN_SESSION, {"calls": dumps([call]), "session": session_pk}


async def is_recorded(db: Database, call: CostRecord) -> bool:
    return bool(await db.fetch("SELECT 1 FROM calls WHERE id = %(id)s", {"id": call.id}))


async def close_abandoned_calls(db: Database) -> None:
    """Close the records that no worker will close, at their estimated cost."""
    await _close_calls_as_lost(db, _SELECT_ABANDONED_CALLS)
    await close_erased_calls(db)


async def close_erased_calls(db: Database) -> None:
    await _close_calls_as_lost(db, _SELECT_CALLS_OF_ERASED_RUNS)


async def _close_calls_as_lost(db: Database, query: str) -> None:
    for row in await db.fetch(query):
        await db.fetch(
            *build_record_statement(CostRecord.model_validate(row | {"outcome": "lost"}))
        )
