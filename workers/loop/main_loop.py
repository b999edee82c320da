"""The run loop: call the model, store its reply, execute its tool calls, and repeat."""

import re

from app.agents.canary import InstructionsLeaked
from app.billing.tokens import Usage
from app.core.errors import RunFailed
from app.core.sanitize import build_text_block
from app.providers.reply import Reply
from app.runs import context_edits, lifecycle
from app.runs.events import types as events
from app.sessions.exchanges import has_pending_server_tool
from workers.loop import tool_calls
from workers.loop.final_answer import finalize_output
from workers.loop.repair import restore_history
from workers.loop.retry import TurnRejectedError
from workers.loop.run_context import RunContext
from workers.loop.start import start_or_resume_run
from workers.loop.step import StepResult, execute_step

_MAX_RETRIES = 2
_UNIQUE_ID = re.compile(r"toolu_\w{20,}")
_TRUNCATED_REPLY_NOTE = (
    "Your last reply was cut off or malformed, so it was discarded and none of its tools ran. "
    "Try again, with shorter tool input if you can."
)


async def run_loop(context: RunContext) -> None:
    """Execute the run from its current state until it finishes or is suspended."""
    await start_or_resume_run(context)
    first_step = context.run.progress.step
    try:
        while not context.run.finished_at:
            await tool_calls.execute_tool_calls(context)
            context.suspend_if_draining()
            if context.run.progress.step > first_step:  # Complete at least one step per claim.
                context.suspend_if_over_memory()
            await _process_step_result(context, await execute_step(context))
    except TurnRejectedError, InstructionsLeaked:
        await restore_history(context)
        context.run.progress.repair = None
        context_edits.exclude_turn(context.journal)  # Otherwise the next turn would fail too.
        raise
    finally:
        context.router.unregister_load()
    context.router.stats.calls.add(context.run.progress.step - 1)


async def _process_step_result(context: RunContext, step_result: StepResult) -> None:
    reply = step_result.reply
    if _is_unusable(context, step_result):
        _retry_truncated_reply(context, reply)
        return
    _store_reply(context, step_result)
    if not reply.tool_uses and reply.stop_reason not in ("pause_turn", "compaction"):
        await finalize_output(context, step_result)
    max_steps = context.agent.spec.max_steps
    if not context.run.finished_at and context.run.progress.step > max_steps:
        message = f"The agent had not finished after {max_steps} steps. Increase `max_steps`."
        raise RunFailed("max_steps_exceeded", message)


def _is_unusable(context: RunContext, step_result: StepResult) -> bool:
    """Truncated text is usable as output. Truncated JSON and truncated tool calls are not."""
    reply = step_result.reply
    if reply.stop_reason == "max_tokens":
        is_json = context.agent.spec.output_schema is not None
        return is_json or reply.has_started_tool_use or not step_result.text.strip()
    return reply.stop_reason in ("schema_enforcement_failed", "server_timeout")


def _retry_truncated_reply(context: RunContext, reply: Reply) -> None:
    progress = context.run.progress
    if progress.cut_offs == _MAX_RETRIES:
        raise RunFailed(
            "output_truncated",
            f"The model's reply was unusable {_MAX_RETRIES + 1} times in a row "
            f"({reply.stop_reason}). Increase the agent's `max_tokens`.",
        )
    lifecycle.discard_attempt(context.journal, reason=reply.stop_reason)
    if not progress.cut_offs and not has_pending_server_tool(context.journal.messages):
        context.journal.append("note", [build_text_block(_TRUNCATED_REPLY_NOTE)])
    progress.cut_offs += 1


def _replace_reused_ids(context: RunContext, reply: Reply) -> None:
    """Make tool use ids unique. Some gateways reuse them, and the Claude API rejects that."""
    for block in reply.tool_uses:
        if not _UNIQUE_ID.fullmatch(block["id"]):
            quoted_id = f'"{block["id"]}"'.encode()
            if any(
                message.kind == "reply" and quoted_id in message.content
                for message in context.journal.messages
            ):
                reply.replace_tool_use_id(block)


def _store_reply(context: RunContext, step_result: StepResult) -> None:
    journal, progress, reply = context.journal, context.run.progress, step_result.reply
    _replace_reused_ids(context, reply)
    tool_uses = tool_calls.extract_tool_calls(context, reply)
    if step_result.text:
        journal.emit(events.TextDelta(step=progress.step, text=step_result.text))
    if reply.blocks:
        journal.append("reply", reply.blocks)
    journal.emit(
        events.StepCompleted(
            step=progress.step,
            model=step_result.record.model,
            stop_reason=reply.stop_reason,
            usage=Usage.from_tokens(step_result.record.tokens),
            cost_usd=float(step_result.record.cost_usd),
        )
    )
    progress.tool_uses = tool_uses
    progress.step += 1
    progress.step_announced = False
    progress.cut_offs = 0
    context.run.crashes = 0
