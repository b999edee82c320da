"""Repairs a history that the provider rejected, so that a session can always continue.

Blocks that the error references are repaired permanently. Otherwise the strategies are tried in
order, least destructive first, and one is kept only if the provider then accepts the request. If
none succeeds, the turn itself is the cause: the history is restored and the turn is excluded.
"""

from collections.abc import Awaitable, Callable, Iterator

from app.core.errors import RunFailed
from app.core.sanitize import Block, build_text_block
from app.providers.errors import URL_SOURCE_CODES, BlockPath, ProviderError
from app.runs import context_edits, lifecycle
from app.runs.events import types as events
from app.runs.state import RepairAttempt
from app.sessions.exchanges import find_exchange
from app.sessions.plain_text import is_media, render_block
from app.sessions.repairs import hash_media
from app.sessions.transcript import Message, has_thinking, load_context
from workers.loop import compaction
from workers.loop.retry import NoRouteError, TurnRejectedError
from workers.loop.run_context import RunContext

type RepairStrategy = Callable[[RunContext], Awaitable[bool]]

_MIN_RESULT_CHARACTERS = 500
_MAX_CAUSE_CHARACTERS = 300
_REMOVED_HISTORY_NOTE = "[The earlier conversation was removed, because the provider rejected it.]"


async def repair_history(context: RunContext, rejection: TurnRejectedError) -> bool:
    """Edit the history so that a retry can succeed. Return False if no strategy is left."""
    error = rejection.cause
    if error and (action := _repair_referenced_blocks(context, error)):
        _finish_repair(context, action, rejection)
        return True
    if error and _references_new_input(context, error):
        return False
    attempt = _get_or_start_attempt(context)
    is_too_long = rejection.code in ("context_too_long", "exceeds_rate_limit")
    is_summary_forbidden = is_too_long and context.agent.spec.compact_at_tokens is None
    for action, strategy in _STRATEGIES_BY_ERROR_CODE[rejection.code].items():
        if action in attempt.tried or (is_summary_forbidden and action in _SUMMARIZING_ACTIONS):
            continue
        if not (is_too_long and action in _LENGTH_STRATEGIES):  # Those are cumulative.
            await restore_history(context)
        is_changed = await strategy(context)
        # `_truncate_results` is repeatable: it halves the limit each time.
        if not is_changed or strategy is not _truncate_results:
            attempt.tried.append(action)
        if is_changed:
            _finish_repair(context, action, rejection)
            return True
    return False


def remove_url_sources(context: RunContext, error: NoRouteError) -> bool:
    """Remove URL media for accounts that cannot fetch it. Return False if the history has none."""
    if error.cause.code not in URL_SOURCE_CODES:
        return False
    if action := _repair_referenced_blocks(context, error.cause):
        _finish_repair(context, action, error)
    return bool(action)


async def restore_history(context: RunContext) -> None:
    """Roll back the strategies tried in the current repair attempt."""
    journal, run = context.journal, context.run
    if lifecycle.undo_repairs(journal):
        await journal.commit()
        journal.messages = await load_context(journal.backend.db, run.session_pk, run.memory)


def _get_or_start_attempt(context: RunContext) -> RepairAttempt:
    run = context.run
    if run.progress.repair is None:
        snapshot = run.memory.model_copy(deep=True)
        run.progress.repair = RepairAttempt(memory=snapshot, message_count=run.message_count)
    return run.progress.repair


def _finish_repair(context: RunContext, action: str, rejection: RunFailed) -> None:
    journal = context.journal
    last = journal.messages[-1]
    if last.kind == "reply" and b'"server_tool_use"' not in last.content:
        # The provider would treat a trailing reply as a prefill.
        journal.append("note", [build_text_block("Continue.")])
    cause = rejection.message[:_MAX_CAUSE_CHARACTERS]
    journal.emit(events.HistoryRepaired(step=context.run.progress.step, action=action, cause=cause))


# Repairs of the blocks that the error references


