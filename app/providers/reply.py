"""Assembles a model's reply from its stream events."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any

from pydantic import AwareDatetime, BaseModel, ValidationError

from app.core import clock
from app.core.ids import generate_id
from app.core.sanitize import Block, clean_json, clean_text
from app.providers.errors import classify_error
from app.providers.usage import merge_usage

# The fields to keep per block type. The provider rejects others when a block is sent back.
_FIELDS_BY_BLOCK_TYPE = {
    "text": ("type", "text", "citations"),
    "thinking": ("type", "thinking", "signature"),
    "redacted_thinking": ("type", "data"),
    "tool_use": ("type", "id", "name", "input"),
}
_FIELD_BY_DELTA_TYPE = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
# Gateways that translate from OpenAI's API may pass its names on.
_STOP_REASON_ALIASES = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_HIGH_SURROGATE_AT_END = re.compile("[\ud800-\udbff]$")

_TOOL_USE_ID = re.compile(r"[a-zA-Z0-9_-]{1,200}")
_NOT_IN_TOOL_NAME = re.compile(r"[^a-zA-Z0-9_-]")

type _OpenBlock = tuple[Block, dict[str, list[str]]]


class Container(BaseModel):
    """The container that ran a server tool's code. Later requests must reference it."""

    id: str
    expires_at: AwareDatetime | None = None
    account_id: str | None = None

    def is_usable_on(self, account_id: str) -> bool:
        is_expired = self.expires_at is not None and self.expires_at <= clock.now()
        return account_id == self.account_id and not is_expired


