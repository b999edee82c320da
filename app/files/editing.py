"""Replaces a substring in a text file, preserving its encoding, BOM and line endings."""

import re

from app.files.lines import LINE_END
from app.media.errors import MediaError
from app.media.signatures import detect_type
from app.media.text import decode_text


class AmbiguousEditError(Exception):
    """The text to replace does not occur exactly once. The message is sent to the model."""


def edit_content(content: bytes, old: str, new: str) -> bytes:
    """Raises `MediaError` unless every byte decodes, because undecodable bytes would be lost."""
    if file_type := detect_type(content):
        raise MediaError(f"it is {file_type.description}, not text")
    decoded = decode_text(content)
    return decoded.encode(_replace_text(decoded.text, old, new))


def _replace_text(text: str, old: str, new: str) -> str:
    """The model reads and writes LF, and the file keeps its own line endings."""
    lf_text = LINE_END.sub("\n", text)
    old = LINE_END.sub("\n", old)
    index = lf_text.find(old)
    if not old or index < 0:
        raise AmbiguousEditError("old_text must occur exactly once, and occurs not at all.")
    if index != lf_text.rfind(old):
        raise AmbiguousEditError("old_text must occur exactly once, and occurs more than once.")
    start = _map_index(text, index)
    end = _map_index(text, index + len(old))
    if ending := LINE_END.search(text, start) or LINE_END.search(text):
        new = LINE_END.sub(ending[0], new)
    return text[:start] + new + text[end:]


def _map_index(text: str, index: int) -> int:
    """Convert `index`, which counts each CRLF as one character, to an index into `text`."""
    for crlf in re.finditer("\r\n", text):
        if crlf.start() >= index:
            break
        index += 1
    return index
