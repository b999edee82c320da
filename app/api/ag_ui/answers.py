"""Applies an AG-UI client's approval decisions and client tool results to a waiting run."""

import asyncio
from contextlib import suppress

from ag_ui.core import ResumeEntry, ToolMessage

from app.api.ag_ui.parts import convert_content, convert_leniently
from app.auth.caller import Caller
from app.backend import Backend
from app.core.errors import Conflict, NotFound, UnprocessableContent
from app.core.sanitize import Block, build_text_block
from app.core.schemas import validate_model
from app.runs.approvals import service as approvals
from app.runs.approvals.schemas import Decision
from app.runs.journal import Journal
from app.runs.tool_results import ToolResultCreate, store_client_result
from app.tools.attachments import normalize_result
from app.tools.result import ToolResult

_APPROVED_CALL_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.05

# The approval may belong to a sub-agent's run, which has a separate session.
_IS_APPROVAL_IN_SESSION = """
WITH RECURSIVE ancestry AS (
    SELECT parent_id, session_pk FROM runs
    WHERE id = (SELECT run_id FROM approvals WHERE id = %(id)s)
    UNION ALL
    SELECT runs.parent_id, runs.session_pk FROM runs JOIN ancestry ON runs.id = ancestry.parent_id
)
SELECT 1 FROM ancestry WHERE session_pk = %(session)s
"""


async def decide_approvals(
    backend: Backend, caller: Caller, session_pk: int, entries: list[ResumeEntry]
) -> None:
    for entry in entries:
        caller.require_scope("approvals:write")
        # A backend's key can read every user's approvals, and the body may come from a browser.
        params = {"id": entry.interrupt_id, "session": session_pk}
        if not await backend.db.fetch_one(_IS_APPROVAL_IN_SESSION, params):
            raise NotFound("approval", entry.interrupt_id)
        with suppress(Conflict):  # Already decided or expired. The stream reports which.
            await approvals.record_decision(
                backend, caller, entry.interrupt_id, parse_decision(entry)
            )


def parse_decision(entry: ResumeEntry) -> Decision:
    if entry.status == "cancelled":
        return Decision(decision="deny")
    if not isinstance(entry.payload, dict):
        raise UnprocessableContent(
            "invalid_request", "resume.payload: must be an object with a `decision`"
        )
    return validate_model(Decision, entry.payload)


async def wait_for_decided_calls(backend: Backend, run_id: str, entries: list[ResumeEntry]) -> None:
    """Wait for the tool calls that `entries` decided.

    Cancelling the run before they finish would discard the decisions or the calls' results.
    """
    approval_ids = {entry.interrupt_id for entry in entries}
    with suppress(TimeoutError):
        async with asyncio.timeout(_APPROVED_CALL_TIMEOUT_SECONDS):
            while await _has_unfinished_call(backend, run_id, approval_ids):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)


async def _has_unfinished_call(backend: Backend, run_id: str, approval_ids: set[str]) -> bool:
    journal = await Journal.read(backend, run_id)
    for use in journal.run.progress.tool_uses if journal else ():
        if use.approval_id in approval_ids and use.outcome is None and use.waits_for is None:
            return True
        if use.may_have_child and await _has_unfinished_call(backend, use.ticket, approval_ids):
            return True
    return False


async def post_results(backend: Backend, run_id: str, messages: list[ToolMessage]) -> None:
    for message in messages:
        result = _build_result(message, await convert_content(message.content))
        with suppress(Conflict):
            await store_client_result(backend, run_id, result)


async def post_final_result(
    backend: Backend, tenant_id: str, run_id: str | None, message: ToolMessage, *, will_cancel: bool
) -> list[Block]:
    """Post a tool result that precedes a user message.

    If the run cannot accept it, return it as input blocks for the next run.
    """
    result = _build_result(message, await convert_leniently(message.content))
    if run_id and not (will_cancel and await _may_be_for_sub_agent(backend, run_id, result)):
        with suppress(Conflict):
            # If woken, the run would start a model call that is cancelled immediately.
            await store_client_result(backend, run_id, result, wake=not will_cancel)
            return []
    tool_result = ToolResult.model_validate(result.model_dump(exclude_none=True))
    tool_result = await normalize_result(tool_result, tenant_id)
    verb = "failed" if result.is_error else "returned"
    text = f"[The tool call {result.tool_use_id} {verb}:]\n{tool_result.output}"
    return [build_text_block(text), *tool_result.media]


async def _may_be_for_sub_agent(backend: Backend, run_id: str, result: ToolResultCreate) -> bool:
    """Whether `result` may be for a sub-agent, whose transcript is lost if it is cancelled."""
    journal = await Journal.read(backend, run_id)
    uses = journal.run.progress.tool_uses if journal else []
    is_own_call = any(use.id == result.tool_use_id for use in uses)
    return not is_own_call and any(use.may_have_child for use in uses)


def _build_result(message: ToolMessage, blocks: list[Block]) -> ToolResultCreate:
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    result = {
        "tool_use_id": message.tool_call_id,
        "output": "\n".join(filter(None, [*texts, message.error])),
        "media": [block for block in blocks if block["type"] != "text"],
        "is_error": message.error is not None,
    }
    return validate_model(ToolResultCreate, result)
