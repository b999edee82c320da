"""Convert scripted content to a reply's blocks and deltas, within the request's limits."""

from dataclasses import dataclass, field
from typing import Any

import orjson

from app.simulator.blocks import THINKING_TYPES
from app.simulator.overhead import TOOL_USE_TOKENS
from app.simulator.request import Request
from app.simulator.script import SYSTEM_PROMPT
from app.simulator.thinking import ThinkingHistory
from app.simulator.tokens import count_tokens, split_tokens
from app.simulator.wire import Json, generate_id

REDACTED_TOKENS = 16
_ID_PREFIXES = {"tool_use": "toolu", "server_tool_use": "srvtoolu", "mcp_tool_use": "mcptoolu"}


@dataclass(slots=True)
class OutputBlock:
    """One content block, in its streamed form."""

    start_block: Json
    # Tokens not carried by deltas, such as omitted thinking.
    start_tokens: int = 0
    chunks: list[tuple[str, int]] = field(default_factory=list)  # each delta's text and token count
    signature: str | None = None
    citations: list[Json] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return self.start_tokens + sum(tokens for _, tokens in self.chunks)

    @property
    def text(self) -> str:
        return "".join(chunk for chunk, _ in self.chunks)

    def build_block(self) -> Json:
        kind = self.start_block["type"]
        if kind == "text":
            citation_fields = {"citations": self.citations} if self.citations else {}
            return self.start_block | {"text": self.text} | citation_fields
        if kind == "thinking":
            return self.start_block | {"thinking": self.text, "signature": self.signature or ""}
        if kind in _ID_PREFIXES:
            try:
                return self.start_block | {"input": orjson.loads(self.text)}
            except orjson.JSONDecodeError:
                return self.start_block  # truncated JSON
        return self.start_block


@dataclass(slots=True)
class ReplyContent:
    output_blocks: list[OutputBlock] = field(default_factory=list)
    limit_stop_reason: str | None = None  # the stop reason, if a limit ended the reply
    stop_sequence: str | None = None

    @property
    def default_stop_reason(self) -> str:
        calls_tool = any(output.start_block["type"] == "tool_use" for output in self.output_blocks)
        return "tool_use" if calls_tool else "end_turn"

    @property
    def thinking_tokens(self) -> int:
        return sum(
            output.tokens
            for output in self.output_blocks
            if output.start_block["type"] in THINKING_TYPES
        )


def expand_scripted_content(content: str | list[str | Json], request: Request) -> list[Json]:
    """Convert scripted `content` to blocks, replacing `SYSTEM_PROMPT` with the system prompt."""
    system = "\n".join(block.body["text"] for block in request.system)

    def substitute(value: Any) -> Any:
        if isinstance(value, str):
            return value.replace(SYSTEM_PROMPT, system)
        if isinstance(value, list):
            return [substitute(item) for item in value]
        if isinstance(value, dict):
            return {name: substitute(item) for name, item in value.items()}
        return value

    items = [content] if isinstance(content, str) else content
    return [
        substitute({"type": "text", "text": item} if isinstance(item, str) else item)
        for item in items
    ]


def build_reply_content(
    content: list[Json],
    request: Request,
    thinking_history: ThinkingHistory,
    remaining_window: int,
    tokens_per_delta: int,
) -> ReplyContent:
    reply_content = ReplyContent()
    remaining_tokens, limit_stop_reason = min(
        (request.params.max_tokens, "max_tokens"),
        (remaining_window, "model_context_window_exceeded"),
    )
    for block in content:
        output = _build_output_block(dict(block), thinking_history, tokens_per_delta)
        if block["type"] == "text" and (stop_match := _find_stop_sequence(output.text, request)):
            offset, reply_content.stop_sequence = stop_match
            reply_content.limit_stop_reason = "stop_sequence"
            output.chunks = _split_into_chunks(output.text[:offset], tokens_per_delta)
        if output.tokens > remaining_tokens:
            reply_content.limit_stop_reason = limit_stop_reason
            reply_content.stop_sequence = None
            if remaining_tokens == 0:
                break
            _truncate_block(output, remaining_tokens)
        reply_content.output_blocks.append(output)
        remaining_tokens -= output.tokens
        if reply_content.limit_stop_reason:
            break
    return reply_content


def _build_output_block(
    block: Json, thinking_history: ThinkingHistory, tokens_per_delta: int
) -> OutputBlock:
    deltas = block.pop("deltas", None)

    def build_chunks(full_text: str) -> list[tuple[str, int]]:
        if deltas is None:
            return _split_into_chunks(full_text, tokens_per_delta)
        return [(delta, count_tokens(delta)) for delta in deltas]

    kind = block["type"]
    if kind == "text":
        citations = block.pop("citations", None) or []
        return OutputBlock(
            block | {"text": ""}, 0, build_chunks(block.get("text", "")), citations=citations
        )
    if kind == "thinking":
        hidden_tokens = block.pop("hidden_tokens", 0)
        start_block = block | {"thinking": "", "signature": ""}
        output = OutputBlock(start_block, hidden_tokens, build_chunks(block.get("thinking", "")))
        output.signature = block.get("signature", thinking_history.sign(output.text, output.tokens))
        return output
    if kind == "redacted_thinking":
        return OutputBlock(
            {"data": thinking_history.sign("", REDACTED_TOKENS)} | block, REDACTED_TOKENS
        )
    if kind in _ID_PREFIXES:
        start_block = {"type": kind, "id": generate_id(_ID_PREFIXES[kind])} | block | {"input": {}}
        overhead_tokens = count_tokens(block.get("name", "")) + TOOL_USE_TOKENS
        return OutputBlock(
            start_block,
            overhead_tokens,
            build_chunks(orjson.dumps(block.get("input", {})).decode()),
        )
    return OutputBlock(block)


def _split_into_chunks(text: str, tokens_per_delta: int) -> list[tuple[str, int]]:
    tokens = split_tokens(text)
    groups = (
        tokens[start : start + tokens_per_delta]
        for start in range(0, len(tokens), tokens_per_delta)
    )
    return [("".join(group), len(group)) for group in groups]


def _find_stop_sequence(text: str, request: Request) -> tuple[int, str] | None:
    matches = [(text.find(stop), stop) for stop in request.params.stop_sequences if stop in text]
    return min(matches, default=None)


def _truncate_block(output: OutputBlock, remaining_tokens: int) -> None:
    output.signature = None
    output.start_tokens = min(output.start_tokens, remaining_tokens)
    remaining_tokens -= output.start_tokens
    kept_chunks = []
    for chunk, tokens in output.chunks:
        if remaining_tokens <= 0:
            break
        kept_chunks.append(
            ("".join(split_tokens(chunk)[:remaining_tokens]), min(tokens, remaining_tokens))
        )
        remaining_tokens -= tokens
    output.chunks = kept_chunks
