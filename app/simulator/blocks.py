"""Validate, count and hash one content block or tool definition.

A tool loop resends its full history on every call, so the result for each block is cached.
"""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import orjson
from cachetools import LRUCache

from app.simulator import overhead, request_models, schemas
from app.simulator.media import Media, measure_image, measure_pdf
from app.simulator.tokens import count_json_tokens, count_tokens
from app.simulator.wire import Json, build_invalid_request_error, validate_model

THINKING_TYPES = ("thinking", "redacted_thinking")
TTL_SECONDS = {"5m": 300, "1h": 3600}
ENCRYPTED_CHARS_PER_TOKEN = 4
WHITESPACE_ERROR = "text content blocks must contain non-whitespace text"

# The images and PDFs in a block, each with its path relative to the block.
type NestedMedia = tuple[tuple[str, Media], ...]


@dataclass(frozen=True, slots=True)
class BlockInfo:
    tokens: int
    media: NestedMedia
    has_citations: bool
    # Key order in tool inputs and schemas affects the cache, but not thinking signatures.
    exact_digest: bytes
    sorted_digest: bytes


@dataclass(slots=True)
class Block:
    type: str
    body: Json
    path: str
    info: BlockInfo
    ttl: int | None  # in seconds, if the block is a cache breakpoint

    @property
    def supports_cache_control(self) -> bool:
        return self.type not in THINKING_TYPES and not self.body.get("defer_loading")


_block_info_cache: LRUCache[tuple[str, bytes], BlockInfo] = LRUCache(100_000)


def parse_block(body: Any, location: str, path: str) -> Block:
    """Parse a block. `location` is "tools" or a key of `request_models.BLOCKS`."""
    if not isinstance(body, dict):
        raise build_invalid_request_error(f"{path}: Input should be a valid dictionary")
    cache_control = body.pop("cache_control", None)
    try:
        key = (location, sha256(orjson.dumps(body)).digest())
    except orjson.JSONEncodeError as error:
        raise build_invalid_request_error(f"{path}: nested too deeply") from error
    info = _block_info_cache.get(key)
    if info is None:
        info = (
            _analyze_tool(body, path)
            if location == "tools"
            else _analyze_block(body, location, path)
        )
        _block_info_cache[key] = info
    block = Block(body.get("type") or "custom", body, path, info, None)
    if cache_control is not None:
        if not block.supports_cache_control:
            raise build_invalid_request_error(
                f"{path}.cache_control: not permitted on thinking or a deferred tool"
            )
        block.ttl = TTL_SECONDS[
            validate_model(request_models.CacheControl, cache_control, f"{path}.cache_control").ttl
        ]
    return block


def convert_to_blocks(content: Any) -> Any:
    """Convert string content to a list of text blocks."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content


def _analyze_tool(body: Json, path: str) -> BlockInfo:
    if body.get("type") in (None, "custom"):
        validate_model(request_models.Tool, body, f"{path}.custom")
        if body["input_schema"].keys() & {"oneOf", "allOf", "anyOf"}:
            raise build_invalid_request_error(
                f"{path}.custom.input_schema: no oneOf, allOf or anyOf at the top level"
            )
        schemas.check_draft_2020_12(body["input_schema"], f"{path}.custom.input_schema")
    else:
        validate_model(request_models.Opaque, body, path)
    return _build_block_info(
        "tools", body, count_json_tokens(body) + overhead.TOOL_DEFINITION_TOKENS
    )


def _analyze_block(body: Json, location: str, path: str) -> BlockInfo:
    kind = validate_model(request_models.Opaque, body, path).type
    block_model = request_models.BLOCKS[location].get(kind)
    if block_model is None:
        allowed = ", ".join(request_models.BLOCKS[location])
        raise build_invalid_request_error(
            f"{path}: Input tag '{kind}' does not match any expected here: {allowed}"
        )
    validate_model(block_model, body, f"{path}.{kind}")
    match kind:
        case "text":
            _check_text(body, location, path)
            return _build_block_info(location, body, count_tokens(body["text"]))
        case "image":
            image = measure_image(body["source"], path)
            return _build_block_info(location, body, image.tokens, (("", image),))
        case "document" if body["source"]["type"] == "content":
            return _analyze_document_chunks(body, location, path)
        case "document" if body["source"]["type"] != "text":
            pdf = measure_pdf(body["source"], path)
            return _build_block_info(location, body, pdf.tokens, (("", pdf),))
        case "tool_use":
            return _build_block_info(
                location, body, count_tool_use_tokens(body["name"], body["input"])
            )
        case "tool_result":
            return _analyze_tool_result(body, path)
        case "thinking" | "redacted_thinking":
            return _build_block_info(location, body, 0)  # The token count is in the signature.
    return _build_block_info(location, body, _count_opaque_tokens(body, path))


def _count_opaque_tokens(value: Any, path: str) -> int:
    """Count a server tool's block as JSON, except for nested PDFs and encrypted fields."""
    if isinstance(value, list):
        return sum(_count_opaque_tokens(item, path) for item in value)
    if not isinstance(value, dict):
        return count_json_tokens(value)
    source = value.get("source")
    if isinstance(source, dict) and source.get("media_type") == "application/pdf":
        return measure_pdf(
            validate_model(request_models.InlinePdf, source, path).model_dump(), path
        ).tokens
    tokens = 0
    plain_fields = {}
    for name, field in value.items():
        if name.startswith("encrypted_"):
            tokens += len(str(field)) // ENCRYPTED_CHARS_PER_TOKEN
        elif name == "content":
            tokens += _count_opaque_tokens(field, path)
        else:
            plain_fields[name] = field
    return tokens + count_json_tokens(plain_fields)


