"""Stores the client tool results posted to the API, and reads them for the run."""

from typing import Annotated

from pydantic import Field

from app.backend import Backend
from app.core.db import Database
from app.core.errors import Conflict
from app.core.schemas import Label, RequestModel
from app.runs.events import types as events
from app.runs.journal import Journal
from app.runs.state import ToolCallState
from app.runs.wakeups import WAKE_ASSIGNMENTS
from app.sessions.input import DocumentBlock, ImageBlock
from app.tools.result import ToolResult

_MAX_TEXT_BYTES = 2_000_000

_INSERT_RESULT = f"""
WITH posted AS (
    INSERT INTO tool_results (ticket, run_id, outcome)
    VALUES (%(ticket)s, %(run)s::text, %(outcome)s::text)
    ON CONFLICT (ticket) DO UPDATE SET ticket = excluded.ticket
    RETURNING outcome = %(outcome)s::text AS is_identical
), woken AS (UPDATE runs SET {WAKE_ASSIGNMENTS} WHERE id = %(waiter)s AND finished_at IS NULL)
TABLE posted
"""

_FIND_POSTED_RESULT = "SELECT 1 FROM tool_results WHERE run_id = %(run)s AND outcome = %(outcome)s"


class ToolResultCreate(RequestModel):
    tool_use_id: Label
    output: str = Field("", max_length=_MAX_TEXT_BYTES)
    media: list[Annotated[ImageBlock | DocumentBlock, Field(discriminator="type")]] = Field(
        default_factory=list, max_length=20
    )
    is_error: bool = False


async def store_client_result(
    backend: Backend, run_id: str, body: ToolResultCreate, *, wake: bool = True
) -> None:
    """Store a client tool's result. The first one is final, and posting it again is idempotent."""
    # The JSON includes `tool_use_id`, so a duplicate is detected even after the run has advanced.
    result_json = body.model_dump_json(exclude_none=True)
    match = await _find_requested_call(backend, run_id, body.tool_use_id)
    if match is None:
        if await backend.db.fetch_one(_FIND_POSTED_RESULT, {"run": run_id, "outcome": result_json}):
            return
        raise Conflict("not_requested", "The run is not waiting for a result with this id.")
    waiter_id, tool_call = match
    waiter = waiter_id if wake else None
    params = {"ticket": tool_call.ticket, "run": run_id, "waiter": waiter, "outcome": result_json}
    (posted,) = await backend.db.fetch(_INSERT_RESULT, params)
    if not posted["is_identical"]:
        raise Conflict("already_answered", "This tool call already has a different result.")
    if wake:
        backend.queue.enqueue_run(waiter_id)


async def _find_requested_call(
    backend: Backend, run_id: str, tool_use_id: str
) -> tuple[str, ToolCallState] | None:
    """Return the id of the run or sub-agent run that awaits `tool_use_id`, and the tool call."""
    journal = await Journal.read(backend, run_id)
    for tool_call in journal.run.progress.tool_uses if journal else ():
        if (
            tool_call.id == tool_use_id
            and tool_call.waits_for == events.ToolRequested.event_name
            and tool_call.outcome is None
        ):
            return run_id, tool_call
        if tool_call.may_have_child and (
            match := await _find_requested_call(backend, tool_call.ticket, tool_use_id)
        ):
            return match
    return None


async def get_posted_result(db: Database, tool_call: ToolCallState) -> ToolResult | None:
    row = await db.fetch_one(
        "SELECT outcome FROM tool_results WHERE ticket = %(ticket)s", {"ticket": tool_call.ticket}
    )
    return ToolResult.model_validate_json(row["outcome"]) if row else None
