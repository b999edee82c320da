"""Requests a summary of the history: as it is normally sent, or else as plain text in parts."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace

from pydantic_core import to_json

from app.core.errors import RunFailed
from app.core.sanitize import build_text_block
from app.providers.reply import Reply
from app.scheduling.admission_request import AdmissionRequest
from app.sessions.plain_text import render_block
from app.sessions.transcript import Message
from workers.loop.retry import TurnRejectedError, call_with_retries
from workers.loop.run_context import RunContext

_SUMMARY_TOKENS = 16_384
_PART_SUMMARY_TOKENS = 4096
_MIN_PART_CHARACTERS = 1000
_MAX_REJECTED_PARTS = 64
_INSTRUCTION = (
    "This conversation is about to be shortened. Call no tool. Write the summary that you would "
    "need to carry on without it: what the user wants and has decided, what has been done and "
    "found, every action that must not be repeated, exact names, ids and figures that are still "
    "needed, and what remains to do. Reply with the summary alone."
)
_REJECTED_PART = "[A part of the conversation was removed, because the provider rejected it.]"


async def summarize(context: RunContext, messages: list[Message]) -> str:
    """Return a summary of `messages`, or an empty string if the model produced none."""
    for admission_request in _build_summary_requests(context, messages):
        try:
            if summary := _read_summary(
                (await call_with_retries(context, admission_request, "compaction")).reply
            ):
                return summary
        except RunFailed as error:
            if admission_request.request.is_for_another_model and error.code != "budget_exceeded":
                context.run.progress.failures = 0  # The session's own model may still succeed.
            elif isinstance(error, TurnRejectedError):
                return await summarize_in_parts(context, messages)
            else:
                raise
    return ""


async def summarize_in_parts(context: RunContext, messages: list[Message]) -> str:
    """Summarize `messages` as text, or return an empty string. A rejected part is halved.

    At the minimum size it is omitted, but only in a repair attempt, which can be rolled back.
    """
    summaries = await _list_part_summaries(context, messages)
    context.run.progress.part_summaries = {}
    return "\n\n".join(summaries) if set(summaries) - {_REJECTED_PART} else ""


async def _list_part_summaries(context: RunContext, messages: list[Message]) -> list[str]:
    parts = [[text for text in map(_render_message, messages) if text]]
    summaries: list[str] = []
    too_long_characters = math.inf
    rejection_count = 0
    while parts and rejection_count < _MAX_REJECTED_PARTS:
        part = parts.pop()
        length = sum(map(len, part))
        is_too_long = length >= too_long_characters
        if not is_too_long:
            try:
                if not (summary := await _summarize_part(context, part)):
                    return []
                summaries.append(summary)
                continue
            except TurnRejectedError as rejection:
                rejection_count += 1
                is_too_long = rejection.code not in ("provider_rejected", "refused")
                if not is_too_long and context.run.progress.repair is None:
                    return []
        if is_too_long and length > _MIN_PART_CHARACTERS:
            too_long_characters = min(too_long_characters, length)
        if len(part) > 1 or (is_too_long and length > _MIN_PART_CHARACTERS):
            parts += reversed(_split_part(part))
        elif summaries[-1:] != [_REJECTED_PART]:
            summaries.append(_REJECTED_PART)
    if context.run.progress.repair is None and (parts or _REJECTED_PART in summaries):
        return []
    return [*summaries, _REJECTED_PART] if parts else summaries


def _build_summary_requests(
    context: RunContext, messages: list[Message]
) -> Iterator[AdmissionRequest]:
    """Yield requests, cheapest first. None caches new content, which would never be read."""
    spec, last_call = context.agent.spec, context.run.memory.last_call
    request = context.build_request(max_tokens=max(_SUMMARY_TOKENS, spec.max_tokens))
    request = replace(request, messages=messages, instruction=_build_note(context, _INSTRUCTION))
    if spec.compaction_model and not (last_call and last_call.route[1] == spec.compaction_model):
        other_model_request = replace(request, forbids_tools=True, is_for_another_model=True)
        yield AdmissionRequest(context.requester, other_model_request, [spec.compaction_model])
    # Forbidding tools invalidates the cached history, as does omitting the output format.
    if last_call and last_call.markers.history and last_call.is_warm and not spec.output_schema:
        yield AdmissionRequest(
            context.requester,
            replace(request, breakpoints=last_call.markers),
            spec.models,
            last_call,
        )
    yield AdmissionRequest(context.requester, replace(request, forbids_tools=True), spec.models)


async def _summarize_part(context: RunContext, part: list[str]) -> str:
    transcript = "\n\n".join(["<conversation>", *part, "</conversation>"])
    stored_summaries = context.run.progress.part_summaries
    digest = hashlib.sha256(transcript.encode()).hexdigest()
    if digest in stored_summaries:
        return stored_summaries[digest]
    request = replace(
        context.build_request(max_tokens=_PART_SUMMARY_TOKENS),
        messages=[_build_note(context, transcript)],
        instruction=_build_note(context, _INSTRUCTION),
        forbids_tools=True,
        is_for_another_model=True,  # A thinking budget could exceed this `max_tokens`.
    )
    reply = (
        await call_with_retries(
            context,
            AdmissionRequest(context.requester, request, context.agent.spec.models),
            "compaction",
        )
    ).reply
    if reply.stop_reason == "refusal":
        raise TurnRejectedError("refused", "The model declined to summarize the history.")
    # Accept a truncated summary, because the history cannot be sent unchanged.
    stored_summaries[digest] = reply.text.strip()
    return stored_summaries[digest]


def _split_part(part: list[str]) -> tuple[list[str], list[str]]:
    if len(part) > 1:
        return part[: len(part) // 2], part[len(part) // 2 :]
    (text,) = part
    return [text[: len(text) // 2]], [text[len(text) // 2 :]]


def _render_message(message: Message) -> str:
    text = "\n".join(filter(None, map(render_block, message.blocks)))
    role = "Assistant" if message.kind == "reply" else "User"
    return f"{role}: {text}" if text else ""


def _build_note(context: RunContext, text: str) -> Message:
    return Message.from_content(
        context.run.message_count, "note", to_json([build_text_block(text)])
    )


def _read_summary(reply: Reply) -> str:
    return reply.text if reply.stop_reason in ("end_turn", "stop_sequence") else ""
