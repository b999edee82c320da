"""Pseudonymizes user and session ids in the records retained after an erasure. No total changes.

A pseudonym is a digest of the id and a random key, which is discarded when the erasure completes.
"""

from datetime import datetime
from typing import Any

from app.billing.reports.rollups import EPOCH, LOCK_PROGRESS
from app.core import clock
from app.core.db import Database
from app.tenants.tombstones import Subject, build_subject_sql

PSEUDONYM_PATTERN = "^erased-[0-9a-f]{24}$"

_BATCH_ROWS = 2000


def build_pseudonym_sql(value: str) -> str:
    """Build idempotent SQL for the pseudonym of the SQL expression `value`, under `%(key)s`."""
    digest = f"encode(sha256(convert_to(%(key)s::text || {value}, 'UTF8')), 'hex')"
    pseudonym = f"'erased-' || left({digest}, 24)"
    return f"CASE WHEN {value} ~ '{PSEUDONYM_PATTERN}' THEN {value} ELSE {pseudonym} END"


_USER_PSEUDONYM = build_pseudonym_sql("user_id")
_SESSION_PSEUDONYM = build_pseudonym_sql("session_id")
_HAS_REAL_USER_ID = f"user_id <> '' AND user_id !~ '{PSEUDONYM_PATTERN}'"
_HAS_REAL_ID = f"({_HAS_REAL_USER_ID} OR session_id !~ '{PSEUDONYM_PATTERN}')"
_SET_IDS = f"UPDATE calls SET user_id = {_USER_PSEUDONYM}, session_id = {_SESSION_PSEUDONYM}"


async def pseudonymize_ledger(db: Database, subject: Subject, key: str) -> None:
    """Update calls first, because spend and rollups are derived from them."""
    params = subject.params | {"key": key, "month": clock.get_current_month()}
    await _pseudonymize_calls(db, subject, params)
    await _pseudonymize_spend(db, subject, params)
    await _pseudonymize_rollups(db, subject, params)


async def _pseudonymize_calls(db: Database, subject: Subject, params: dict[str, Any]) -> None:
    """Update open calls first. Closing a call keeps its ids, so it is billed to the pseudonym."""
    call_filter = f"{subject.condition} AND {_HAS_REAL_ID}"
    await db.fetch(f"{_SET_IDS} WHERE ended_at IS NULL AND {call_filter}", params)
    update_batch = f"""
    WITH batch AS (
        SELECT id, ended_at FROM calls WHERE ended_at >= %(since)s AND {call_filter}
        ORDER BY ended_at LIMIT {_BATCH_ROWS}
    ), updated AS ({_SET_IDS} WHERE id = ANY(ARRAY(SELECT id FROM batch)))
    SELECT max(ended_at) AS last FROM batch
    """
    since: datetime | None = EPOCH
    while since:
        (batch,) = await db.fetch(update_batch, params | {"since": since})
        since = batch["last"]


async def _pseudonymize_spend(db: Database, subject: Subject, params: dict[str, Any]) -> None:
    """If users have budgets, the tombstone keeps the month's spend, so that no budget is reset."""
    move_spend = f"""
    WITH removed AS (
        DELETE FROM spend WHERE {subject.condition} AND {_HAS_REAL_USER_ID} RETURNING *
    ), carried AS (
        INSERT INTO tombstones AS t (tenant_id, subject, erased_at, month, spent_usd)
        SELECT tenant_id, {build_subject_sql("user_id")}, %(now)s, month, cost_usd
        FROM removed JOIN tenants ON id = tenant_id
        WHERE month = %(month)s AND user_monthly_budget_usd IS NOT NULL
        ON CONFLICT (tenant_id, subject) DO UPDATE
        SET erased_at = excluded.erased_at, month = excluded.month,
            spent_usd = excluded.spent_usd
                + CASE WHEN t.month = excluded.month THEN t.spent_usd ELSE 0 END
    )
    INSERT INTO spend (tenant_id, user_id, month, cost_usd, noticed_usd)
    SELECT tenant_id, {_USER_PSEUDONYM}, month, cost_usd, noticed_usd FROM removed
    ON CONFLICT (tenant_id, user_id, month)
    DO UPDATE SET cost_usd = spend.cost_usd + excluded.cost_usd
    """
    await db.fetch(move_spend, params | {"now": clock.now()})


async def _pseudonymize_rollups(db: Database, subject: Subject, params: dict[str, Any]) -> None:
    """Each batch takes the rollup lock, or a rollup could copy the id from an unprocessed row."""
    update_batch = f"""
    UPDATE user_rollups SET user_id = {_USER_PSEUDONYM} WHERE pk = ANY(ARRAY(
        SELECT pk FROM user_rollups WHERE {subject.condition} AND {_HAS_REAL_USER_ID}
        LIMIT {10 * _BATCH_ROWS}))
    """
    row_count = 10 * _BATCH_ROWS
    while row_count == 10 * _BATCH_ROWS:
        async with db.sql_transaction() as connection:
            await connection.execute(LOCK_PROGRESS)
            row_count = (await connection.execute(update_batch, params)).rowcount