def _repair_referenced_blocks(context: RunContext, error: ProviderError) -> str | None:
    """Return the name of the repair action applied, or None."""
    journal, memory = context.journal, context.run.memory
    if "container" in error.message.lower() and memory.container:
        memory.container = None
        return "drop_container"
    if error.kind == "invalid" and "thinking" in error.message and has_thinking(journal.messages):
        context_edits.start_epoch(journal)  # A block is bound to another conversation.
        return "drop_thinking"
    referenced = [
        pair
        for pair in _find_referenced_blocks(context, error)
        if not _is_new_input(context, pair[0])
    ]
    if media := [(message, block) for message, block in referenced if is_media(block)]:
        for message, block in media:
            memory.get_or_create_repairs().removed_media.setdefault(message.seq, []).append(
                hash_media(block)
            )
        return "remove_media" if _apply_repairs(context) else None
    for message, block in referenced:
        if message.kind in ("reply", "results") and block.keys() != {"type", "text"}:
            start, end = find_exchange(journal.messages, message.seq)
            first = context.run.progress.first_message
            end = min(end, first) if start < first else end
            memory.get_or_create_repairs().text_only.append((start, end))
            return "text_only" if _apply_repairs(context) else None
    return None


def _find_referenced_blocks(
    context: RunContext, error: ProviderError
) -> Iterator[tuple[Message, Block]]:
    if error.code in URL_SOURCE_CODES:
        for message in context.journal.messages:
            for block in _flatten_blocks(message.blocks):
                if is_media(block) and "url" in block["source"]:
                    yield message, block
    turns = context.build_request(max_tokens=0).list_blocks_by_turn() if error.paths else []
    for path in error.paths:
        yield from _resolve_path(turns, path)


def _resolve_path(
    turns: list[list[tuple[Message, Block]]], path: BlockPath
) -> list[tuple[Message, Block]]:
    if path.turn >= len(turns):  # A gateway may index the messages differently.
        return []
    if path.block is None:
        return [pair for pair in turns[path.turn] if not is_media(pair[1])]
    referenced = turns[path.turn][path.block : path.block + 1]
    if referenced and path.nested is not None and isinstance(referenced[0][1].get("content"), list):
        message, result = referenced[0]
        inner = result["content"][path.nested : path.nested + 1]
        return [(message, block) for block in inner if is_media(block)] or referenced
    return referenced


