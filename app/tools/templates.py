"""Expands placeholders in a tool's path, query and headers. A value cannot inject syntax."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from yarl import URL

from app.core.sanitize import dumps
from app.outbound.redirects import URL_SYNTAX

PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")
MAX_HEADER_BYTES = 8192
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


def split_origin(url: str) -> tuple[str, str]:
    """Split `url` into its origin and the remainder, which may contain placeholders."""
    scheme, slashes, after = url.partition("//")
    origin = scheme + slashes + re.split(r"[/?#]", after)[0]
    return origin, url.removeprefix(origin)


def expand_url(url: str, query: Mapping[str, str], values: Mapping[str, Any]) -> URL:
    """Omit a `query` parameter whose value is missing. Raise `ValueError` if one in `url` is."""

    def encode_placeholder(match: re.Match[str]) -> str:
        text = _format_value(values.get(match[1]))
        # Some servers decode a path before they resolve it.
        if not text or {".", ".."} & {*re.split(r"[/\\]", text)}:
            raise ValueError(f"{match[1]} cannot be empty, or have '.' or '..' as a part")
        return quote(text, safe="")

    origin, rest = split_origin(url)
    literals = PLACEHOLDER.split(rest)[::2]
    encoded_values = [encode_placeholder(match) for match in PLACEHOLDER.finditer(rest)]
    path = "".join(
        quote(literal, safe=URL_SYNTAX) + value
        for literal, value in zip(literals, [*encoded_values, ""], strict=True)
    )
    expanded = URL(f"{URL(origin)}{path}", encoded=True)
    pairs = []
    for name, template in query.items():
        full_match = PLACEHOLDER.fullmatch(template)
        if full_match and isinstance(items := values.get(full_match[1]), list):
            pairs += list_parameters(name, items)
        elif all(values.get(key) is not None for key in PLACEHOLDER.findall(template)):
            pairs.append(
                (name, PLACEHOLDER.sub(lambda match: _format_value(values[match[1]]), template))
            )
    return expanded.extend_query(pairs)


def list_parameters(name: str, value: Any) -> list[tuple[str, str]]:
    """Return the query parameters for `value`: one for each item if it is a list."""
    return [(name, _format_value(item)) for item in (value if isinstance(value, list) else [value])]


def expand_header(
    name: str, template: str, values: Mapping[str, Any], secrets: Mapping[str, str]
) -> str:
    """Replace all placeholders in one pass, so that a value cannot reference a secret.

    Raises `ValueError` for a value that is not valid in a header.
    """

    def fill_placeholder(match: re.Match[str]) -> str:
        key = match[1]
        if key in secrets or key not in values:
            return secrets.get(key, match[0])
        text = _format_value(values[key])
        if name.lower() == "cookie":  # An unescaped semicolon would start another cookie.
            text = quote(text, safe="=/+:@")
        if _CONTROL_CHARACTER.search(text):
            raise ValueError(f"{key} is sent in a header, so it cannot hold a control character")
        if len(text.encode()) > MAX_HEADER_BYTES:
            raise ValueError(
                f"{key} is sent in a header, so at most {MAX_HEADER_BYTES:,} bytes fit"
            )
        return text

    return PLACEHOLDER.sub(fill_placeholder, template)


def _format_value(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else dumps(value)
