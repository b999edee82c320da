"""The unit of work for a run, and the only writer of a run after its creation.

Changes accumulate in memory, and `commit` stores them in one statement: the run, its session,
messages, events, approvals and cost records. The statement checks and replaces the run's lease, so
a superseded writer changes nothing.
"""

import asyncio
import secrets
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from psycopg import OperationalError
from psycopg.errors import DeadlockDetected
from psycopg.rows import DictRow
from pydantic_core import to_json

from app.backend import Backend
from app.billing.models import CostRecord
from app.billing.tokens import Usage
from app.core import clock
from app.core.db import Statement
from app.core.sanitize import Block, dumps
from app.runs.approvals.models import Approval
from app.runs.commit_sql import build_commit_statement
from app.runs.events.messages import StoredEvent, publish_event
from app.runs.events.types import RunEvent
from app.runs.state import OUTCOME_SUFFIX, STATE_COLUMNS, MutableRunColumns, RunState
from app.sessions import media
from app.sessions.transcript import Message, MessageKind
from app.tools.result import ToolResult
from app.webhooks.outbox import WEBHOOK_EVENT_TYPES

_MUTABLE_COLUMNS = set(MutableRunColumns.model_fields)

_LOAD = f"SELECT {STATE_COLUMNS} FROM runs JOIN sessions ON pk = session_pk WHERE runs.id = %(id)s"

# Detects a commit that succeeded but whose response was lost. The session's `unfinished_runs` is
# then unknown, so 1 forces the lookup of its next run.
_CHECK_LEASE = "SELECT 1 AS unfinished_runs FROM runs WHERE id = %(id)s AND lease = %(lease)s"

_NEXT_IN_SESSION = """
SELECT id FROM runs WHERE session_pk = %(session)s AND finished_at IS NULL
ORDER BY position LIMIT 1
"""


class LeaseLostError(Exception):
    """Another writer has changed the run since this journal read it."""


@dataclass
class _PendingChanges:
    messages: list[dict[str, object]] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    events: dict[StoredEvent, datetime] = field(default_factory=dict)
    calls: dict[str, CostRecord] = field(default_factory=dict)
    approvals: list[Approval] = field(default_factory=list)
    refresh_at: datetime | None = None
    wait_start_times: list[datetime | None] = field(default_factory=list)
    """The start time of each wait that has ended."""


