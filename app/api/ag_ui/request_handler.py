"""Handles an AG-UI request. It has the whole history, but only the trailing messages are new."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from ag_ui.core import Context, RunAgentInput, ToolMessage, UserMessage
from psycopg.rows import DictRow
from pydantic import Field

from app.api.ag_ui import answers
from app.api.ag_ui.options import RunOptions, read_forwarded_options
from app.api.ag_ui.parts import convert_content, convert_leniently, strip_attachments
from app.auth.caller import Caller
from app.backend import Backend
from app.core.errors import Conflict, ContentTooLarge, Forbidden, NotFound, UnprocessableContent
from app.core.ids import has_id_format
from app.core.limiter import release_request_slot
from app.core.sanitize import Block, dumps
from app.core.schemas import validate_model
from app.runs import termination
from app.runs.creation import accept_run, scope_idempotency_key
from app.runs.digest import find_excluded_fields
from app.runs.schemas import RunCreate
from app.runs.service import cancel_earlier_runs

_MAX_NEW_MESSAGES = 200

# The session's oldest unfinished run, or else its last run.
_LATEST_RUN = """
SELECT runs.* FROM sessions, LATERAL (
    SELECT id, session_pk, tenant_id, user_id, agent, parent_id FROM runs
    WHERE session_pk = sessions.pk ORDER BY finished_at IS NOT NULL,
        CASE WHEN finished_at IS NULL THEN position ELSE -position END LIMIT 1
) runs WHERE sessions.tenant_id = %(tenant)s AND sessions.id = %(session)s
"""

_RUN_BY_KEY = """
SELECT id, status, started_at, finished_at FROM runs
WHERE tenant_id = %(tenant)s AND idempotency_key = %(key)s
"""

type ClientMessage = UserMessage | ToolMessage


class _RunRequest(RunCreate):
    variables: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """Excluded from the idempotency key, since the page's context may change between retries."""


async def handle_request(
    backend: Backend,
    caller: Caller,
    viewer: Caller,
    agent: str,
    body: RunAgentInput,
    header_options: RunOptions,
) -> str:
    """Start a run, resume the one in progress, or reconnect to it. Return the run's id."""
    user = header_options.get("user", caller.user_id)
    if not caller.can_act_for_user(user):
        raise Forbidden("user_token", "A user's token cannot set Warmloop-User.")
    # A page's context changes between turns, so it is placed after the cached prefix.
    options = {"on_busy": "interrupt", "variables": _build_variables(body.context or [])}
    options |= read_forwarded_options(body.forwarded_props) | header_options
    options |= {"agent": agent, "session_id": body.thread_id}
    latest_run = await _get_latest_run(backend, caller, body.thread_id, agent, user)
    handler = _RequestHandler(backend, caller, viewer, body, options, latest_run)

    messages = _list_trailing_messages(body)
    user_messages = [message for message in messages if isinstance(message, UserMessage)]
    if user_messages and (run_id := await handler.start_run(messages, user_messages[-1])):
        return run_id
    tool_messages = [message for message in messages if isinstance(message, ToolMessage)]
    return await handler.resume_run(tool_messages)