def _flatten_blocks(blocks: list[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        if block["type"] == "tool_result" and isinstance(block["content"], list):
            yield from block["content"]


def _is_new_input(context: RunContext, message: Message) -> bool:
    """Whether `message` is the run's input, not yet accepted. Such input is never repaired."""
    return message.seq == context.run.progress.first_message and context.run.progress.step == 1


def _references_new_input(context: RunContext, error: ProviderError) -> bool:
    referenced = _find_referenced_blocks(context, error)
    return any(_is_new_input(context, message) and is_media(block) for message, block in referenced)


def _apply_repairs(context: RunContext) -> bool:
    """Apply the recorded repairs, and return whether they changed the messages to send."""
    before = context.journal.messages
    context_edits.start_epoch(context.journal)
    return context.journal.messages != before


# Strategies for errors that reference no block


def _list_unanswered(context: RunContext) -> list[Message]:
    """List earlier turns' messages with no reply, which the provider may never have accepted."""
    unanswered = []
    for message in reversed(context.journal.messages):
        if message.kind == "reply":
            break
        if message.seq < context.run.progress.first_message or message.kind == "summary":
            unanswered.append(message)
    return unanswered


def _build_exclusion_strategy(kind: str) -> RepairStrategy:
    async def exclude_unanswered(context: RunContext) -> bool:
        progress = context.run.progress
        own_context = progress.first_message - 1 if progress.has_own_context else None
        candidates = [
            message
            for message in _list_unanswered(context)
            if message.kind == kind and message.seq != own_context
        ]
        for message in candidates:
            context_edits.exclude_message(context.journal, message.seq)
        return bool(candidates)

    return exclude_unanswered


def _get_repairable_range(context: RunContext) -> tuple[int, int]:
    progress = context.run.progress
    end = progress.first_message if progress.step == 1 else context.run.message_count
    return 0, end


def _list_repairable(context: RunContext) -> list[Message]:
    return [message for message in context.journal.messages if not _is_new_input(context, message)]


async def _remove_all_media(context: RunContext) -> bool:
    if not any(
        message.kind != "reply" and message.size.images for message in _list_repairable(context)
    ):
        return False
    context.run.memory.get_or_create_repairs().without_media.append(_get_repairable_range(context))
    return _apply_repairs(context)


async def _send_text_only(context: RunContext) -> bool:
    blocks = (block for message in _list_repairable(context) for block in message.blocks)
    if all(block.keys() == {"type", "text"} and block["text"].strip() for block in blocks):
        return False
    context.run.memory.get_or_create_repairs().text_only.append(_get_repairable_range(context))
    return _apply_repairs(context)


def _find_latest_results(context: RunContext) -> Message | None:
    """Return the tool results that no reply follows yet, if any."""
    for message in reversed(context.journal.messages):
        if message.kind in ("reply", "results"):
            return message if message.kind == "results" else None
    return None


async def _remove_latest_results(context: RunContext) -> bool:
    if (results := _find_latest_results(context)) is None:
        return False
    context.run.memory.get_or_create_repairs().removed_results.append(results.seq)
    return _apply_repairs(context)


async def _truncate_results(context: RunContext) -> bool:
    if (results := _find_latest_results(context)) is None:
        return False
    limits = context.run.memory.get_or_create_repairs().result_limits
    longest = max(len(render_block(block)) for block in results.blocks)
    # A limit also removes the media, which may be enough.
    limit = longest if results.size.images else min(longest, limits.get(results.seq, longest)) // 2
    if limit < _MIN_RESULT_CHARACTERS and not results.size.images:
        return False
    limits[results.seq] = limit
    return _apply_repairs(context)


async def _summarize_history(context: RunContext) -> bool:
    if not compaction.list_history(context):
        return False
    if context.run.progress.step == 1 and not await compaction.is_turn_accepted_alone(context):
        _get_or_start_attempt(context).tried.append("remove_history")
        return False
    return await compaction.compact_entire_history(context)


async def _remove_history(context: RunContext) -> bool:
    """Applies only at step 1. Later, the model would lose the record of its tool calls."""
    if context.run.progress.step > 1 or not compaction.list_history(context):
        return False
    context_edits.replace_with_summary(
        context.journal, context.run.message_count, _REMOVED_HISTORY_NOTE
    )
    return True


_SUMMARIZING_ACTIONS = ("compact", "summarize", "remove_history")
_UNANSWERED_STRATEGIES: dict[str, RepairStrategy] = {
    "exclude_input": _build_exclusion_strategy("input"),
    "exclude_context": _build_exclusion_strategy("context"),
}
_LENGTH_STRATEGIES: dict[str, RepairStrategy] = {
    "compact": compaction.compact_history,
    "truncate_results": _truncate_results,
    "summarize": _summarize_history,
    "remove_history": _remove_history,
}
_STRATEGIES_BY_ERROR_CODE: dict[str, dict[str, RepairStrategy]] = {
    "provider_rejected": {
        **_UNANSWERED_STRATEGIES,
        "remove_media": _remove_all_media,
        "text_only": _send_text_only,
        "remove_results": _remove_latest_results,
        "summarize": _summarize_history,
        "remove_history": _remove_history,
    },
    "refused": {**_UNANSWERED_STRATEGIES, "exclude_summary": _build_exclusion_strategy("summary")},
    "context_too_long": _LENGTH_STRATEGIES | _UNANSWERED_STRATEGIES,
    "exceeds_rate_limit": _LENGTH_STRATEGIES | _UNANSWERED_STRATEGIES,
}
