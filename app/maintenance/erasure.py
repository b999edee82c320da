"""Erases the content of a session, a user or a tenant.

Requests keep arriving during an erasure, so it repeats until a pass deletes nothing. Under constant
traffic it stops after `_MAX_PASSES`, and anything written after the last pass is new content.
"""

from redis import RedisError

from app.backend import Backend
from app.maintenance.audit_paths import pseudonymize_audit_log
from app.maintenance.grants import GrantEraser
from app.maintenance.pseudonyms import pseudonymize_ledger
from app.maintenance.schemas import Erased, ErasureFailure
from app.maintenance.sessions import delete_sessions
from app.sessions.models import Session
from app.tenants.tombstones import Subject, discard_pseudonym_key, store_tombstone
from app.tools.result_cache import delete_cached_results

_MAX_PASSES = 5
_BATCH_SESSIONS = 100
_BATCH_FILES = 200

_FIND_SESSION = """
SELECT pk FROM sessions
WHERE tenant_id = %(tenant)s::text AND id = %(id)s AND user_id IS NOT DISTINCT FROM %(user)s::text
"""

# A run's deliveries are deleted with the run. This deletes the deliveries of user budget events.
_DELETE_BUDGET_DELIVERIES = """
DELETE FROM deliveries WHERE tenant_id = %(tenant)s::text AND run_id IS NULL
  AND data::json ->> 'user' = coalesce(%(user)s::text, data::json ->> 'user')
"""


async def erase_session(backend: Backend, session: Session) -> Erased:
    """Delete the session with its sub-agents' sessions, and its user's cached tool results."""
    params = {"tenant": session.tenant_id, "id": session.id, "user": session.user_id}
    session_count = 0
    for _ in range(_MAX_PASSES):
        row = await backend.db.fetch_one(_FIND_SESSION, params)
        if not row:
            break
        session_count += await delete_sessions(backend, [row["pk"]])
    failures = await _erase_cache(backend, session.tenant_id, session.user_id or "")
    return Erased(sessions=session_count, failures=failures)


async def erase_subject(backend: Backend, subject: Subject) -> Erased:
    """Delete all content of a user or a tenant, and pseudonymize the retained records."""
    db = backend.db
    grants = GrantEraser(backend, subject)
    session_count = 0
    cache_failures = []
    for pass_index in range(_MAX_PASSES):
        key = await store_tombstone(db, subject)
        deleted_sessions = await _erase_sessions(backend, subject)
        deleted_files = await _erase_files(backend, subject)
        deleted_connections = await grants.erase_connections()
        session_count += deleted_sessions
        if pass_index and not (deleted_sessions or deleted_files or deleted_connections):
            break
        cache_failures = await _erase_cache(backend, subject.tenant_id, subject.user_id)
        await pseudonymize_audit_log(db, subject, key)
        await pseudonymize_ledger(db, subject, key)
        await db.fetch(_DELETE_BUDGET_DELIVERIES, subject.params)
    await discard_pseudonym_key(db, subject)
    grant_failures = [
        ErasureFailure(
            code="revocation_failed",
            message=f"Revoke the grants at the provider '{provider}' manually: {cause}.",
            provider=provider,
            grants=grant_count,
        )
        for (provider, cause), grant_count in sorted(grants.failures.items())
    ]
    return Erased(sessions=session_count, failures=grant_failures + cache_failures)


async def _erase_sessions(backend: Backend, subject: Subject) -> int:
    """Delete only the sessions that exist now, so that new sessions cannot prolong a pass."""
    bounds_query = f"SELECT max(pk) AS last FROM sessions WHERE {subject.condition}"
    (bounds,) = await backend.db.fetch(bounds_query, subject.params)
    query = f"""
    SELECT pk FROM sessions WHERE {subject.condition} AND pk <= %(last)s::bigint
    ORDER BY pk LIMIT {_BATCH_SESSIONS}
    """
    session_count = 0
    while sessions := await backend.db.fetch(query, subject.params | bounds):
        session_count += await delete_sessions(backend, [session["pk"] for session in sessions])
    return session_count


async def _erase_files(backend: Backend, subject: Subject) -> int:
    delete_batch = f"""
    DELETE FROM files WHERE (tenant_id, user_id, path) IN (
        SELECT tenant_id, user_id, path FROM files WHERE {subject.condition} LIMIT {_BATCH_FILES})
    RETURNING 1
    """
    file_count = 0
    batch_count = _BATCH_FILES
    while batch_count == _BATCH_FILES:
        batch_count = len(await backend.db.fetch(delete_batch, subject.params))
        file_count += batch_count
    return file_count


async def _erase_cache(
    backend: Backend, tenant_id: str, user_id: str | None
) -> list[ErasureFailure]:
    try:
        await delete_cached_results(backend.redis, tenant_id, user_id)
    except RedisError:
        message = "Redis did not respond, so cached tool results remain for up to an hour."
        return [ErasureFailure(code="cache_not_erased", message=message)]
    return []
