"""Converts a tool's response body or file to a result that can be sent to the model."""

from app.core.sanitize import Block, clean_text
from app.media.blocks import has_inline_file, normalize_inline_file
from app.media.errors import MediaError
from app.media.normalize import NormalizedFile, normalize_file
from app.media.signatures import detect_type
from app.media.text import decode_text, is_labelled_as_text
from app.telemetry import logs
from app.tools.result import ToolResult

_BYTES_PER_TOLERATED_ERROR = 50
_MAX_PDF_TEXT_BYTES = 2_000_000  # The limit on the `output` that a client posts.


async def describe_file(data: bytes, media_type: str, charset: str | None = None) -> ToolResult:
    """Return the image, PDF or text in `data`, or a note that says why it cannot be shown.

    The type is detected from `data`, not from `media_type`. A note is not an error, as the call
    succeeded. The caller truncates the text, and `data` may end in the middle of a character.
    """
    try:
        if file_type := detect_type(data):
            tenant_id = (logs.context_fields.get() or {}).get("tenant_id")
            return build_file_result(await normalize_file(data, file_type, tenant_id))
        is_text = is_labelled_as_text(data, media_type, charset)
        max_errors = max(2, len(data) // _BYTES_PER_TOLERATED_ERROR) if is_text else 0
        decoded = decode_text(data, charset, max_errors=max_errors, may_be_truncated=True)
    except MediaError as error:
        return _build_error_note(media_type, error)
    return ToolResult(output=decoded.warning + decoded.text)


async def normalize_result(result: ToolResult, tenant_id: str) -> ToolResult:
    """Normalize the media of a result that a client posted. An unusable file becomes a note."""
    parts = [await _convert_block(block, tenant_id) for block in result.media]
    outputs = [result.output, *(part.output for part in parts)]
    return ToolResult(
        output="\n".join(filter(None, outputs)),
        media=[block for part in parts for block in part.media],
        is_error=result.is_error,
    )


def build_file_result(file: NormalizedFile, title: str | None = None) -> ToolResult:
    if file.is_text:
        return ToolResult(output=file.to_text())
    notes = filter(None, [file.scale_note, file.note])
    return ToolResult(output="\n".join(notes), media=[file.to_block(title)])


async def _convert_block(block: Block, tenant_id: str) -> ToolResult:
    if not has_inline_file(block):
        return ToolResult(output="", media=[block])
    try:
        file = await normalize_inline_file(block, tenant_id)
    except MediaError as error:
        return _build_error_note(block["source"]["media_type"], error)
    result = build_file_result(file, block.get("title"))
    return result.truncate(_MAX_PDF_TEXT_BYTES)


def _build_error_note(media_type: str, error: MediaError) -> ToolResult:
    label = f" of type {clean_text(media_type)[:100]}" if media_type else ""
    return ToolResult(output=f"[A file{label} could not be shown: {error}.]")
