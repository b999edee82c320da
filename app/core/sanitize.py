"""Sanitizes external text and JSON once, on input.

The result can be stored in Postgres, encoded as UTF-8 and sent to the provider.

The project uses three JSON libraries:

- `json` parses external input. It accepts lone surrogates, which `clean_json` then replaces.
- `pydantic_core` reads and writes stored content. It preserves integers of any size.
- `orjson` handles internal messages on hot paths, such as pub/sub. It is the fastest, but is
  limited to 64-bit integers.
"""

import math
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from pydantic_core import to_json

MAX_DEPTH = 64
MAX_VALUES = 200_000

type Block = dict[str, Any]

_SURROGATE = re.compile("[\ud800-\udfff]")


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates with U+FFFD."""
    text = text.replace("\0", "\ufffd")
    if text.isascii():
        return text
    try:
        text.encode()  # Several times faster than a regex search.
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text


def clean_json(document: Any) -> Any:
    """Sanitize every string and key. Raises `ValueError` above `MAX_DEPTH` or `MAX_VALUES`."""
    return _clean_value(document, 0, count(1))


def _clean_value(value: Any, depth: int, value_counter: Iterator[int]) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    if next(value_counter) > MAX_VALUES:
        raise ValueError(f"it holds more than {MAX_VALUES:,} values")
    match value:
        case str():
            return clean_text(value)
        case dict():
            return {
                clean_text(str(key)): _clean_value(item, depth + 1, value_counter)
                for key, item in value.items()
            }
        case list():
            return [_clean_value(item, depth + 1, value_counter) for item in value]
        case float() if not math.isfinite(value):
            raise ValueError("it holds a number that is not finite")
    return value


def dumps(value: Any) -> str:
    """Serialize to compact JSON, preserving key order and integers of any size."""
    return to_json(value).decode()


def build_text_block(text: str) -> Block:
    return {"type": "text", "text": text}
