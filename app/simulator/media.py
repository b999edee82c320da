"""Measure an image or PDF: its token count, its dimensions, and any processing error."""

import base64
import math
import struct
from typing import NamedTuple

import pypdfium2
from pypdfium2 import raw as pdfium

from app.simulator.wire import Json, build_invalid_request_error

MAX_IMAGE_BYTES = 5 * 1024 * 1024
# Larger images are scaled down to these limits before counting.
SCALED_EDGE = 1568
SCALED_TOKENS = 1600
PIXELS_PER_TOKEN = 750
PAGE_TOKENS = 2000

_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_ENCRYPTED_PDF = "The PDF specified is password protected."
_NO_SECURITY_HANDLER = -1


class Media(NamedTuple):
    is_image: bool
    tokens: int = 0
    page_count: int = 1  # An image counts as one page toward the limit.
    longest_side: int = 0
    url: str | None = None
    error: str | None = None


def measure_image(source: Json, path: str) -> Media:
    if source["type"] != "base64":
        # The simulator fetches nothing, so it assumes a large image.
        return Media(is_image=True, tokens=SCALED_TOKENS, url=source.get("url"))
    data = _decode_base64(source["data"], path)
    if len(data) > MAX_IMAGE_BYTES:
        raise build_invalid_request_error(f"{path}: image exceeds 5 MB maximum: {len(data)} bytes")
    try:
        media_type, width, height = _parse_image_header(data)
    except ValueError, struct.error:
        media_type, width, height = "", 0, 0
    if not width or not height:
        return Media(is_image=True, error="Could not process image")
    if media_type != source["media_type"]:
        error = f"Image does not match the media type {source['media_type']}"
        return Media(is_image=True, error=error)
    longest_side = max(width, height)
    scale = min(1.0, SCALED_EDGE / longest_side)
    tokens = min(SCALED_TOKENS, math.ceil(width * height * scale**2 / PIXELS_PER_TOKEN))
    return Media(is_image=True, tokens=tokens, longest_side=longest_side)


def measure_pdf(source: Json, path: str) -> Media:
    if source["type"] != "base64":
        return Media(is_image=False, tokens=PAGE_TOKENS, url=source.get("url"))
    try:
        with pypdfium2.PdfDocument(_decode_base64(source["data"], path)) as document:
            # A PDF with only an owner password opens, but is still encrypted.
            if pdfium.FPDF_GetSecurityHandlerRevision(document) != _NO_SECURITY_HANDLER:
                return Media(is_image=False, error=_ENCRYPTED_PDF)
            page_count = len(document)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            return Media(is_image=False, error=_ENCRYPTED_PDF)
        return Media(is_image=False, error="The PDF specified was not valid.")
    return Media(is_image=False, tokens=page_count * PAGE_TOKENS, page_count=page_count)


def _decode_base64(data: str, path: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError as error:
        raise build_invalid_request_error(f"{path}: invalid base64 data") from error


def _parse_image_header(data: bytes) -> tuple[str, int, int]:
    """Return the media type, width and height from an image's header."""
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        width, height = struct.unpack_from(">II", data, 16)
        return "image/png", width, height
    if data.startswith((b"GIF87a", b"GIF89a")):
        width, height = struct.unpack_from("<HH", data, 6)
        return "image/gif", width, height
    if data.startswith(b"\xff\xd8"):
        return "image/jpeg", *_parse_jpeg_size(data)
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp", *_parse_webp_size(data)
    raise ValueError("not an image")


def _parse_jpeg_size(data: bytes) -> tuple[int, int]:
    offset = 2
    while True:
        marker, length = struct.unpack_from(">xBH", data, offset)
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, offset + 5)
            return width, height
        offset += 2 + length


def _parse_webp_size(data: bytes) -> tuple[int, int]:
    match data[12:16]:
        case b"VP8 ":
            width, height = struct.unpack_from("<HH", data, 26)
            return width & 0x3FFF, height & 0x3FFF
        case b"VP8L":
            (bits,) = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":
            width, height = struct.unpack_from("3s3s", data, 24)
            return int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
    raise ValueError("unknown WebP encoding")
