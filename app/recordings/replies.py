"""Assemble a recorded reply with the service's parser and with the SDK, and compare the two."""

import json
from collections.abc import Iterable
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import anthropic
import httpx2

from app.core.sanitize import Block
from app.providers.errors import ProviderError
from app.providers.reply import Reply
from app.providers.sse import SseDecoder
from app.recordings.files import Recording

# Exceptions that either parser raises for an incomplete or invalid message.
PARSE_ERRORS = (
    *(ValueError, LookupError, TypeError, AttributeError, AssertionError, RuntimeError),
    *(ProviderError, anthropic.AnthropicError),
)
_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# Small and odd, so that chunks split lines and multi-byte characters.
_CHUNK_BYTES = 509


class ReferenceReply(NamedTuple):
    message: dict[str, Any]
    # None if the usage includes further iterations over server tool results or a summary.
    prompt_tokens: int | None


def assemble_reference(recording: Recording) -> ReferenceReply:
    """Build the expected reply without using the service's parser."""
    if recording.is_streamed:
        message, first_usage = _accumulate_with_sdk(recording.body)
    else:
        message = json.loads(recording.body)
        first_usage = message["usage"]
    if not message["stop_reason"]:
        raise ValueError("it has no stop_reason")
    has_later_iterations = any(
        "tool_use_id" in block or block["type"] == "compaction" for block in message["content"]
    )
    if has_later_iterations and not recording.is_streamed:
        return ReferenceReply(message, None)
    return ReferenceReply(message, sum(first_usage.get(name) or 0 for name in _INPUT_FIELDS))


def find_difference(recording: Recording, expected: dict[str, Any]) -> str | None:
    """Describe the first difference between the service's reply and the `expected` message."""
    try:
        reply = _parse_with_service(recording)
    except PARSE_ERRORS as error:
        return f"the parser raised {error!r}"
    if not reply.is_complete:
        return "the parser did not complete the reply"
    if reply.stop_reason != expected["stop_reason"]:
        return f"stop_reason is {reply.stop_reason}, expected {expected['stop_reason']}"
    for name in (*_INPUT_FIELDS, "output_tokens"):
        count, expected_count = reply.usage.get(name) or 0, expected["usage"].get(name) or 0
        if count != expected_count:
            return f"usage.{name} is {count}, expected {expected_count}"
    return _compare_blocks(reply.blocks, expected["content"])


def _compare_blocks(blocks: list[Block], expected_blocks: list[Block]) -> str | None:
    pairs = zip_longest(_fold_whitespace(blocks), _fold_whitespace(expected_blocks))
    for index, pair in enumerate(pairs):
        actual, expected = (_normalize_block(block or {}) for block in pair)
        for name in ("type", "text", *sorted(actual.keys() | expected.keys())):
            if actual.get(name) != expected.get(name):
                return (
                    f"content.{index}.{name} is {actual.get(name, 'missing'):.80}, "
                    f"expected {expected.get(name, 'none'):.80}"
                )
    return None


def has_isolated_whitespace(blocks: list[Block]) -> bool:
    """Detect whitespace-only blocks with no adjacent text, which the provider rejects as input."""
    return _join_text(_fold_whitespace(blocks)) != _join_text(blocks)


def _join_text(blocks: Iterable[Block]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def _fold_whitespace(blocks: list[Block]) -> list[Block]:
    """Merge whitespace-only blocks into adjacent text: the model reads the same characters."""
    folded: list[Block] = []
    for is_text, group in groupby(blocks, lambda block: block["type"] == "text"):
        if not is_text:
            folded += group
            continue
        spans: list[Block] = []
        whitespace = ""
        for block in group:
            if block["text"].strip():
                spans.append(block | {"text": whitespace + block["text"]})
                whitespace = ""
            else:
                whitespace += block["text"]
        if spans:
            spans[-1]["text"] += whitespace
        folded += spans
    return folded


def _normalize_block(block: Block) -> dict[str, str]:
    """Serialize each field, without defaults. Key order matters only in `input`, for the cache."""
    defaults = {"caller": {"type": "direct"}, "citations": []}
    return {
        name: json.dumps(value, sort_keys=name != "input")
        for name, value in block.items()
        if value is not None and value != defaults.get(name)
    }


def _parse_with_service(recording: Recording) -> Reply:
    reply = Reply()
    if not recording.is_streamed:
        reply.apply_message(json.loads(recording.body))
        return reply
    decoder, body = SseDecoder(), recording.body.encode()
    for offset in range(0, len(body), _CHUNK_BYTES):
        for event in decoder.feed(body[offset : offset + _CHUNK_BYTES]):
            reply.apply_event(event)
    for event in decoder.flush():
        reply.apply_event(event)
    return reply


def _accumulate_with_sdk(body: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the final message and the usage of `message_start`. No connection is opened."""
    response = httpx2.Response(200, text=body, headers={"content-type": "text/event-stream"})
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: response), trust_env=False)
    first_usage: dict[str, Any] = {}
    with (
        anthropic.Anthropic(api_key="unused", base_url="http://localhost", http_client=http) as sdk,
        sdk.beta.messages.stream(model="recorded", max_tokens=1, messages=[]) as stream,
    ):
        for event in stream:
            if event.type == "message_start":
                first_usage = event.message.usage.to_dict(warnings=False)
        return stream.get_final_message().to_dict(mode="json", warnings=False), first_usage
