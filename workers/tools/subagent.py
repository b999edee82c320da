"""Runs a sub-agent as a child run, whose cost and cancellation follow its parent's."""

import asyncio
import json

from app.core.errors import ApiError
from app.maintenance.sessions import delete_sessions, is_run_erased
from app.runs import lifecycle
from app.runs.creation import accept_child_run
from app.runs.erased_children import find_erased_child
from app.runs.events import types as events
from app.runs.journal import Journal
from app.tools.result import ToolResult, build_error_result
from app.tools.specs.subagent import AgentTool
from workers.tools.invocation import Invocation

_MAX_DEPTH = 3
_TIMEOUT_SECONDS = 30 * 24 * 3600  # The child has a deadline of its own.
_LIMIT_BY_STOP_REASON = {
    "max_tokens": "`max_tokens`",
    "model_context_window_exceeded": "model's context window",
}

_SELECT_WAIT_EVENTS = """
SELECT seq, name, data FROM events
WHERE run_id = %(run)s AND seq > %(after)s AND name = ANY(%(names)s)
ORDER BY seq
"""


async def _erase_if_orphaned(invocation: Invocation) -> None:
    """Erase a child created after its parent's erasure: it holds part of that conversation."""
    backend = invocation.backend
    is_orphaned = await is_run_erased(backend.db, invocation.run.id)
    if is_orphaned and (child := await Journal.read(backend, invocation.tool_call.ticket)):
        await delete_sessions(backend, [child.run.session_pk])


async def _relay_wait_events(invocation: Invocation) -> None:
    """Emit the child's wait events on the parent, since clients follow only the root run."""
    tool_call = invocation.tool_call
    params = {
        "run": tool_call.ticket,
        "after": tool_call.relayed_seq,
        "names": [*events.CHILD_EVENT_TYPES, events.AGENT_WAITING],
    }
    for event in await invocation.backend.db.fetch(_SELECT_WAIT_EVENTS, params):
        fields = json.loads(event["data"])
        # An event that the child itself relayed keeps its own `event` and `child_run_id`.
        origin = {"event": event["name"], "child_run_id": fields.pop("run_id")}
        invocation.journal.emit(events.parse_event(events.AGENT_WAITING, origin | fields))
        tool_call.relayed_seq = event["seq"]


async def call_agent_tool(tool: AgentTool, invocation: Invocation) -> ToolResult:
    backend, child_id = invocation.backend, invocation.tool_call.ticket
    if (child := await Journal.read(backend, child_id)) is None:
        if erased := await find_erased_child(backend.db, child_id):
            lifecycle.add_child_usage(invocation.journal, erased)
            return build_error_result(
                "The agent's session was erased. Its task may be partly done."
            )
        if error_message := await _start_child(tool, invocation):
            return build_error_result(f"The agent was not started: {error_message}")
    elif child.run.finished_at:
        lifecycle.add_child_usage(invocation.journal, child.run)
        if error := child.run.error:
            return build_error_result(f"The agent failed ({error.code}): {error.message}")
        if child.run.output is None:
            return build_error_result("The agent was cancelled.")
        if limit := _LIMIT_BY_STOP_REASON.get(child.run.stop_reason or ""):
            note = f"[The agent's answer was truncated at its {limit}, and is incomplete.]"
            return ToolResult(output=f"{child.run.output}\n{note}")
        return ToolResult(output=child.run.output)
    else:
        await _relay_wait_events(invocation)
    invocation.defer(_TIMEOUT_SECONDS, events.AgentStarted, child_run_id=child_id)
    return build_error_result("The agent did not finish.")


async def _start_child(tool: AgentTool, invocation: Invocation) -> str | None:
    run, task = invocation.run, invocation.input["task"]
    if run.depth >= _MAX_DEPTH:
        return f"agents can be nested only {_MAX_DEPTH} deep."
    if not task.strip():
        return "the task is blank."
    try:
        await accept_child_run(
            invocation.backend, run, invocation.tool_call.ticket, tool.agent, task
        )
    except ApiError as error:
        return error.message
    # Shielded, because the parent's erasure also cancels this task.
    await asyncio.shield(_erase_if_orphaned(invocation))
    return None
