"""Validates a reply's tool calls, requests approvals, and executes the calls concurrently."""

import asyncio
import json
from datetime import datetime
from functools import partial

from app.agents.service import get_current_functions
from app.core import clock
from app.core.background import DATASTORE_ERRORS, retry_during_outage
from app.core.ids import generate_id
from app.core.sanitize import dumps
from app.providers.reply import Reply
from app.runs import lifecycle, termination
from app.runs.approvals.models import Approval
from app.runs.approvals.service import get_decision
from app.runs.events import types as events
from app.runs.state import ToolCallState
from app.telemetry import traces
from app.tools.json_schema.validation import needs_approval, validate_value
from app.tools.result import INTERRUPTED_RESULT, ToolResult, build_error_result
from app.tools.specs.base import ToolFunction
from app.tools.specs.remote import RemoteTool
from workers import spans
from workers.loop.run_context import RunContext, RunSuspended
from workers.tools.dispatch import execute_tool
from workers.tools.invocation import Invocation, ToolCallDeferred

_MAX_CONCURRENT_CALLS = 32
_REJECTION_MESSAGES = {
    "deny": "A person denied this call",
    "expired": "Nobody approved this call in time",
}


def extract_tool_calls(context: RunContext, reply: Reply) -> list[ToolCallState]:
    """Return the reply's tool calls with secrets redacted. Raise if one contains the canary."""
    tool_calls = []
    for block in reply.tool_uses:
        name, input = json.loads(
            context.secrets.filter_secrets(dumps([block["name"], block["input"]]))
        )
        is_readable = block["id"] not in reply.invalid_input_ids
        tool_calls.append(
            ToolCallState(id=block["id"], name=name, input=input if is_readable else None)
        )
    return tool_calls


async def execute_tool_calls(context: RunContext) -> None:
    """Execute or resume the last reply's tool calls, and append their results.

    Raise `RunSuspended` if any call waits for an approval, a client, a connection or a sub-agent.
    """
    journal = context.journal
    if not context.run.progress.tool_uses:
        return
    context.slot.update("active", journal.context_bytes)
    # Use the agent's current version, so that removing or restricting a tool takes effect.
    catalog = context.config_cache
    functions = await catalog.get(get_current_functions, context.agent.owner, context.agent.id)
    ready: list[tuple[ToolFunction, ToolCallState]] = []
    wake_times: list[datetime] = []
    for tool_call in _list_unfinished_calls(context):
        # Validate first, so that the event and the approval rule see the input that will be sent.
        error_result = await _validate_tool_call(context, tool_call, functions.get(tool_call.name))
        lifecycle.emit_tool_called(journal, tool_call)
        try:
            if error_result is None:
                error_result = await _check_approval(context, tool_call, functions[tool_call.name])
        except ToolCallDeferred as deferral:
            wake_times.append(deferral.until)
            continue
        if error_result:
            await termination.cancel_child_run(journal, tool_call)
            lifecycle.complete_tool_call(journal, tool_call, error_result)
        else:
            ready.append((functions[tool_call.name], tool_call))
    if ready:
        context.suspend_if_draining()
        unsent = {tool_call.ticket: tool_call for _, tool_call in ready if not tool_call.started}
        for tool_call in unsent.values():
            tool_call.started = True
        try:
            await journal.commit()
            wake_times += await _execute_concurrently(context, ready, unsent)
        finally:
            for tool_call in unsent.values():  # Interrupted before these calls began.
                tool_call.started = False
    if wake_times:
        lifecycle.begin_waiting(journal, min(wake_times))
        raise RunSuspended(min(wake_times))
    lifecycle.append_tool_results(journal)


def _list_unfinished_calls(context: RunContext) -> list[ToolCallState]:
    return [tool_call for tool_call in context.run.progress.tool_uses if tool_call.outcome is None]


async def _validate_tool_call(
    context: RunContext, tool_call: ToolCallState, function: ToolFunction | None
) -> ToolResult | None:
    may_have_run = tool_call.started or tool_call.is_delegated
    if may_have_run and (function is None or function.effect == "once"):
        return INTERRUPTED_RESULT
    if function is None:
        return build_error_result(
            f"There is no tool named {tool_call.name!r}, or it is no longer available."
        )
    if tool_call.input is None:
        return build_error_result("The input was not a JSON object, so the tool was not called.")
    tool_call.input, errors = await validate_value(
        context.run.tenant_id,
        function.input_schema,
        tool_call.input,
        parses_strings=not tool_call.announced,
    )
    if errors:
        return build_error_result(f"Invalid input, so the tool was not called. {errors}")
    return None


