"""Converts an MCP server's raw result to a tool result."""

import base64
import json
from email.message import Message
from typing import Any

from app.core.sanitize import dumps
from app.tools.attachments import describe_file
from app.tools.result import ToolResult

_MAX_MEDIA = 20
_MAX_DECODED_FILES = 100
_PROTOCOL_FIELDS = ("content", "structuredContent", "isError", "resultType", "_meta")


async def convert_mcp_result(result: dict[str, Any]) -> ToolResult:
    content = result.get("content") or []
    blocks = [_unwrap_block(item) for item in (content if isinstance(content, list) else [content])]
    text_resource_count = sum("uri" in block and "text" in block for block in blocks)
    parts = []
    file_count = 0
    for block in blocks:
        encoded = block.get("data") or block.get("blob")
        if isinstance(text := block.get("text"), str):
            label = f"[{block['uri']}]\n" if "uri" in block and text_resource_count > 1 else ""
            parts.append(ToolResult(output=label + text))
        elif not isinstance(encoded, str):
            parts.append(ToolResult(output=dumps(block)))
        else:
            file_count += 1
            if file_count <= _MAX_DECODED_FILES:
                parts.append(await _convert_blob(encoded, str(block.get("mimeType") or "")))
    texts = [part.output for part in parts if part.output]
    structured = result.get("structuredContent")
    if structured is not None and not _is_repeated_in(structured, texts):
        texts.append(dumps(structured))
    # Such as the `toolResult` of the protocol's first revision.
    other_fields = {name: value for name, value in result.items() if name not in _PROTOCOL_FIELDS}
    if other_fields and not (blocks or texts):
        texts.append(dumps(other_fields))
    media = [block for part in parts for block in part.media]
    omitted_count = max(len(media) - _MAX_MEDIA, 0) + max(file_count - _MAX_DECODED_FILES, 0)
    if omitted_count:
        texts.append(f"[Only {file_count - omitted_count} of {file_count} files are shown.]")
    is_error = result.get("isError") in (True, "true")
    return ToolResult(output="\n".join(texts), media=media[:_MAX_MEDIA], is_error=is_error)


def _unwrap_block(block: Any) -> dict[str, Any]:
    if not isinstance(block, dict):
        return {"text": block if isinstance(block, str) else dumps(block)}
    resource = block.get("resource")
    return resource if isinstance(resource, dict) else block


async def _convert_blob(encoded: str, content_type: str) -> ToolResult:
    header = Message()
    header["Content-Type"] = content_type
    payload = encoded.partition(",")[2] if encoded.startswith("data:") else encoded
    try:
        # Some servers use the URL-safe alphabet, or omit the padding.
        data = base64.b64decode(payload.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        return ToolResult(output="[A file could not be shown: it is not valid base64.]")
    return await describe_file(data, content_type.partition(";")[0], header.get_content_charset())


def _is_repeated_in(structured: Any, texts: list[str]) -> bool:
    """The specification recommends that servers also send `structuredContent` as text."""
    values = [_parse_json(text) for text in texts]
    if structured in values:
        return True
    # The Python SDK wraps a value that is not an object, and writes a block for each list item.
    if not isinstance(structured, dict) or structured.keys() != {"result"}:
        return False
    wrapped = structured["result"]
    return bool(texts) and any(wrapped in items or wrapped == items for items in (texts, values))


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text
