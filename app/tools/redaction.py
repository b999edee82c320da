"""Redacts secrets from the result of a tool that echoes its request."""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus

from app.tools.result import TRUNCATION_MARKER

_REPLACEMENT = "[secret]"
# The optional escapes that the JSON encoders of PHP, Go, Gson and .NET apply by default.
_OPTIONAL_ESCAPES = (
    {ord("/"): "\\/"},
    {ord(character): f"\\u{ord(character):04x}" for character in "<>&"},
    {ord(character): f"\\u{ord(character):04x}" for character in "<>&='"},
    {ord(character): f"\\u{ord(character):04X}" for character in "<>&+'`"},
)
_TOKEN_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4}))"
_TOKEN_END = r"(?![A-Za-z0-9])"
_AUTH_SCHEME = re.compile(r"(?:bearer|basic|token) +", re.IGNORECASE)


def redact_secrets(text: str, secrets: Iterable[str], headers: Mapping[str, str]) -> str:
    """Replace each secret, verbatim or escaped for JSON or a URL. `headers` are the request's.

    The more likely a value is to occur in ordinary data, the more context a match requires.
    """
    values = {form for secret in secrets for form in (secret, _AUTH_SCHEME.sub("", secret, 1))}
    for secret in sorted(filter(None, values), key=len, reverse=True):
        is_word_or_number = secret.isalpha() or secret.isdigit()
        min_token_length, min_substring_length = (6, 16) if is_word_or_number else (4, 6)
        if len(secret) < min_token_length:
            text = _redact_in_headers(text, secret, headers)
            continue
        for encoding in _list_encodings(secret):
            if len(secret) >= min_substring_length:
                text = text.replace(encoding, _REPLACEMENT)
            elif encoding in text:
                text = re.sub(_TOKEN_START + re.escape(encoding) + _TOKEN_END, _REPLACEMENT, text)
            text = _remove_truncated_prefix(text, encoding)
    return text


def _redact_in_headers(text: str, secret: str, headers: Mapping[str, str]) -> str:
    """Replace `secret` only after its header's name, or in a value such as `Bearer SECRET`."""
    for name, value in headers.items():
        if secret in value and secret in text:
            before, _, after = value.partition(secret)
            context = re.escape(before) or rf"(?i:{re.escape(name)})[\\\"']{{0,3}} ?[:=]\W{{0,4}}"
            pattern = rf"({context}){re.escape(secret)}(?={re.escape(after)}{_TOKEN_END})"
            text = re.sub(pattern, rf"\1{_REPLACEMENT}", text)
    return text


def _remove_truncated_prefix(text: str, encoding: str) -> str:
    kept, marker, note = text.rpartition(TRUNCATION_MARKER)
    if not marker:
        return text
    length = max(n for n in range(len(encoding)) if kept.endswith(encoding[:n]))
    return kept[: len(kept) - length] + marker + note


def _list_encodings(secret: str) -> list[str]:
    json_encoded = json.dumps(secret)[1:-1]
    url_encoded = {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    encodings = {
        secret,
        json_encoded,
        *(json_encoded.translate(escapes) for escapes in _OPTIONAL_ESCAPES),
        *url_encoded,
    }
    return sorted(encodings, key=len, reverse=True)
