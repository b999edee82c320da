"""Deletes rows whose retention period has expired."""

from app.backend import Backend
from app.tenants.models import Tombstone

# Small batches keep locks short, and let all workers delete concurrently.
_BATCH_ROWS = 500

_DELETE_EVENTS = f"""
WITH expired AS (
    UPDATE runs SET has_events = false WHERE id IN (
        SELECT id FROM runs WHERE has_events AND finished_at < now() - %(days)s * interval '1 day'
        LIMIT {_BATCH_ROWS} FOR UPDATE SKIP LOCKED)
    RETURNING id
), deleted AS (DELETE FROM events WHERE run_id IN (TABLE expired))
SELECT count(*) FROM expired
"""

_DELETE_SESSIONS = f"""
WITH expired AS (
    DELETE FROM sessions WHERE pk IN (
        SELECT pk FROM sessions
        WHERE unfinished_runs = 0 AND updated_at < now() - %(days)s * interval '1 day'
        LIMIT {_BATCH_ROWS} FOR UPDATE SKIP LOCKED)
    RETURNING pk
)
SELECT count(*) FROM expired
"""

_DELETE_FAILED_DELIVERIES = """
DELETE FROM deliveries WHERE next_attempt_at IS NULL AND created_at < now() - interval '30 days'
"""

_DELETE_LOGIN_SESSIONS = "DELETE FROM sign_ins WHERE expires_at < now()"

# A tombstone must outlive its budget month and every connection link.
_DELETE_TOMBSTONES = (
    f"DELETE FROM {Tombstone.__tablename__} WHERE erased_at < now() - interval '31 days'"
)


async def delete_expired_rows(backend: Backend) -> None:
    await backend.db.fetch(_DELETE_TOMBSTONES)
    await backend.db.fetch(_DELETE_FAILED_DELIVERIES)
    await backend.db.fetch(_DELETE_LOGIN_SESSIONS)
    settings = backend.settings
    rules = {
        _DELETE_EVENTS: settings.event_retention_days,
        _DELETE_SESSIONS: settings.transcript_retention_days,
    }
    for statement, days in rules.items():
        if not days:
            continue
        row_count = _BATCH_ROWS
        while row_count == _BATCH_ROWS:
            (deleted,) = await backend.db.fetch(statement, {"days": days})
            row_count = deleted["count"]
