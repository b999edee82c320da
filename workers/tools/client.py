"""Requests a tool call from the client, and reads the result that it posts."""

from app.runs.events import types as events
from app.runs.tool_results import get_posted_result
from app.tools.attachments import normalize_result
from app.tools.result import UNKNOWN_OUTCOME_NOTE, ToolResult, build_error_result
from app.tools.specs.client import ClientTool
from workers.tools.invocation import Invocation


async def call_client_tool(tool: ClientTool, invocation: Invocation) -> ToolResult:
    # The first attempt awaits nothing, so `tool.requested` events keep the reply's order.
    tool_call = invocation.tool_call
    if tool_call.is_delegated and (
        result := await get_posted_result(invocation.backend.db, tool_call)
    ):
        return await normalize_result(result, invocation.run.tenant_id)
    invocation.defer(tool.timeout_seconds, events.ToolRequested, input=invocation.input)
    return build_error_result(
        f"The client sent no result in {tool.timeout_seconds:g} s. {UNKNOWN_OUTCOME_NOTE}"
    )
