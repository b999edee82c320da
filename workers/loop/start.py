"""Starts a new run, or resumes one from its last commit."""

import hashlib

from pydantic_core import from_json, to_json

from app.core import clock
from app.files.workspace import Workspace
from app.runs import context_edits, lifecycle
from app.runs.events import types as events
from app.sessions import media
from app.sessions.transcript import build_context_blocks, load_context
from app.tools.result import ToolResult
from app.tools.specs.files import FilesTool
from workers.loop.run_context import RunContext


async def start_or_resume_run(context: RunContext) -> None:
    journal, run, db = context.journal, context.run, context.db
    if run.message_count:
        journal.messages = await load_context(db, run.session_pk, run.memory)
    if run.started_at:
        lifecycle.close_lost_call(journal)
        if run.progress.tool_uses:
            lifecycle.resume_run(journal)
            await _restore_result_files(context)
        return
    stored_input, request_context = journal.pop_input()
    (content,) = await media.restore_files(db, run.session_pk, [stored_input])
    digest = hashlib.sha256(request_context.encode()).hexdigest()
    if request_context:
        _exclude_rejected_context(context)
    has_context_changed = run.memory.context_digest is None or (
        request_context and digest != run.memory.context_digest
    )
    context_text = ""
    if has_context_changed:
        context_text = "\n\n".join(
            filter(None, [await _get_file_listing(context), request_context])
        )

    lifecycle.resume_run(journal)
    run.started_at = clock.now()
    run.memory.is_named = run.names_session
    journal.emit(
        events.RunStarted(
            session_id=run.session_id, agent=run.agent, agent_version=run.agent_version
        )
    )
    context_edits.flatten_unfinished_exchange(journal)
    if context_text:
        run.memory.context_seq = journal.append("context", build_context_blocks(context_text)).seq
        run.memory.context_digest = digest
        run.progress.has_own_context = True
    run.progress.first_message = run.message_count
    # Input stored by the previous release has its files inline, and `append` extracts them.
    journal.append("input", content, None if content == stored_input else stored_input)


async def _restore_result_files(context: RunContext) -> None:
    results = {
        tool_call.ticket: tool_call.outcome
        for tool_call in context.run.progress.tool_uses
        if tool_call.outcome
    }
    stored = to_json({ticket: result for ticket, result in results.items() if result.media})
    (content,) = await media.restore_files(context.db, context.run.session_pk, [stored])
    restored = from_json(content)
    for tool_call in context.run.progress.tool_uses:
        if tool_call.ticket in restored:
            tool_call.outcome = ToolResult.model_validate(restored[tool_call.ticket])


def _exclude_rejected_context(context: RunContext) -> None:
    """Exclude a context message left by a rejected turn, even if this run's is identical."""
    messages = context.journal.messages
    if messages and messages[-1].kind == "context":
        context_edits.exclude_message(context.journal, messages[-1].seq)


async def _get_file_listing(context: RunContext) -> str | None:
    run = context.run
    if run.user_id and any(isinstance(tool, FilesTool) for tool in context.agent.spec.tools):
        return await Workspace(context.db, run.tenant_id, run.user_id).build_listing()
    return None
