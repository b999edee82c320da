"""Renders any content block as plain text, which every endpoint accepts."""

from typing import Any

from app.core.sanitize import Block, dumps

TOOL_CALL_PREFIX = "[Called the tool "

_OPAQUE_FIELDS = ("type", "tool_use_id", "caller", "encrypted_content", "encrypted_stdout")


def is_media(block: Block) -> bool:
    return block["type"] in ("image", "document") and block["source"]["type"] != "text"


def render_block(block: Block) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "thinking" | "redacted_thinking"}:
            return ""
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return f"[Document {block.get('title') or ''}]\n{text}"
        case {"type": "image" | "document", "source": dict(source)}:
            url = f" at {source['url']}" if "url" in source else ""
            return f"[The {block['type']}{url} that was here is no longer available.]"
        case {"name": name, "input": arguments}:
            return f"{TOOL_CALL_PREFIX}{name} with {dumps(arguments)}]"
        case {"tool_use_id": _}:
            label = "The tool failed" if block.get("is_error") else "Tool result"
            return f"[{label}]\n{_render_value(block.get('content'))}"
    return _render_fields(block)


def _render_value(value: Any) -> str:
    match value:
        case list():
            return "\n".join(map(_render_value, value))
        case {"type": str()}:
            return render_block(value)
        case dict():
            return _render_fields(value)
    return "" if value is None else str(value)


def _render_fields(fields: dict[str, Any]) -> str:
    visible_names = (
        name for name in fields if name not in _OPAQUE_FIELDS and fields[name] is not None
    )
    return "\n".join(f"{name}: {_render_value(fields[name])}" for name in visible_names)