def count_tool_use_tokens(name: str, arguments: object) -> int:
    return count_tokens(name) + count_json_tokens(arguments) + overhead.TOOL_USE_TOKENS


def _check_text(body: Json, location: str, path: str) -> None:
    if not body["text"]:
        raise build_invalid_request_error(f"{path}: text content blocks must be non-empty")
    # In assistant messages, validity depends on the adjacent blocks.
    if body["text"].isspace() and location != "assistant":
        raise build_invalid_request_error(f"{path}: {WHITESPACE_ERROR}")
    if body.get("citations") and location != "assistant":
        raise build_invalid_request_error(
            f"{path}.citations: only assistant text may have citations"
        )


def _analyze_tool_result(body: Json, path: str) -> BlockInfo:
    content = body.get("content", "")
    if body.get("is_error") and not content:
        raise build_invalid_request_error(
            f"{path}.tool_result: content cannot be empty if `is_error` is true"
        )
    if isinstance(content, str) and content.isspace():
        content = ""  # Whitespace-only output is rejected only as a text block.
    children = []
    for index, item in enumerate(convert_to_blocks(content)):
        item_path = f"{path}.content.{index}"
        if body.get("is_error") and item.get("type") != "text":
            raise build_invalid_request_error(
                f"{path}.tool_result: all content must be `text` if `is_error` is true"
            )
        if item.get("cache_control"):
            raise build_invalid_request_error(
                f"{item_path}.cache_control: place it on the `tool_result` itself"
            )
        children.append(_analyze_block(item, "tool_result", item_path))
    tokens = sum(info.tokens for info in children) + overhead.TOOL_RESULT_TOKENS
    digests = [info.exact_digest.hex() for info in children]
    return _build_block_info(
        "user", body | {"content": digests}, tokens, _nest_media(children, "content")
    )


def _analyze_document_chunks(body: Json, location: str, path: str) -> BlockInfo:
    children = [
        _analyze_block(chunk, "document", f"{path}.source.content.{index}")
        for index, chunk in enumerate(convert_to_blocks(body["source"]["content"]))
    ]
    tokens = sum(info.tokens for info in children) + count_json_tokens(body | {"source": None})
    return _build_block_info(location, body, tokens, _nest_media(children, "source.content"))


def _nest_media(children: list[BlockInfo], field: str) -> NestedMedia:
    return tuple(
        (f".{field}.{index}{suffix}", item)
        for index, info in enumerate(children)
        for suffix, item in info.media
    )


def _build_block_info(location: str, body: Json, tokens: int, media: NestedMedia = ()) -> BlockInfo:
    # The provider parses a block's top-level fields, so their order and defaults are ignored.
    fields = [location, *sorted(pair for pair in body.items() if pair[1] not in (None, False))]
    citations = body.get("citations")
    return BlockInfo(
        tokens=tokens,
        media=media,
        has_citations=isinstance(citations, dict) and bool(citations.get("enabled")),
        exact_digest=_compute_digest(fields, 0),
        sorted_digest=_compute_digest(fields, orjson.OPT_SORT_KEYS),
    )


def _compute_digest(fields: list[Any], option: int) -> bytes:
    digest = sha256()
    for field in fields:
        digest.update(orjson.dumps(field, option=option))
    return digest.digest()
