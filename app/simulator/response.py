"""Serialize a reply as a single message or as a stream of events."""

from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

import orjson

from app.simulator.cache import CachePlan
from app.simulator.reply_builder import OutputBlock, ReplyContent
from app.simulator.request import Request
from app.simulator.script import Reply
from app.simulator.wire import Json

_CACHE_FIELDS = ("cache_creation_input_tokens", "cache_read_input_tokens", "cache_creation")
# Known only when the reply is complete.
_FINAL_USAGE_FIELDS = ("output_tokens", "output_tokens_details", "server_tool_use", "iterations")
_REPEATED_USAGE_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details", "container")
_DELTA_FIELDS = {"text": ("text_delta", "text"), "thinking": ("thinking_delta", "thinking")}


class Frame(NamedTuple):
    data: bytes
    tokens: int = 0
    is_delta: bool = False  # Deltas determine the streaming rate and the position of faults.


def encode_event(name: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), orjson.dumps({"type": name, **fields}))


def build_usage(
    request: Request, plan: CachePlan, reply_content: ReplyContent, script: Reply
) -> Json:
    usage: Json = {
        "input_tokens": plan.input_tokens,
        "cache_creation_input_tokens": plan.write_5m + plan.write_1h,
        "cache_read_input_tokens": plan.read,
        "cache_creation": _build_cache_creation(plan.write_5m, plan.write_1h),
        "output_tokens": sum(output.tokens for output in reply_content.output_blocks),
        "service_tier": "standard",
        "inference_geo": request.params.inference_geo or "global",
    }
    if request.params.speed:
        usage["speed"] = request.params.speed
    if reply_content.thinking_tokens:
        usage["output_tokens_details"] = {"thinking_tokens": reply_content.thinking_tokens}
    usage |= script.usage
    # A script may give cache writes as a total or by TTL. Derive the other form.
    if writes_by_ttl := script.usage.get("cache_creation"):
        usage["cache_creation"] = _build_cache_creation(0, 0) | writes_by_ttl
        usage["cache_creation_input_tokens"] = sum(usage["cache_creation"].values())
    elif "cache_creation_input_tokens" in script.usage and "cache_creation" not in script.usage:
        written_tokens = script.usage["cache_creation_input_tokens"] or 0
        usage["cache_creation"] = _build_cache_creation(written_tokens, 0)
    if "no_cache_fields" in script.quirks:
        return {name: value for name, value in usage.items() if name not in _CACHE_FIELDS}
    return usage


def _build_cache_creation(tokens_5m: int, tokens_1h: int) -> Json:
    return {"ephemeral_5m_input_tokens": tokens_5m, "ephemeral_1h_input_tokens": tokens_1h}


@dataclass(slots=True)
class MessageResponse:
    envelope: Json  # the message without its content
    output_blocks: list[OutputBlock]
    script: Reply

    def build_message(self) -> Json:
        content = [output.build_block() for output in self.output_blocks]
        usage = self._apply_usage_quirks(self.envelope["usage"])
        return self.envelope | {"content": content, "usage": usage}

    def build_partial_usage(self, output_tokens: int) -> Json:
        usage = self.envelope["usage"]
        initial_usage = {
            name: value for name, value in usage.items() if name not in _FINAL_USAGE_FIELDS
        }
        return initial_usage | {"output_tokens": output_tokens}

    def build_frames(self) -> list[Frame]:
        """Return all frames before `message_delta`."""
        usage = self._apply_usage_quirks(self.build_partial_usage(1))
        initial_fields = dict.fromkeys(_STOP_FIELDS) | {"content": [], "usage": usage}
        frames = [
            Frame(
                encode_event("message_start", message=self.envelope | initial_fields)
                + encode_event("ping")
            )
        ]
        if "unknown_events" in self.script.quirks:
            frames.append(Frame(encode_event("gateway_notice", detail="not part of the protocol")))
        omitted_field = "input" if "bare_tool_use" in self.script.quirks else None
        blocks = [
            _build_block_frames(index, output, omitted_field)
            for index, output in enumerate(self.output_blocks)
        ]
        if "overlapping_blocks" in self.script.quirks:
            return frames + [frame for row in zip_longest(*blocks) for frame in row if frame]
        return frames + list(chain.from_iterable(blocks))

    def encode_final_events(self) -> bytes:
        reported_fields = (*_REPEATED_USAGE_FIELDS, *_FINAL_USAGE_FIELDS)
        usage = {
            name: value for name, value in self.envelope["usage"].items() if name in reported_fields
        }
        usage = self._apply_usage_quirks(usage)
        if "zero_final_input" in self.script.quirks:
            usage["input_tokens"] = 0
        stop = {name: self.envelope[name] for name in _STOP_FIELDS}
        events = encode_event("message_delta", delta=stop, usage=usage) + encode_event(
            "message_stop"
        )
        if "repeated_usage" in self.script.quirks:
            partial_usage = usage | {"output_tokens": usage["output_tokens"] // 2}
            return (
                encode_event("message_delta", delta=dict.fromkeys(stop), usage=partial_usage)
                + events
            )
        return events

    def _apply_usage_quirks(self, usage: Json) -> Json:
        """Return `usage` as reported to the client. Billing uses the envelope's usage."""
        if "zero_usage" not in self.script.quirks:
            return usage
        zeros: Json = dict.fromkeys(_REPEATED_USAGE_FIELDS, 0) | {
            "cache_creation": _build_cache_creation(0, 0)
        }
        return {name: zeros.get(name, value) for name, value in usage.items()}


def _build_block_frames(index: int, output: OutputBlock, omitted_field: str | None) -> list[Frame]:
    def encode_delta(body: Json) -> bytes:
        return encode_event("content_block_delta", index=index, delta=body)

    kind, name = _DELTA_FIELDS.get(output.start_block["type"], ("input_json_delta", "partial_json"))
    start_block = {
        field: value for field, value in output.start_block.items() if field != omitted_field
    }
    start = encode_event("content_block_start", index=index, content_block=start_block)
    frames = [Frame(start, output.start_tokens)]
    frames += [
        Frame(encode_delta({"type": "citations_delta", "citation": citation}))
        for citation in output.citations
    ]
    frames += [
        Frame(encode_delta({"type": kind, name: chunk}), token_count, True)
        for chunk, token_count in output.chunks
    ]
    if output.signature:
        frames.append(
            Frame(encode_delta({"type": "signature_delta", "signature": output.signature}))
        )
    return [*frames, Frame(encode_event("content_block_stop", index=index))]