class Journal:
    def __init__(self, backend: Backend, row: DictRow) -> None:
        self.run = RunState.model_validate(row)
        self.messages: list[Message] = []
        """The messages that are sent to the model, once a worker has loaded them."""
        self.backend = backend
        self._lease = self.run.lease
        self._is_lease_holder = False
        self._changes = _PendingChanges()
        self._commit_lock = asyncio.Lock()
        self._write_limit: AbstractAsyncContextManager[object] = nullcontext()
        self._unstarted_input = (row.get("input") or "", row.get("context") or "")
        self._stored_progress: str | None = None
        self._stored_digests: set[str] = set()
        outcomes = row["outcomes"] or {}
        self._stored_outcomes = set(outcomes)
        for tool_call in self.run.progress.tool_uses:
            if outcome := outcomes.get(tool_call.ticket + OUTCOME_SUFFIX):
                tool_call.outcome = ToolResult.model_validate_json(outcome)

    @classmethod
    async def read(cls, backend: Backend, run_id: str) -> Journal | None:
        """Load a run without claiming it. A commit succeeds only if no other write intervenes."""
        row = await backend.db.fetch_one(_LOAD, {"id": run_id})
        return cls(backend, row) if row else None

    @classmethod
    def from_claim(cls, backend: Backend, row: DictRow, write_limit: asyncio.Semaphore) -> Journal:
        """Create the journal of a claimed run. Its commits are retried during a Postgres outage."""
        journal = cls(backend, row)
        journal._is_lease_holder = True
        journal._write_limit = write_limit
        return journal

    @property
    def context_bytes(self) -> int:
        return sum(len(message.content) for message in self.messages)

    def pop_input(self) -> tuple[bytes, str]:
        """Return and clear the stored input and context of a claimed run that has not started."""
        stored_input, context = self._unstarted_input
        self._unstarted_input = ("", "")
        return stored_input.encode(), context

    def emit(self, event: RunEvent) -> None:
        run = self.run
        run.event_count += 1
        event.run_id = run.id
        stored = StoredEvent(run.id, run.event_count, event.event_name, dumps(vars(event)))
        self._changes.events[stored] = clock.now()

    def append(
        self, kind: MessageKind, content: list[Block] | bytes, stored: bytes | None = None
    ) -> Message:
        """Append a message. `stored` is `content` with references to files already stored."""
        serialised = content if isinstance(content, bytes) else to_json(content)
        message = Message.from_content(self.run.message_count, kind, serialised)
        if stored is None:
            has_media = message.size.images and kind in media.KINDS_WITH_MEDIA
            stored = (
                media.extract_media(serialised, self._changes.files) if has_media else serialised
            )
        self.run.message_count += 1
        self.messages.append(message)
        self._changes.messages.append({"seq": message.seq, "kind": kind, "content": stored})
        return message

    def extend_later_deadlines(self, waiting_since: datetime | None) -> None:
        """Extend the deadlines of the session's later runs by the time that this run waited."""
        self._changes.wait_start_times.append(waiting_since)

    def add_approval(self, approval: Approval) -> None:
        self._changes.approvals.append(approval)

    def schedule_refresh(self, refresh_at: datetime) -> None:
        self._changes.refresh_at = refresh_at

    def open_call(self, call: CostRecord) -> None:
        self.run.progress.call = self._changes.calls[call.id] = call

    def close_call(self, call: CostRecord) -> None:
        run = self.run
        self._changes.calls[call.id] = call
        run.progress.call = None
        run.usage += Usage.from_tokens(call.tokens)
        run.cost_usd += call.cost_usd
        run.hold_usd = Decimal(0)

    async def release(self, until: datetime | None = None) -> None:
        """Release the lease, so that any worker can claim the run at `until` (default: now)."""
        run = self.run
        run.worker_id = None
        run.hold_usd = Decimal(0)
        run.wake_at = min(until or clock.now(), run.deadline_at)
        await self.commit()

    async def commit_if_billed(self) -> None:
        if self._changes.calls:
            await self.commit()

    async def commit(self) -> None:
        # Shielded, so that cancelling the caller cannot leave the commit's result unknown.
        commit_task = asyncio.create_task(self._commit())
        commit_task.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([commit_task])  # `asyncio.shield` would log a lost lease as an error.
        commit_task.result()

    async def wait_for_commits(self) -> None:
        """Wait for shielded commits whose callers were cancelled."""
        async with self._commit_lock:
            pass

    async def _commit(self) -> None:
        async with self._commit_lock, self._write_limit:
            run = self.run
            changes, self._changes = self._changes, _PendingChanges()
            is_final = run.finished_at is not None
            run.lease = secrets.randbits(63)
            row = await self._execute_with_retries(self._build_statement(changes))
            if row is None:
                raise LeaseLostError
            self._lease = run.lease
        for event in changes.events:
            publish_event(self.backend.pubsub, event)
        if run.status == "waiting" and not changes.events:  # AG-UI's streams end at this point.
            self.backend.pubsub.publish("waiting", run.id)
        if parent_id := self._parent_to_wake:
            self.backend.queue.enqueue_run(parent_id)
        if is_final and row["unfinished_runs"]:
            session = {"session": run.session_pk}
            for next_run in await self.backend.db.fetch(_NEXT_IN_SESSION, session):
                self.backend.queue.enqueue_run(next_run["id"])

    @property
    def _parent_to_wake(self) -> str | None:
        """The parent's id, if it has a result to read or a wait to relay to its client."""
        return self.run.parent_id if self.run.finished_at or self.run.status == "waiting" else None

    def _build_statement(self, changes: _PendingChanges) -> Statement:
        run = self.run
        has_session = run.started_at is not None  # Until then, an earlier run may be using it.
        outcomes, recorded = self._diff_outcomes(changes.files)
        files = {
            key: data for key, data in changes.files.items() if key not in self._stored_digests
        }
        self._stored_digests.update(files)
        previous_progress = self._stored_progress
        self._stored_progress = progress = run.progress.model_dump_json()
        parts: dict[str, object] = {
            "messages": changes.messages,
            "media": files,
            "outcomes": outcomes,
            "recorded": recorded,
            "waited": changes.wait_start_times,
            "approvals": changes.approvals,
            "calls": list(changes.calls.values()),
            "webhooks": any(event.name in WEBHOOK_EVENT_TYPES for event in changes.events),
            "parent": self._parent_to_wake,
        }
        has_messages = self._is_lease_holder and bool(self.messages)
        clause_params = {name: dumps(part) for name, part in parts.items() if part}
        return build_commit_statement(*clause_params), clause_params | {
            "id": run.id,
            "lease": self._lease,
            "run": run.model_dump_json(include=_MUTABLE_COLUMNS),
            "progress": None if progress == previous_progress else progress,
            "has_started": has_session,
            "context_bytes": self.context_bytes if has_messages else None,
            "message_count": run.message_count if has_session else None,
            "memory": run.memory.model_dump_json() if has_session else None,
            "refresh_at": changes.refresh_at,
            "ends_session": bool(has_session and run.finished_at and not run.names_session),
            "events": dumps([event._asdict() | {"at": at} for event, at in changes.events.items()]),
        }

    def _diff_outcomes(self, files: dict[str, bytes]) -> tuple[dict[str, bytes], list[str]]:
        """Return the tool results to store, and the keys of stored ones now in the transcript."""
        tool_calls = self.run.progress.tool_uses
        current = {
            tool_call.ticket + OUTCOME_SUFFIX: tool_call.outcome
            for tool_call in tool_calls
            if tool_call.outcome
        }
        stored, self._stored_outcomes = self._stored_outcomes, set(current)
        added = {
            key: media.extract_media(to_json(current[key]), files)
            for key in current.keys() - stored
        }
        return added, list(stored - current.keys())

    async def _execute_with_retries(self, statement: Statement) -> DictRow | None:
        db = self.backend.db
        lease_params = {"id": self.run.id, "lease": self.run.lease}
        while True:
            try:
                row = await db.fetch_one(*statement)
                # If a connection was lost, an earlier attempt may have committed.
                return row or await db.fetch_one(_CHECK_LEASE, lease_params)
            except DeadlockDetected:  # With an erasure, or a later run of the session.
                continue
            except OperationalError:
                if not self._is_lease_holder:
                    raise
                await asyncio.sleep(0.5)
