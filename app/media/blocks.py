"""Validates and converts the inline files in a client's content blocks."""

import base64

from app.core.errors import ContentTooLarge, UnprocessableContent
from app.core.sanitize import Block, build_text_block
from app.media.errors import MediaError
from app.media.normalize import NormalizedFile, normalize_file
from app.media.signatures import detect_type

_MAX_PDF_BYTES = 21_000_000  # 28 MB in base64. Some endpoints limit a request to 32 MB.
_MAX_TOTAL_BYTES = 50_000_000  # Conversion can make a file larger.
_TO_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")


def has_inline_file(block: Block) -> bool:
    return "source" in block and block["source"]["type"] == "base64"


async def normalize_input(blocks: list[Block], tenant_id: str) -> list[Block]:
    """Raises `UnprocessableContent`, with the block's index, for an unusable file."""
    normalized = []
    total_bytes = 0
    for index, block in enumerate(blocks):
        if not has_inline_file(block):
            normalized.append(block)
            continue
        try:
            file = await normalize_inline_file(block, tenant_id)
        except MediaError as error:
            message = f"input.{index}: The file cannot be shown to the model: {error}."
            raise UnprocessableContent("invalid_media", message) from None
        total_bytes += len(file.data)
        if total_bytes > _MAX_TOTAL_BYTES:
            message = f"Once converted, the files in `input` have over {_MAX_TOTAL_BYTES:,} bytes."
            raise ContentTooLarge("body_too_large", message)
        normalized.append(file.to_block(block.get("title")))
        if file.note and not file.is_text:
            normalized.append(build_text_block(file.note))
    return normalized


async def normalize_inline_file(block: Block, tenant_id: str) -> NormalizedFile:
    """Raises `MediaError`."""
    data = decode_base64(block["source"]["data"])
    if (file_type := detect_type(data)) is None:
        raise MediaError("it is not an image or a PDF. Text needs a source of type `text`")
    return await normalize_file(data, file_type, tenant_id, max_pdf_bytes=_MAX_PDF_BYTES)


def decode_base64(encoded: str) -> bytes:
    """Also accepts line breaks, missing padding and the URL-safe alphabet."""
    try:
        return base64.b64decode(encoded.encode().translate(_TO_STANDARD_ALPHABET) + b"==")
    except ValueError:
        raise MediaError("its `data` is not valid base64") from None