class Reply:
    def __init__(self) -> None:
        self.id: str | None = None
        self.model: str | None = None
        self.usage: dict[str, Any] = {}
        self.stop_reason: str | None = None
        self.stop_category: str | None = None
        self.miss_reason: str | None = None
        self.container: Container | None = None
        self.has_started = False
        self.is_complete = False
        self.event_count = 0
        """Excludes pings and unknown events."""
        self.blocks: list[Block] = []
        """The blocks, normalized for sending back. Empty until the reply is complete."""
        self.invalid_input_ids: set[str] = set()
        """The ids of tool uses whose input was not a JSON object."""
        self.on_text: Callable[[str], object] = lambda _: None
        self.on_start: Callable[[], object] = lambda: None
        self._started_blocks: list[tuple[int, _OpenBlock]] = []
        # Some endpoints interleave their blocks, and some give several blocks one index.
        self._blocks_by_index: dict[int, _OpenBlock] = {}
        self._has_message_delta = False
        self._high_surrogate = ""
        self._tool_use_ids: set[str] = set()

    @property
    def tool_uses(self) -> list[Block]:
        return [block for block in self.blocks if block["type"] == "tool_use"]

    @property
    def text(self) -> str:
        return "".join(block["text"] for block in self.blocks if block["type"] == "text")

    @property
    def is_free_refusal(self) -> bool:
        """Whether this is an unbilled refusal: before any output, and in no billed category."""
        is_early = self.stop_reason == "refusal" and not self._started_blocks
        return is_early and self.stop_category not in _BILLED_REFUSALS

    @property
    def may_send_only_pings(self) -> bool:
        """Whether only pings may arrive, as in hidden thinking, server tools and tool input."""
        if not self._started_blocks:
            return False
        _, (last_block, _) = self._started_blocks[-1]
        return bool(last_block["type"] != "text")

    @property
    def has_started_tool_use(self) -> bool:
        return any(block["type"] == "tool_use" for _, (block, _) in self._started_blocks)

    @property
    def streamed_characters(self) -> int:
        fields = (item for _, (_, parts) in self._started_blocks for item in parts.items())
        return sum(len(part) for name, parts in fields if name != "signature" for part in parts)

    def replace_tool_use_id(self, block: Block) -> None:
        old_id = block["id"]
        block["id"] = generate_id("toolu")
        if old_id in self.invalid_input_ids:
            self.invalid_input_ids.add(block["id"])

    def apply_event(self, event: dict[str, Any]) -> None:
        """Apply a stream event. Raise `ValueError`, `LookupError` or `TypeError` if malformed."""
        match event["type"]:
            case "content_block_delta":
                self._apply_delta(event.get("index") or 0, event["delta"])
            case "content_block_start":
                self._start_block(event.get("index") or 0, dict(event["content_block"]))
            case "message_start":
                self._apply_message_start(event["message"])
            case "message_delta":
                self.usage = merge_usage(self.usage, event.get("usage"))
                self._apply_message_delta(event.get("delta") or {})
            case "message_stop":
                if "usage" in event:
                    self.usage = merge_usage(self.usage, event["usage"])
                self._finalize()
            case "error":
                raise classify_error(200, event, {})
            case _:
                return
        self.event_count += 1

    def apply_message(self, message: dict[str, Any]) -> None:
        """Apply a complete, non-streamed message."""
        if message.get("error"):  # Some gateways send an error with the status 200.
            raise classify_error(200, message, {})
        self._apply_message_start(message)
        for index, block in enumerate(message["content"]):
            self._start_block(index, dict(block))
        self._apply_message_delta(message)
        self._finalize()

    def _apply_message_start(self, message: dict[str, Any]) -> None:
        if self._started_blocks:  # A gateway's own retry would repeat the text.
            raise ValueError("the reply has a second message_start")
        self.id = _parse_string(message.get("id"))
        self.model = _parse_string(message.get("model"))
        self.usage = merge_usage(self.usage, message.get("usage"))
        self._read_container(message)
        cache_miss = (message.get("diagnostics") or {}).get("cache_miss_reason") or {}
        self.miss_reason = _parse_string(cache_miss.get("type"))
        if not self.has_started:
            self.has_started = True
            self.on_start()

    def _read_container(self, fields: dict[str, Any]) -> None:
        if container := fields.get("container"):
            with suppress(ValidationError):
                self.container = Container.model_validate(clean_json(container))

    def _start_block(self, index: int, block: Block) -> None:
        self._blocks_by_index[index] = (block, {})
        self._started_blocks.append((index, self._blocks_by_index[index]))
        if block["type"] == "text" and (text := block.pop("text", "")):
            self._apply_delta(index, {"type": "text_delta", "text": text})

    def _apply_message_delta(self, fields: dict[str, Any]) -> None:
        self._has_message_delta = True
        if reason := _parse_string(fields.get("stop_reason")):
            self.stop_reason = _STOP_REASON_ALIASES.get(reason, reason)
            self.stop_category = _parse_string((fields.get("stop_details") or {}).get("category"))
        self._read_container(fields)

    def _apply_delta(self, index: int, delta: dict[str, Any]) -> None:
        name = _FIELD_BY_DELTA_TYPE.get(delta["type"])
        open_block = self._blocks_by_index.get(index)
        if name in ("text", "thinking") and (not open_block or open_block[0]["type"] != name):
            self._start_block(index, {"type": name})  # The endpoint sent no start for it.
        block, parts = self._blocks_by_index[index]
        if name:
            part = delta[name] or ""
            if self._high_surrogate or not part.isascii():
                part = self._join_surrogates(part)
            part = clean_text(part)
            parts.setdefault(name, []).append(part)
            if name == "text":
                self.on_text(part)
        elif delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or []), delta["citation"]]

    def _join_surrogates(self, part: str) -> str:
        """An endpoint that counts in UTF-16 may split a character between two deltas."""
        if self._high_surrogate:
            joined = (self._high_surrogate + part).encode("utf-16-le", "surrogatepass")
            part = joined.decode("utf-16-le", "surrogatepass")
            self._high_surrogate = ""
        if _HIGH_SURROGATE_AT_END.fullmatch(part[-1:]):
            self._high_surrogate = part[-1]
            part = part[:-1]
        return part

    def _finalize(self) -> None:
        if not self.has_started or not self._has_message_delta:
            raise ValueError("the reply has no message_start or no message_delta")
        if len(self._blocks_by_index) == len(self._started_blocks):
            self._started_blocks.sort(key=lambda started: started[0])
        self.blocks = _drop_unsendable(
            self._assemble_block(*block) for _, block in self._started_blocks
        )
        self.stop_reason = self.stop_reason or ("tool_use" if self.tool_uses else "end_turn")
        self.is_complete = True

    def _assemble_block(self, start: Block, parts: dict[str, list[str]]) -> Block:
        block: Block = clean_json(start)
        joined = {name: "".join(pieces) for name, pieces in parts.items()}
        arguments = joined.pop("partial_json", "")
        for name, text in joined.items():
            block[name] = (block.get(name) or "") + text
        if block["type"] == "tool_use":
            if not _parse_string(block["name"]):
                raise ValueError("a tool use has no name")
            if (
                not _TOOL_USE_ID.fullmatch(str(block.get("id") or ""))
                or block["id"] in self._tool_use_ids
            ):
                block["id"] = generate_id("toolu")
            block["id"] = str(block["id"])
            block["name"] = _NOT_IN_TOOL_NAME.sub("_", block["name"])[:128]
            self._tool_use_ids.add(block["id"])
        if arguments or block["type"] == "tool_use":
            block["input"] = self._parse_input(block, arguments)
        names = _FIELDS_BY_BLOCK_TYPE.get(block["type"], block)
        return {name: block[name] for name in names if block.get(name) is not None}

    def _parse_input(self, block: Block, arguments: str) -> Any:
        value: Any = arguments.strip() or block.get("input") or {}
        try:
            if isinstance(value, str):
                value = clean_json(json.loads(value))
        except ValueError, RecursionError:
            value = None
        if isinstance(value, dict):
            return value
        self.invalid_input_ids.add(block["id"])
        return {}


def _drop_unsendable(blocks: Iterable[Block]) -> list[Block]:
    """Remove the blocks that the provider would reject: unsigned thinking and blank text."""
    sendable: list[Block] = []
    for is_text, group in groupby(blocks, lambda block: block["type"] == "text"):
        if is_text:
            sendable += _merge_blank_edges([block for block in group if block.get("text")])
        else:
            sendable += (
                block for block in group if block["type"] != "thinking" or block.get("signature")
            )
    return sendable


def _merge_blank_edges(blocks: list[Block]) -> list[Block]:
    """Merge leading and trailing blank text blocks into the nearest non-blank one.

    The provider is only known to accept a blank block between others, as between cited spans.
    """
    non_blank_indexes = [index for index, block in enumerate(blocks) if not block["text"].isspace()]
    if not non_blank_indexes:
        return []
    first, last = non_blank_indexes[0], non_blank_indexes[-1]
    blocks[first]["text"] = "".join(block["text"] for block in blocks[: first + 1])
    blocks[last]["text"] = "".join(block["text"] for block in blocks[last:])
    return blocks[first : last + 1]


def _parse_string(value: object) -> str | None:
    return clean_text(value)[:200] if isinstance(value, str) else None
