"""Builds the statement that commits a journal's changes, with only the clauses they require."""

from functools import cache

from app.billing.ledger import RECORD_CALLS
from app.runs.approvals.models import Approval
from app.runs.state import MutableRunColumns
from app.runs.wakeups import WAKE_ASSIGNMENTS
from app.webhooks.outbox import build_enqueue_sql

NEW_LEASE = "(random() * 1e18)::bigint + 1"

_COLUMNS = ", ".join(name for name in MutableRunColumns.model_fields if name != "wake_at")
_APPROVAL_COLUMNS = ", ".join(Approval.model_fields)

_BASE_CLAUSES = f"""
allowed AS (
    UPDATE runs SET ({_COLUMNS}, wake_at) = (
        SELECT {_COLUMNS}, CASE WHEN runs.nudged THEN runs.wake_at ELSE wake_at END
        FROM json_populate_record(NULL::runs, %(run)s)),
        progress = coalesce(%(progress)s::json, progress), queued_since = NULL, resume_at = NULL,
        input = CASE WHEN NOT %(has_started)s THEN input END,
        context = CASE WHEN NOT %(has_started)s THEN context END
    WHERE id = %(id)s AND lease = %(lease)s AND finished_at IS NULL
    RETURNING id, tenant_id, session_pk, parent_id, finished_at
), session AS (
    UPDATE sessions SET
        message_count = coalesce(%(message_count)s::int, message_count),
        context_bytes = coalesce(%(context_bytes)s::int, context_bytes),
        memory = coalesce(%(memory)s::json, memory),
        refresh_at = CASE WHEN NOT %(ends_session)s THEN least(refresh_at, %(refresh_at)s) END,
        unfinished_runs = unfinished_runs - (finished_at IS NOT NULL)::int,
        updated_at = now()
    FROM allowed WHERE pk = session_pk
    RETURNING unfinished_runs
), new_events AS (
    INSERT INTO events (run_id, seq, name, data, at) SELECT id, e.* FROM allowed,
        json_to_recordset(%(events)s) AS e(seq int, name text, data text, at timestamptz)
    RETURNING run_id, name, data
)"""

_NEW_EVENTS = "SELECT tenant_id, new_events.* FROM allowed, new_events"

_OPTIONAL_CLAUSES = {
    "messages": """new_messages AS (
        INSERT INTO messages (session_pk, run_id, seq, kind, content)
        SELECT session_pk, id, m.*
        FROM allowed, json_to_recordset(%(messages)s) AS m(seq int, kind text, content text))""",
    "media": """new_media AS (
        INSERT INTO media (session_pk, digest, data)
        SELECT session_pk, m.* FROM allowed, json_each_text(%(media)s) m ON CONFLICT DO NOTHING)""",
    "outcomes": """new_outcomes AS (
        INSERT INTO tool_results (run_id, ticket, outcome)
        SELECT id, o.* FROM allowed, json_each_text(%(outcomes)s) o ON CONFLICT DO NOTHING)""",
    "recorded": """recorded_outcomes AS (
        DELETE FROM tool_results WHERE run_id = (SELECT id FROM allowed)
            AND ticket IN (SELECT json_array_elements_text(%(recorded)s)))""",
    # Replacing the lease fences out a writer that has read the old deadline.
    "waited": f"""later_runs AS (
        UPDATE runs SET lease = {NEW_LEASE}, deadline_at = deadline_at
            + (now() - greatest(created_at, (%(waited)s::json ->> 0)::timestamptz))
        WHERE session_pk = (SELECT session_pk FROM allowed) AND finished_at IS NULL
            AND id <> %(id)s)""",
    "approvals": f"""new_approvals AS (
        INSERT INTO approvals ({_APPROVAL_COLUMNS}) SELECT {_APPROVAL_COLUMNS}
        FROM json_populate_recordset(NULL::approvals, %(approvals)s)
        WHERE EXISTS (TABLE allowed))""",
    "calls": RECORD_CALLS,
    "webhooks": f"queued AS ({build_enqueue_sql(_NEW_EVENTS)})",
    "parent": f"""parent AS (
        UPDATE runs SET {WAKE_ASSIGNMENTS}
        WHERE id = (SELECT parent_id FROM allowed) AND finished_at IS NULL)""",
}


@cache
def build_commit_statement(*clause_names: str) -> str:
    clauses = ", ".join([_BASE_CLAUSES, *(_OPTIONAL_CLAUSES[name] for name in clause_names)])
    # Psycopg does not cache the parse of a statement with more than 4,096 characters.
    return " ".join(f"WITH {clauses} SELECT unfinished_runs FROM session".split())
