"""Converts the content of an AG-UI message to input blocks."""

import asyncio
import re
from email.message import Message
from typing import Any

from ag_ui.core import ContentPart

from app.core.errors import UnprocessableContent
from app.core.sanitize import Block, build_text_block, clean_text
from app.media.blocks import decode_base64
from app.media.errors import MediaError
from app.media.signatures import detect_type
from app.media.text import decode_text, is_labelled_as_text

type Content = str | list[ContentPart]

_DATA_URL = re.compile(r"data:([^,]{0,255});base64,", re.IGNORECASE)
_MAX_LABEL_LENGTH = 255


async def convert_content(content: Content) -> list[Block]:
    """Raise `UnprocessableContent` for an attachment that cannot be sent to the model."""
    if isinstance(content, str):
        return [build_text_block(content)]
    return await asyncio.to_thread(
        lambda: [_convert_part(part, index) for index, part in enumerate(content)]
    )


async def convert_leniently(content: Content) -> list[Block]:
    """Convert an earlier message, and strip its attachments if one is invalid.

    A rejected message stays in the client's thread, so it must not fail later requests.
    """
    try:
        return await convert_content(content)
    except UnprocessableContent:
        return strip_attachments(content)


def strip_attachments(content: Content) -> list[Block]:
    """Return the text blocks, with a note that replaces each attachment."""
    if isinstance(content, str):
        return [build_text_block(content)]
    note = "[An attachment was left out, as the message could not be sent with it.]"
    return [build_text_block(part.text if part.type == "text" else note) for part in content]


def _convert_part(part: ContentPart, index: int) -> Block:
    if part.type == "text":
        return build_text_block(part.text)
    try:
        return _convert_attachment(part)
    except MediaError as error:
        message = f"content.{index}: The attachment cannot be shown to the model: {error}."
        raise UnprocessableContent("invalid_request", message) from None


def _convert_attachment(part: Any) -> Block:
    if part.type not in ("image", "document"):
        raise MediaError(f"it is {part.type}")
    source = part.source
    media_type = (source.mime_type or "")[:_MAX_LABEL_LENGTH]
    if source.type == "file":
        raise MediaError("its source is a provider's file id. Send it as `data`")
    if source.type == "data":
        return _convert_inline_data(part, media_type, source.value)
    if data_url := _DATA_URL.match(source.value):
        return _convert_inline_data(part, data_url[1], source.value[data_url.end() :])
    if part.type == "document" and is_labelled_as_text(b"", media_type, None):
        raise MediaError("only an image or a PDF can be given by URL. Send text as `data`")
    return {"type": part.type, "source": {"type": "url", "url": source.value}}


def _convert_inline_data(part: Any, media_type: str, encoded: str) -> Block:
    # Detect the type from the bytes: browsers label CSV as Excel, and often omit Markdown's type.
    if part.type == "image" or detect_type(data := decode_base64(encoded)):
        source = {"type": "base64", "media_type": media_type, "data": encoded}
        return {"type": part.type, "source": source}
    header = Message()
    header["Content-Type"] = media_type
    text = clean_text(decode_text(data, header.get_content_charset()).text)
    source = {"type": "text", "data": text if text.strip() else "[The file is empty.]"}
    return {"type": "document", "source": source, "title": _get_file_name(part.metadata)}


def _get_file_name(metadata: object) -> str | None:
    """The protocol does not define `metadata`, but clients put the file name in it."""
    if not isinstance(metadata, dict):
        return None
    name = metadata.get("filename") or metadata.get("fileName") or metadata.get("name")
    return (name.strip()[:_MAX_LABEL_LENGTH] or None) if isinstance(name, str) else None
