"""Replaces a long history with a summary. This invalidates the cached history, so it is rare."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from app.providers.route import Route
from app.runs import context_edits, lifecycle
from app.runs.events import types as events
from app.scheduling.admission_request import AdmissionRequest
from app.sessions.exchanges import find_exchange_starts
from app.sessions.transcript import Message
from workers.loop.retry import TurnRejectedError, call_with_retries
from workers.loop.run_context import RunContext
from workers.loop.summaries import summarize, summarize_in_parts

_COMPACTION_RATIO = 0.8
_MAX_MEDIA_BYTES = 28_000_000  # Some endpoints limit a request to 32 MB.
_MAX_MEDIA_BYTES_ON_BEDROCK = 17_000_000  # Bedrock's limit is 20 MB.


def should_compact(context: RunContext, prompt_tokens: int, route: Route) -> bool:
    """Whether the prompt exceeds its threshold and a summary would replace over a third of it."""
    if (
        threshold := context.agent.spec.compact_at_tokens
    ) is None or context.run.progress.summary_failed:
        return False
    is_long = prompt_tokens > min(threshold, _COMPACTION_RATIO * route.price.context_window)
    if not is_long and not _has_too_much_media(context, route):
        return False
    estimator = context.get_token_estimator(route)
    request = context.build_request(max_tokens=0)
    removable = _filter_removable(context, _list_before_last_exchange(context))
    return (
        sum(estimator.estimate_tokens(message.size) for message in removable)
        > estimator.estimate_tokens(request.size) / 3
    )


async def compact_history(context: RunContext) -> bool:
    """Replace the messages before the last exchange with a summary. Return whether it did."""
    older = _list_before_last_exchange(context)
    if not _filter_removable(context, older):
        return False
    return await _replace_history(
        context, older, context.journal.messages[len(older)].seq, summarize
    )


async def compact_entire_history(context: RunContext) -> bool:
    """Replace all but the context message and the run's input with a summary of their text."""
    return await _replace_history(
        context, list_history(context), context.run.message_count, summarize_in_parts
    )


def list_history(context: RunContext) -> list[Message]:
    retained_seqs = (context.run.memory.context_seq, context.run.progress.first_message)
    return [message for message in context.journal.messages if message.seq not in retained_seqs]


async def is_turn_accepted_alone(context: RunContext) -> bool:
    """Send the turn without history, with `max_tokens=1`, and return whether it is accepted.

    This avoids paying for a summary when the turn itself is the cause of a rejection.
    """
    history = {message.seq for message in list_history(context)}
    turn = [message for message in context.journal.messages if message.seq not in history]
    request = replace(context.build_request(max_tokens=1), messages=turn, is_for_another_model=True)
    try:
        await call_with_retries(
            context,
            AdmissionRequest(context.requester, request, context.agent.spec.models),
            "compaction",
        )
    except TurnRejectedError:
        return False
    return True


async def _replace_history(
    context: RunContext,
    messages: list[Message],
    end: int,
    write_summary: Callable[[RunContext, list[Message]], Awaitable[str]],
) -> bool:
    journal, progress = context.journal, context.run.progress
    if not progress.is_compacting:
        progress.is_compacting = True
        journal.emit(events.CompactionStarted(step=progress.step))
    summary = await write_summary(context, messages)
    lifecycle.end_compaction(journal, succeeded=bool(summary))
    if summary:
        context_edits.replace_with_summary(journal, end, context.secrets.redact(summary))
    progress.summary_failed = not summary
    return bool(summary)


def _has_too_much_media(context: RunContext, route: Route) -> bool:
    """Check the provider's limits on images and bytes, which apply regardless of token count."""
    with_media = [message for message in context.journal.messages if message.size.images]
    max_images = 100 if route.price.context_window <= 200_000 else 600
    has_too_many_images = (
        sum(message.size.images for message in with_media) > _COMPACTION_RATIO * max_images
    )
    max_bytes = _MAX_MEDIA_BYTES_ON_BEDROCK if route.account.aws else _MAX_MEDIA_BYTES
    return has_too_many_images or sum(len(message.content) for message in with_media) > max_bytes


def _list_before_last_exchange(context: RunContext) -> list[Message]:
    """The last exchange is never summarized, because the model has not responded to it yet."""
    messages = context.journal.messages
    return messages[: max(find_exchange_starts(messages), default=0)]


def _filter_removable(context: RunContext, messages: list[Message]) -> list[Message]:
    retained_seqs = [
        *context.run.memory.pinned_seqs,
        context.run.memory.context_seq,
        context.run.progress.first_message,
    ]
    return [message for message in messages if message.seq not in retained_seqs]
