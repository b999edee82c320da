"""Parse the body of a Messages request into blocks and turns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from app.simulator import request_models
from app.simulator.blocks import WHITESPACE_ERROR, Block, convert_to_blocks, parse_block
from app.simulator.catalog import Model, get_model
from app.simulator.media import Media
from app.simulator.wire import build_invalid_request_error, parse_json, validate_model


@dataclass(slots=True)
class Turn:
    """Consecutive messages with the same role, which the provider merges."""

    role: str
    path: str
    blocks: list[Block]


@dataclass(slots=True)
class Request:
    params: request_models.Params
    betas: str
    model: Model
    tools: list[Block]
    system: list[Block]
    turns: list[Turn]
    # The index of the turn after the last user message that is not a tool result.
    reply_start_index: int

    def iter_blocks(self) -> Iterator[Block]:
        yield from self.tools
        yield from self.system
        for turn in self.turns:
            yield from turn.blocks

    def list_media(self) -> Iterator[tuple[str, Media]]:
        """Yield every image and PDF with its path, including nested ones."""
        for block in self.iter_blocks():
            for suffix, item in block.info.media:
                yield block.path + suffix, item

    @property
    def thinking_type(self) -> str:
        if self.params.thinking:
            return self.params.thinking.type
        return "adaptive" if self.model.thinks_by_default else "disabled"


def parse_request(raw: bytes, betas: str, *, is_token_count: bool = False) -> Request:
    return build_request(parse_json(raw), betas, is_token_count=is_token_count)


def build_request(body: object, betas: str, *, is_token_count: bool = False) -> Request:
    if not isinstance(body, dict):
        raise build_invalid_request_error("The request body must be a JSON object.")
    if betas:
        body = {
            name: value for name, value in body.items() if name not in request_models.BETA_FIELDS
        }
    if is_token_count:
        validate_model(request_models.CountParams, body)
        body["max_tokens"] = 1
    params = validate_model(request_models.Params, body)
    model = get_model(params.model)
    tools = _parse_blocks(params.tools, "tools", "tools")
    system = _parse_blocks(convert_to_blocks(params.system), "prompt", "system")

    turns: list[Turn] = []
    reply_start_index = 0
    for index, message in enumerate(params.messages):
        turn = _parse_message(message, f"messages.{index}")
        if not turn.blocks and (turn.role != "assistant" or index < len(params.messages) - 1):
            raise build_invalid_request_error(
                f"{turn.path}: all messages must have non-empty content "
                "except for the optional final assistant message"
            )
        if turns and turns[-1].role == turn.role:
            turns[-1].blocks += turn.blocks
        else:
            turns.append(turn)
        if turn.role == "user" and turn.blocks[0].type != "tool_result":
            reply_start_index = len(turns)
    return Request(params, betas, model, tools, system, turns, reply_start_index)


def _parse_message(message: Any, path: str) -> Turn:
    if not isinstance(message, dict):
        raise build_invalid_request_error(f"{path}: Input should be a valid dictionary")
    role = message.get("role")
    content = convert_to_blocks(message.get("content"))
    if role not in ("user", "assistant", "system"):
        raise build_invalid_request_error(
            f"{path}.role: Input should be 'user', 'assistant' or 'system'"
        )
    if not isinstance(content, list):
        raise build_invalid_request_error(f"{path}.content: Input should be a string or a list")
    if extra := message.keys() - {"role", "content"}:
        raise build_invalid_request_error(f"{path}.{min(extra)}: Extra inputs are not permitted")
    blocks = _parse_blocks(content, role, f"{path}.content")
    if role == "assistant":
        _check_whitespace(blocks)
    return Turn(role, path, blocks)


def _check_whitespace(blocks: list[Block]) -> None:
    """A whitespace-only block is valid only between text blocks, such as cited spans."""
    for block_type, group in groupby(blocks, lambda block: block.type):
        if block_type == "text":
            text_blocks = list(group)
            for block in (text_blocks[0], text_blocks[-1]):
                if block.body["text"].isspace():
                    raise build_invalid_request_error(f"{block.path}: {WHITESPACE_ERROR}")


def _parse_blocks(items: list[Any], location: str, path: str) -> list[Block]:
    return [parse_block(item, location, f"{path}.{index}") for index, item in enumerate(items)]