@dataclass(frozen=True)
class _RequestHandler:
    backend: Backend
    caller: Caller
    viewer: Caller
    """The author of `body`, whose permissions apply to its approval decisions."""
    body: RunAgentInput
    options: RunOptions
    latest_run: DictRow | None

    async def resume_run(self, results: list[ToolMessage]) -> str:
        self.caller.require_scope("runs:read")
        if self.latest_run is None:
            raise NotFound("session", self.body.thread_id)
        session_pk = self.latest_run["session_pk"]
        run_id = str(self.latest_run["id"])
        await answers.decide_approvals(
            self.backend, self.viewer, session_pk, self.body.resume or []
        )
        await answers.post_results(self.backend, run_id, results)
        return run_id

    async def start_run(
        self, messages: list[ClientMessage], last_message: UserMessage
    ) -> str | None:
        """Return the run's id, or None if `last_message` has a run that this request resumes."""
        blocks = await convert_content(last_message.content)
        request = self._build_request(blocks)
        # A resent message, as after a disconnect, maps to its existing run unless that run failed.
        key = _build_key(last_message.id, request)
        while run := await self._find_run(key):
            if run["status"] != "failed":
                if request.on_busy == "interrupt":
                    # The first request may have ended before it cancelled the earlier runs.
                    await cancel_earlier_runs(self.backend, run["id"])
                is_resume = self.body.resume or messages[-1] is not last_message
                return None if is_resume else str(run["id"])
            key = _build_key(run["id"], request)

        undelivered = await self._list_undelivered(
            [message for message in messages if message is not last_message]
        )
        result_blocks = await self._resolve_pending_calls(undelivered)
        earlier_messages = [message for message in undelivered if isinstance(message, UserMessage)]
        if earlier_messages:
            try:
                earlier_blocks: list[Block] = []
                for message in earlier_messages:
                    earlier_blocks += await convert_leniently(message.content)
                return await self._create_run(result_blocks + earlier_blocks + blocks, key)
            except UnprocessableContent, ContentTooLarge:
                # A rejected message stays in the client's thread, and must not fail later ones.
                for message in earlier_messages:
                    result_blocks += strip_attachments(message.content)
        return await self._create_run(result_blocks + blocks, key)

    async def _list_undelivered(self, messages: list[ClientMessage]) -> list[ClientMessage]:
        """Return the `messages` after the last user message that is delivered or queued."""
        undelivered: list[ClientMessage] = []
        for message in reversed(messages):
            if isinstance(message, UserMessage) and await self._is_delivered(message):
                break
            undelivered.insert(0, message)
            if len(undelivered) >= _MAX_NEW_MESSAGES:
                raise UnprocessableContent(
                    "invalid_request", f"messages: over {_MAX_NEW_MESSAGES} are new"
                )
        return undelivered

    async def _is_delivered(self, message: UserMessage) -> bool:
        if self.latest_run is None:
            return False
        try:
            key = _build_key(
                message.id, self._build_request(await convert_content(message.content))
            )
        except UnprocessableContent:
            return False
        run = await self._find_run(key)
        if run and not run["started_at"] and self._will_cancel:
            # Cancel first, so that the run cannot start after its message is reported undelivered.
            await termination.cancel_run(self.backend, run["id"])
            run = await self._find_run(key)
        return bool(run and (run["started_at"] or not run["finished_at"]))

    async def _resolve_pending_calls(self, messages: list[ClientMessage]) -> list[Block]:
        """Post tool results and decisions. Return the results that go into the new run's input."""
        backend = self.backend
        run = self.latest_run
        blocks: list[Block] = []
        run_id = run["id"] if run else None
        for message in messages:
            if isinstance(message, ToolMessage):
                blocks += await answers.post_final_result(
                    backend, self.caller.tenant, run_id, message, will_cancel=self._will_cancel
                )
        entries = self.body.resume or []
        is_approved = any(answers.parse_decision(entry).decision == "approve" for entry in entries)
        if run and (is_approved or not self._will_cancel):  # Cancelling denies every approval.
            await answers.decide_approvals(backend, self.viewer, run["session_pk"], entries)
            if self._will_cancel:
                async with release_request_slot():
                    await answers.wait_for_decided_calls(backend, run["id"], entries)
        return blocks

    @property
    def _will_cancel(self) -> bool:
        return bool(self.options["on_busy"] == "interrupt")

    def _build_request(self, blocks: list[Block]) -> RunCreate:
        return validate_model(_RunRequest, self.options | {"input": blocks})

    async def _find_run(self, key: str) -> DictRow | None:
        if self.latest_run is None:
            return None
        params = {"tenant": self.caller.tenant, "key": scope_idempotency_key(self.caller, key)}
        return await self.backend.db.fetch_one(_RUN_BY_KEY, params)

    async def _create_run(self, blocks: list[Block], key: str) -> str:
        created = await accept_run(self.backend, self.caller, self._build_request(blocks), key)
        return created.run.id


async def _get_latest_run(
    backend: Backend, caller: Caller, thread_id: str, agent: str, user: str | None
) -> DictRow | None:
    """Return None for a new thread. Raise unless the thread belongs to `user` and `agent`."""
    run = await backend.db.fetch_one(_LATEST_RUN, {"tenant": caller.tenant, "session": thread_id})
    if run is None:
        return None
    if not caller.can_read_run(run):
        raise NotFound("session", thread_id)
    if run["agent"] != agent:
        raise Conflict("session_mismatch", "The thread was opened with another agent.")
    # Also checked if `user` is None. Otherwise a forwarded `threadId` would select the run's user.
    if run["user_id"] != user:
        message = "The thread was opened with another user. Send the same Warmloop-User."
        raise Conflict("session_mismatch", message)
    return run


def _list_trailing_messages(body: RunAgentInput) -> list[ClientMessage]:
    """Return the client's messages after the last assistant message, oldest first."""
    trailing = [*takewhile(lambda message: message.role != "assistant", reversed(body.messages))]
    return [
        message
        for message in reversed(trailing)
        if isinstance(message, UserMessage)
        # The client also echoes the server's tool results, whose ids start with a run id.
        or (isinstance(message, ToolMessage) and not has_id_format("run", message.id.split("-")[0]))
    ]


def _build_key(attempt_id: str, request: RunCreate) -> str:
    fields = request.model_dump(mode="json", exclude=find_excluded_fields(request))
    return hashlib.sha256(dumps([attempt_id, fields]).encode()).hexdigest()


def _build_variables(context: list[Context]) -> dict[str, str | list[str]]:
    values_by_name = defaultdict(list)
    for item in context:
        values_by_name[item.description].append(item.value)
    return {
        name: values if len(values) > 1 else values[0] for name, values in values_by_name.items()
    }
