"""Splits text into lines, numbered the same way for reading and for searching."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from app.core.sanitize import clean_text

MAX_PAGE_LINES = 2000
MAX_PAGE_BYTES = 99_500  # The rest of a result's 100 KB is for notes.
LINE_END = re.compile(r"\r\n|\r|\n")

_MAX_SEGMENT_BYTES = 99_000
_MAX_CHARACTER_BYTES = 4


class Lines(NamedTuple):
    texts: list[str]
    continued: set[int]
    """The indexes of the segments of a long line, other than its last."""


def split_lines(text: str, max_bytes: int = _MAX_SEGMENT_BYTES) -> Lines:
    """Split at CR, LF and CRLF. Each segment of a line over `max_bytes` counts as a line.

    `str.splitlines` would also break at form feeds and the like.
    """
    texts = LINE_END.split(clean_text(text))
    if not texts[-1]:
        texts.pop()
    if max(map(len, texts), default=0) * _MAX_CHARACTER_BYTES <= max_bytes:
        return Lines(texts, set())
    lines = Lines([], set())
    for line in texts:
        start = len(lines.texts)
        lines.texts.extend(_split_segments(line, max_bytes))
        lines.continued.update(range(start, len(lines.texts) - 1))
    return lines


def read_page(text: str, from_line: int) -> str:
    """Return the lines from `from_line` that fit one tool result, and a note on how to continue."""
    lines = split_lines(text)
    start = from_line - 1
    line_count = len(lines.texts)
    if start >= line_count:
        return f"[The file has {line_count:,} lines.]"
    page_lines = []
    remaining_bytes = MAX_PAGE_BYTES
    for index, line in enumerate(lines.texts[start : start + MAX_PAGE_LINES], start):
        remaining_bytes -= len(line.encode()) + 1
        if remaining_bytes < 0:
            break
        page_lines.append(line)
        if index in lines.continued:
            break
    end = start + len(page_lines)
    if end < line_count:
        is_split = end - 1 in lines.continued
        split = f"Line {end} is too long, and continues as the next. " if is_split else ""
        page_lines.append(f"[{split}{line_count:,} lines in all. Go on from line {end + 1}.]")
    return "\n".join(page_lines)


def _split_segments(line: str, max_bytes: int) -> Iterator[str]:
    encoded = line.encode()
    start = 0
    while len(encoded) - start > max_bytes:
        segment = encoded[start : start + max_bytes].decode(errors="ignore")
        start += len(segment.encode())
        yield segment
    yield encoded[start:].decode()
