"""Creates a run: its session, its row and its first event, in one statement."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from psycopg.errors import DeadlockDetected, UniqueViolation
from psycopg.rows import DictRow
from pydantic_core import to_json

from app.agents.service import resolve_agent
from app.auth.caller import Caller
from app.backend import Backend
from app.core import clock
from app.core.errors import ApiError, Conflict, Forbidden, NotFound, TooManyRequests
from app.core.ids import generate_id
from app.core.sanitize import dumps
from app.runs import service, unfinished
from app.runs.digest import compute_digest
from app.runs.events.messages import StoredEvent
from app.runs.schemas import VIEW_COLUMNS, RunCreate, RunView
from app.runs.state import RunState
from app.sessions import media
from app.telemetry import traces
from app.tenants.service import get_tenant

# Checks the session's pinned agent, which another owner's agent with the same id may now shadow.
_IS_ARCHIVED = """(
    SELECT archived FROM agents JOIN agent_versions v USING (owner, id) WHERE v.pk = s.agent_pk
)"""

# The upsert locks the session's row, which serializes the creation of its runs.
_INSERT_RUN = f"""
WITH {unfinished.COUNT_UNFINISHED}, session AS (
    INSERT INTO sessions AS s (
        tenant_id, id, user_id, opened_by_user, depth, agent, agent_version, agent_pk,
        run_count, unfinished_runs, memory)
    SELECT %(tenant)s::text, %(session)s, %(user)s::text, %(by_user)s, %(depth)s, %(agent)s,
        %(version)s, %(agent_pk)s, 1, 1, '{{}}'
    FROM unfinished WHERE is_under_limit
    ON CONFLICT (tenant_id, id) DO UPDATE
    SET run_count = s.run_count + 1, unfinished_runs = s.unfinished_runs + 1, updated_at = now()
    WHERE s.agent = excluded.agent AND NOT {_IS_ARCHIVED}
      AND (s.user_id = excluded.user_id OR (excluded.user_id IS NULL AND NOT s.opened_by_user))
      AND (%(any_version)s OR s.agent_version = excluded.agent_version)
      AND (%(may_queue)s OR s.unfinished_runs = 0)
    RETURNING *
), run AS (
    INSERT INTO runs (
        id, tenant_id, key_id, user_id, session_pk, session_id, position, agent, agent_version,
        agent_owner, idempotency_key, request_digest, title, input, context, names_session,
        priority, timezone, traceparent, budget_usd, deadline_at, parent_id, depth,
        input_bytes, is_continuation, lease, status, event_count, progress, usage)
    SELECT %(id)s, tenant_id, %(key)s, user_id, pk, id, run_count, agent, agent_version,
        (SELECT owner FROM agent_versions WHERE pk = agent_pk),
        %(idempotency_key)s, %(digest)s, %(title)s, %(input)s, %(context)s, %(names_session)s,
        %(priority)s, %(timezone)s, %(traceparent)s, %(budget)s::numeric, %(deadline)s,
        %(parent)s, %(depth)s, %(input_bytes)s, run_count > 1, 0, 'queued', 1, '{{}}', '{{}}'
    FROM session
    RETURNING {VIEW_COLUMNS}
), files AS (
    INSERT INTO media (session_pk, digest, data)
    SELECT pk, file.* FROM session, json_each_text(%(files)s) file ON CONFLICT DO NOTHING
), created AS (
    INSERT INTO events (run_id, seq, name, data)
    SELECT run_id, 1, 'run.created', row_to_json(payload)
    FROM (SELECT id AS run_id, session_id, agent, agent_version FROM run) payload
    RETURNING data
)
SELECT run.*, session.unfinished_runs > 1 AS is_behind, data AS created, unfinished.count
FROM run, session, created, unfinished
"""

_REJECTION_REASONS = f"""
WITH {unfinished.COUNT_UNFINISHED}
SELECT is_under_limit, {_IS_ARCHIVED} AS is_archived,
       agent, agent_version, user_id, opened_by_user
