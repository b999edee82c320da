"""Exports one user's data as JSON Lines, in small batches that bound memory use."""

import asyncio
import base64
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import accumulate
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Text, cast, func, literal, select, tuple_

from app.agents.canary import PromptSecrets
from app.agents.service import get_pinned_agent
from app.auth.caller import Caller
from app.backend import Backend
from app.billing.models import Call
from app.billing.schemas import CallView
from app.connections.models import Connection
from app.connections.schemas import ConnectionView
from app.core.sanitize import dumps
from app.files.models import File
from app.runs.approvals.models import Approval
from app.runs.approvals.schemas import ApprovalView
from app.runs.models import Run
from app.runs.schemas import RunView
from app.sessions.models import Media, Session, StoredMessage
from app.sessions.schemas import SessionView
from app.sessions.service import build_message_viewer
from app.tenants.service import get_tenant

_BATCH_ROWS = 200
_BATCH_BYTES = 2 * 2**20


class UserExport:
    def __init__(self, backend: Backend, tenant_id: str, user_id: str) -> None:
        self._backend = backend
        self._tenant_id = tenant_id
        self._user_id = user_id
        self._record_count = 0

    async def stream_lines(self) -> AsyncIterator[bytes]:
        """The final `end` record distinguishes a complete export from an interrupted one."""
        async for sessions in self._read_batches(
            Session, [Session.pk], self._build_user_filter(Session)
        ):
            async for lines in self._stream_sessions(sessions):
                yield lines
        async for lines in self._stream_other_records():
            yield lines
        yield self._encode_records("end", [{"records": self._record_count}])

    async def _stream_sessions(self, sessions: Sequence[Session]) -> AsyncIterator[bytes]:
        """Yield `sessions` and then their content, so that one query serves many sessions."""
        backend = self._backend
        caller = Caller.for_tenant(self._tenant_id)
        tenant = await backend.config_cache.get(get_tenant, self._tenant_id)
        session_ids = {}
        secrets = {}
        viewers = {}
        for session in sessions:
            agent = await backend.config_cache.get(get_pinned_agent, session.agent_pk)
            session_ids[session.pk] = session.id
            secrets[session.pk] = PromptSecrets(agent.canary, tenant.salt)
            viewers[session.pk] = await build_message_viewer(backend, caller, session)

        def describe_run(run: Run) -> Any:
            """Include `input`: until a run starts, no message contains it."""
            pending = {"input": run.input and from_json(run.input), "context": run.context}
            return from_json(
                secrets[run.session_pk].redact(dumps(_dump_row(RunView, run) | pending))
            )

        def describe_message(message: StoredMessage) -> dict[str, Any]:
            view = viewers[message.session_pk](message)
            return {"session_id": session_ids[message.session_pk], **view.model_dump(mode="json")}

        def describe_media(media: Media) -> dict[str, Any]:
            session_id = session_ids[media.session_pk]
            return {"session_id": session_id, "digest": media.digest, "data": media.data}

        yield self._encode_records(
            "session", [_dump_row(SessionView, session) for session in sessions]
        )
        sources: list[tuple[str, Any, Any, list[Any], Callable[[Any], Any]]] = [
            ("run", Run, Run.position, [Run.input, Run.context, Run.output], describe_run),
            (
                "message",
                StoredMessage,
                StoredMessage.seq,
                [StoredMessage.content],
                describe_message,
            ),
            ("media", Media, Media.digest, [Media.data], describe_media),
        ]
        for record_type, table, key, large_columns, describe in sources:
            in_sessions = table.session_pk.in_(session_ids)
            size = _build_size_expression(*large_columns)
            async for rows in self._read_batches(table, [table.session_pk, key], in_sessions, size):
                yield await self._encode_in_thread(record_type, rows, describe)

    async def _stream_other_records(self) -> AsyncIterator[bytes]:
        build_user_filter = self._build_user_filter
        size = _build_size_expression(Approval.input, Approval.edited_input)
        async for approvals in self._read_batches(
            Approval, [Approval.id], build_user_filter(Approval), size
        ):
            yield self._encode_records(
                "approval", [_dump_row(ApprovalView, row) for row in approvals]
            )

        async for files in self._read_batches(
            File, [File.path], build_user_filter(File), File.size
        ):
            yield await self._encode_in_thread("file", files, _describe_file)

        is_stored = build_user_filter(Connection) & (Connection.status != "revoked")
        async for connections in self._read_batches(Connection, [Connection.provider], is_stored):
            yield self._encode_records(
                "connection", [_dump_row(ConnectionView, row) for row in connections]
            )

        is_closed = build_user_filter(Call) & (Call.ended_at != None)  # noqa: E711
        async for calls in self._read_batches(Call, [Call.ended_at, Call.id], is_closed):
            yield self._encode_records("call", [_dump_row(CallView, row) for row in calls])

    def _build_user_filter(self, table: Any) -> Any:
        return (table.tenant_id == self._tenant_id) & (table.user_id == self._user_id)

    async def _read_batches(
        self, table: Any, order: list[Any], condition: ColumnElement[bool], size: Any = None
    ) -> AsyncIterator[Sequence[Any]]:
        """Yield rows in batches of bounded total `size`. No connection is held between batches."""
        query = select(table).where(condition).order_by(*order)
        remaining = query
        while True:
            async with self._backend.db.transaction() as db:
                row_limit = _BATCH_ROWS
                is_last = False
                if size is not None:
                    sizes = list(
                        await db.scalars(remaining.with_only_columns(size).limit(row_limit))
                    )
                    if not sizes:
                        return
                    row_limit = max(sum(total <= _BATCH_BYTES for total in accumulate(sizes)), 1)
                    is_last = row_limit == len(sizes) < _BATCH_ROWS
                rows = list(await db.scalars(remaining.limit(row_limit)))
            if rows:
                yield rows
            if is_last or len(rows) < row_limit:
                return
            last_key = [literal(getattr(rows[-1], column.key)) for column in order]
            remaining = query.where(tuple_(*order) > tuple_(*last_key))

    def _encode_records(self, record_type: str, records: list[dict[str, Any]]) -> bytes:
        self._record_count += len(records)
        return b"".join(to_json({"type": record_type, **record}) + b"\n" for record in records)

    async def _encode_in_thread(
        self, record_type: str, rows: Sequence[Any], describe: Callable[[Any], dict[str, Any]]
    ) -> bytes:
        return await asyncio.to_thread(
            lambda: self._encode_records(record_type, list(map(describe, rows)))
        )


def _dump_row(view: type[BaseModel], row: object) -> dict[str, Any]:
    return view.model_validate(row).model_dump(mode="json")


def _describe_file(file: File) -> dict[str, Any]:
    fields = file.model_dump(include={"path", "size", "updated_at"})
    return fields | {"data": base64.b64encode(file.content).decode()}


def _build_size_expression(*columns: Any) -> Any:
    lengths = (func.coalesce(func.octet_length(cast(column, Text)), 0) for column in columns)
    return sum(lengths, literal(0))