async def _check_approval(
    context: RunContext, tool_call: ToolCallState, function: ToolFunction
) -> ToolResult | None:
    """Return None if the call may proceed. Raise `ToolCallDeferred` while approval is pending."""
    if tool_call.is_delegated:
        return None
    if tool_call.approval_id:
        row = await get_decision(context.db, tool_call.approval_id)
        if row["decision"] is None:
            raise ToolCallDeferred(row["expires_at"])
        if row["decision"] != "approve":
            return build_error_result(
                f"{_REJECTION_MESSAGES[row['decision']]}, so it was not made."
            )
        if row["edited_input"] is not None:
            tool_call.input = row["edited_input"]
            tool_call.was_edited = True
    elif (rule := function.tool.approval_rule) and await needs_approval(
        context.run.tenant_id, rule, tool_call.name, tool_call.input or {}
    ):
        approval = Approval(
            id=generate_id("apr"),
            tenant_id=context.run.tenant_id,
            user_id=context.run.user_id,
            agent=context.run.agent,
            run_id=context.run.id,
            tool_use_id=tool_call.id,
            name=tool_call.name,
            input=tool_call.input or {},
            by_user=rule.by_user,
            created_at=clock.now(),
            expires_at=clock.get_time_after(rule.expires_after_seconds),
        )
        tool_call.approval_id = approval.id
        context.journal.add_approval(approval)
        context.journal.emit(
            events.ApprovalRequested(
                approval_id=approval.id,
                tool_use_id=tool_call.id,
                name=tool_call.name,
                input=approval.input,
                expires_at=approval.expires_at,
            )
        )
        raise ToolCallDeferred(approval.expires_at)
    return None


async def _call_tool(context: RunContext, invocation: Invocation) -> ToolResult:
    """Never raises a Postgres or Redis error, which would cancel the concurrent tool calls."""
    function, ticket = invocation.function, invocation.tool_call.ticket
    if function.effect == "once":
        context.once_calls_in_flight.add(ticket)
    try:
        # A remote tool raises datastore errors only while it loads its credentials.
        if function.effect != "once" or isinstance(function.tool, RemoteTool):
            return await retry_during_outage(partial(execute_tool, invocation))
        return await execute_tool(invocation)
    except DATASTORE_ERRORS:
        return INTERRUPTED_RESULT
    finally:
        context.once_calls_in_flight.discard(ticket)


async def _execute_concurrently(
    context: RunContext,
    ready: list[tuple[ToolFunction, ToolCallState]],
    unsent: dict[str, ToolCallState],
) -> list[datetime]:
    """Return the wake times of deferred calls. Each call is removed from `unsent` as it starts."""
    resources, journal = context.resources, context.journal
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_CALLS)
    wake_times: list[datetime] = []
    remaining_count = len(ready)

    async def execute_call(function: ToolFunction, tool_call: ToolCallState) -> None:
        nonlocal remaining_count
        try:
            async with semaphore:
                unsent.pop(tool_call.ticket, None)
                invocation = Invocation(
                    resources.backend, resources.mcp_sessions, journal, function, tool_call
                )
                with spans.start_tool_span(tool_call) as span:
                    result = await _call_tool(context, invocation)
                    if result.is_error:
                        traces.mark_failed(span, "tool_error")
                lifecycle.complete_tool_call(journal, tool_call, result)
                context.slot.update("active", context.slot.byte_count + result.byte_count)
        except ToolCallDeferred as deferral:
            tool_call.started = False
            wake_times.append(deferral.until)
        remaining_count -= 1
        # Commit now, so that a crash during a slower call cannot lose this result.
        if remaining_count:
            await journal.commit()

    if len(ready) == 1:
        await execute_call(*ready[0])
        return wake_times
    try:
        async with asyncio.TaskGroup() as group:
            for function, tool_call in ready:
                group.create_task(execute_call(function, tool_call))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return wake_times