FROM unfinished LEFT JOIN sessions s ON tenant_id = %(tenant)s AND id = %(session)s
"""

_FIND_EXISTING_RUN = f"""
SELECT {VIEW_COLUMNS}, request_digest FROM runs
WHERE id = %(id)s OR (tenant_id = %(tenant)s AND idempotency_key = %(key)s)
"""


class CreatedRun(NamedTuple):
    run: RunView
    initial_event: StoredEvent | None
    """`run.created`, if the run has no other event yet. It saves the event reader a query."""


async def accept_run(
    backend: Backend, caller: Caller, body: RunCreate, idempotency_key: str | None
) -> CreatedRun:
    if not caller.can_use_agent(body.agent):
        raise NotFound("agent", body.agent)
    if caller.user_id is not None:
        if not caller.can_act_for_user(body.user or caller.user_id) or body.agent_version:
            raise Forbidden("user_token", "A user's token cannot set `user` or `agent_version`.")
        body.user = caller.user_id
    creator = _RunCreator(backend, caller, body, generate_id("run"), idempotency_key)
    row = await creator.find_existing_run() if idempotency_key else None
    if row is None:
        row = await creator.insert_run()
    if body.on_busy == "interrupt":  # Also on a retry: the first request may have stopped here.
        await service.cancel_earlier_runs(backend, row["id"])
    elif row.get("is_behind"):
        await service.report_session_busy(backend, row["id"])
    backend.queue.enqueue_run(row["id"])
    has_only_created_event = "created" in row and not row["is_behind"]
    initial_event = (
        StoredEvent(row["id"], 1, "run.created", row["created"]) if has_only_created_event else None
    )
    return CreatedRun(service.build_run_view(caller, row), initial_event)


def scope_idempotency_key(caller: Caller, key: str) -> str:
    """Return `key` in its stored form. Each end user has a separate key namespace."""
    return dumps([caller.user_id, key])


async def accept_child_run(
    backend: Backend, parent: RunState, id: str, agent: str, task: str
) -> None:
    """Create a sub-agent's run, with `parent`'s deadline and a fraction of its remaining budget."""
    body = RunCreate(
        agent=agent,
        input=task,
        user=parent.user_id,
        priority=parent.priority,
        timezone=parent.timezone,
    )
    body.timeout_seconds = (parent.deadline_at - clock.now()).total_seconds()
    if parent.budget_usd is not None:
        pending_call_count = sum(
            tool_call.outcome is None for tool_call in parent.progress.tool_uses
        )
        body.budget_usd = max(parent.budget_usd - parent.cost_usd, Decimal(0)) / pending_call_count
    caller = Caller.for_tenant(parent.tenant_id, key_id=parent.key_id)
    await _RunCreator(backend, caller, body, id, None, parent).insert_run()
    backend.queue.enqueue_run(id)


@dataclass(frozen=True)
class _RunCreator:
    backend: Backend
    caller: Caller
    body: RunCreate
    run_id: str
    idempotency_key: str | None
    parent: RunState | None = None

    async def find_existing_run(self) -> DictRow | None:
        params = {"id": self.run_id, "tenant": self.caller.tenant, "key": self._scoped_key}
        row = await self.backend.db.fetch_one(_FIND_EXISTING_RUN, params)
        if row and row["request_digest"] != self._digest:
            message = "This Idempotency-Key was used for a different request. Use a new one."
            raise Conflict("idempotency_key_reused", message)
        return row

    async def _execute_insert(self, params: dict[str, Any]) -> DictRow | None:
        while True:
            with suppress(DeadlockDetected):
                return await self.backend.db.fetch_one(_INSERT_RUN, params)

    async def insert_run(self) -> DictRow:
        with traces.start_enqueue_span(self.run_id), suppress(UniqueViolation):
            params = await self._build_params()
            if row := await self._execute_insert(params):
                unfinished.record_count(params["tenant"], params["max_runs"], row["count"])
                return row
        # A concurrent duplicate of this request may have inserted the run, or a first attempt on a
        # connection that was then lost.
        if existing := await self.find_existing_run():
            return existing
        (reasons,) = await self.backend.db.fetch(_REJECTION_REASONS, params)
        raise self._build_error(reasons, params["max_runs"])

    @property
    def _scoped_key(self) -> str | None:
        if not self.idempotency_key:
            return self.idempotency_key
        return scope_idempotency_key(self.caller, self.idempotency_key)

    @cached_property
    def _digest(self) -> str | None:
        return None if self.idempotency_key is None else compute_digest(self.body)

    async def _build_params(self) -> dict[str, Any]:
        body, catalog, parent = self.body, self.backend.config_cache, self.parent
        tenant = await catalog.get(get_tenant, self.caller.tenant)
        # A shared agent's sub-agents are shared too: a tenant's agent cannot shadow one.
        owner = parent.agent_owner if parent else tenant.id
        agent = await catalog.get(resolve_agent, owner, body.agent, body.agent_version)
        content = to_json(await body.build_blocks(tenant.id))
        files: dict[str, bytes] = {}
        return {
            "id": self.run_id,
            "tenant": tenant.id,
            "max_runs": tenant.max_unfinished_runs,
            "must_count": not unfinished.consume_allowance(tenant.id, tenant.max_unfinished_runs),
            "key": self.caller.key_id,
            "user": body.user,
            "by_user": self.caller.user_id is not None,
            "session": body.session_id or generate_id("ses"),
            "names_session": body.session_id is not None,
            "agent": agent.id,
            "agent_pk": agent.pk,
            "version": agent.version,
            "any_version": body.agent_version is None,
            "may_queue": body.on_busy != "reject",
            "idempotency_key": self._scoped_key,
            "digest": self._digest,
            "title": body.title(),
            "traceparent": traces.get_trace_headers().get("traceparent"),
            "input": media.extract_media(content, files).decode(),
            "files": dumps(files),
            "input_bytes": len(content) + len(body.context or ""),
            "context": body.context,
            "priority": body.priority,
            "timezone": body.timezone,
            "budget": body.budget_usd,
            "deadline": clock.get_time_after(body.timeout_seconds),
            "parent": parent.id if parent else None,
            "depth": parent.depth + 1 if parent else 0,
        }

    def _build_error(self, session: DictRow, max_runs: int) -> ApiError:
        body = self.body
        if session["agent"] is not None:
            if not self.caller.can_act_for_user(session["user_id"]):
                return NotFound("session", body.session_id)
            requested = {
                "agent": body.agent,
                "user_id": body.user,
                "agent_version": body.agent_version,
            }
            for column, value in requested.items():
                must_match = value is not None or (
                    column == "user_id" and session["opened_by_user"]
                )
                if must_match and value != session[column]:
                    name = column.removesuffix("_id")
                    message = f"The session was opened with another `{name}`. Use the same value."
                    return Conflict("session_mismatch", message)
            if session["is_archived"]:
                message = f"The session's agent '{body.agent}' is archived. Open another session."
                return Conflict("agent_archived", message)
            if session["is_under_limit"] and body.on_busy == "reject":
                return Conflict(
                    "session_busy", "The session has an unfinished run. Wait or cancel."
                )
        limits = f"{max_runs:,} for a tenant, {unfinished.MAX_PER_USER:,} for a user's token"
        message = f"Too many runs are unfinished ({limits}). Try again when some have finished."
        return TooManyRequests("too_many_runs", message)
