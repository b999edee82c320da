"""Classifies provider errors by how they must be handled.

The body takes precedence over the status: a spend cap can be a 429 or a 400, and an overload a 200.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from app.core import clock
from app.core.sanitize import clean_text
from app.providers.rate_limits import (
    MAX_ROUNDING_ERROR,
    USAGE_DIMENSIONS,
    Bucket,
    RateLimitStatuses,
    parse_rate_limits,
)

ProviderErrorKind = Literal[
    "rate_limit",  # Wait for the bucket.
    "ramp_limit",  # Wait, then increase usage in steps.
    "overloaded",  # All calls back off.
    "unavailable",  # This call backs off.
    "spend_limit",  # Suspend the account.
    "unauthorized",  # Suspend the account.
    "account_error",  # Suspend the account.
    "not_served",  # This route cannot serve this call: fail over.
    "too_long",  # Shorten the context.
    "invalid",  # The turn or the history is invalid: repair it.
]

SUSPENDS_ACCOUNT: tuple[ProviderErrorKind, ...] = ("spend_limit", "unauthorized", "account_error")
URL_SOURCE_CODES = ("organization_url_fetch_disabled", "organization_media_urls_disabled")

_SPEND_CAP_CODES = ("enforced_spend_limit_reached", "contract_spend_limit_reached")
_CUSTOM_SPEND_CAP_PREFIX = "You have reached your specified"
_SCHEMA_COMPILATION_LIMIT = "schema_compilation_rate_limit_exceeded"
_KIND_BY_CODE: dict[str, ProviderErrorKind] = {
    **dict.fromkeys(_SPEND_CAP_CODES, "spend_limit"),
    **dict.fromkeys(URL_SOURCE_CODES, "not_served"),
    _SCHEMA_COMPILATION_LIMIT: "rate_limit",
    "ramp_limit_exceeded": "ramp_limit",
    "organization_on_hold": "account_error",
    "inference_geo_required": "account_error",
    "linked_billing_required": "account_error",
    "storage_not_ready": "account_error",
    "claude_code_key_creator_not_member": "account_error",
    "workspace_policy_violation": "not_served",
    "context_length_exceeded": "too_long",
    "document_text_limit_exceeded": "too_long",
    "request_json_values_limit_exceeded": "too_long",
    "request_body_too_large_after_decoding": "too_long",
}
# A message may quote a tenant's request, so only its start can suspend an account.
_KIND_BY_MESSAGE_PREFIX: dict[str, ProviderErrorKind] = {
    _CUSTOM_SPEND_CAP_PREFIX: "spend_limit",
    "Your credit balance is too low": "spend_limit",
    "This organization has been disabled": "account_error",
}
_TOO_LONG = re.compile(
    r"(prompt|input|request|conversation) (is |was )?too (long|large)|too many (input )?tokens"
    r"|(maximum|available) context (length|size)|context.?(length|window).?exceeded"
    r"|exceeds? (the )?(model's )?(maximum )?(context|token limit|number of tokens)"
    r"|longer than the (maximum )?model|reduce the length of",
    re.IGNORECASE,
)
_NOT_SERVED = re.compile(
    r"data.retention|web.(search|fetch).{0,60}(not enabled|disabled|turned off|not available)"
    r"|invalid model name|not a valid model|model.{0,80}(not found|does not exist)",
    re.IGNORECASE,
)
_URL = re.compile(r"https?://\S+")
_BLOCK_PATH = re.compile(r"\bmessages\.(\d{1,6})(?:\.content\.(\d{1,6}))?")
_NESTED_INDEX = re.compile(r"\.content\.\d+\.(?:tool_result\.)?content\.(\d{1,6})")
_KIND_BY_TYPE: dict[str, ProviderErrorKind] = {
    "rate_limit_error": "rate_limit",
    "overloaded_error": "overloaded",
    "billing_error": "spend_limit",
    "authentication_error": "unauthorized",
    "permission_error": "not_served",
    "not_found_error": "not_served",
    "request_too_large": "too_long",
    "exceed_context_size_error": "too_long",  # llama.cpp's
    "invalid_request_error": "invalid",
}
_KIND_BY_STATUS: dict[int, ProviderErrorKind] = {
    400: "invalid",
    401: "unauthorized",
    402: "spend_limit",
    403: "not_served",
    404: "not_served",
    413: "too_long",
    422: "invalid",
    429: "rate_limit",
    529: "overloaded",
}
_MAX_RETRY_AFTER_SECONDS = 24 * 3600
_MAX_MESSAGE_CHARACTERS = 20_000


class BlockPath(NamedTuple):
    """A position in a request's `messages`. `nested` is an index in a tool result's content."""

    turn: int
    block: int | None
    nested: int | None


@dataclass(eq=False)
class ProviderError(Exception):
    kind: ProviderErrorKind
    message: str
    retry_after: float | None = None
    rate_limits: RateLimitStatuses = field(default_factory=dict)
    retryable: bool = True
    may_be_billed: bool = False
    """Whether the provider may have processed the request although no usage was received."""
    bucket: Bucket | None = None
    """The bucket that rejected the call, if the provider identifies it."""
    code: str | None = None
    paths: list[BlockPath] = field(default_factory=list)
    """The parts of the request that the provider named."""

    @property
    def affects_only_this_call(self) -> bool:
        return self.code == _SCHEMA_COMPILATION_LIMIT

    def infer_limiting_bucket(self, input_tokens: float) -> Bucket | None:
        """Infer which bucket rejected a call of `input_tokens`, from the headers or the message."""
        required_amounts = {"requests": 1, "input_tokens": input_tokens, "output_tokens": 1}
        waits = {
            bucket: (required_amounts[bucket] - reading.remaining) / reading.limit
            for bucket, reading in self.rate_limits.items()
            if reading.remaining - MAX_ROUNDING_ERROR[bucket] < required_amounts[bucket]
        }
        normalized_message = self.message.lower().replace("-", " ")
        named_buckets = [
            bucket
            for bucket in USAGE_DIMENSIONS
            if f"{bucket.replace('_', ' ')} per " in normalized_message
        ]
        if not waits or self.kind == "ramp_limit":
            return named_buckets[0] if named_buckets else self.bucket
        return max(waits, key=lambda bucket: (bucket in named_buckets, waits[bucket]))

    @property
    def ramp_step(self) -> int | None:
        """The allowed growth per minute, if the message of a ramp limit error states it."""
        match = re.search(r"(?:step|by|increase|grow)\D{0,30}(\d[\d,]{3,14})", self.message)
        return int(match[1].replace(",", "")) if match else None

    @property
    def resets_at(self) -> datetime | None:
        """The end of a spend cap: the date in the message, or else the start of next month.

        None for any other account error, which can end at any time.
        """
        if self.code not in _SPEND_CAP_CODES and not self.message.startswith(
            _CUSTOM_SPEND_CAP_PREFIX
        ):
            return None
        if match := re.search(r"20\d\d-\d\d-\d\d", self.message):
            with suppress(ValueError):
                reset_time = datetime.fromisoformat(match[0]).replace(tzinfo=UTC)
                if reset_time > clock.now():
                    return reset_time
        return clock.get_next_month_start()


def classify_error(status: int, body: Any, headers: Mapping[str, str]) -> ProviderError:
    # Gateways also send `{"error": "text"}`, `{"message": …}`, `{"detail": …}` and plain text.
    error = _get_field(body, "error") or body
    details = _get_field(error, "details")
    code = str(_get_field(details, "error_code") or _get_field(error, "code") or "")
    text = _get_field(error, "message") or _get_field(error, "detail")
    if isinstance(error, str) and not error.lstrip().startswith("<"):
        text = error
    message = clean_text(str(text or f"HTTP {status}")[:_MAX_MESSAGE_CHARACTERS])
    if status == 200 and code.isdecimal() and len(code) == 3:
        status = int(code)
    kind = _KIND_BY_TYPE.get(str(_get_field(error, "type"))) or _KIND_BY_STATUS.get(
        status, "unavailable"
    )
    kind = _refine_kind(kind, code, message)
    should_retry = headers.get("x-should-retry")
    if should_retry == "true" and kind in ("invalid", "not_served"):
        kind = "unavailable"
    reported_paths = _get_field(details, "paths")
    return ProviderError(
        kind,
        message,
        _parse_retry_after(headers),
        parse_rate_limits(headers),
        retryable=should_retry != "false",
        code=code or None,
        paths=_parse_paths(reported_paths if isinstance(reported_paths, list) else [message]),
    )


def _refine_kind(kind: ProviderErrorKind, code: str, message: str) -> ProviderErrorKind:
    if code in _KIND_BY_CODE:
        return _KIND_BY_CODE[code]
    if code.startswith("cmek_"):
        return "account_error"
    for prefix, prefix_kind in _KIND_BY_MESSAGE_PREFIX.items():
        if message.startswith(prefix):
            return prefix_kind
    message = _URL.sub("", message)  # A quoted URL can contain any of the words below.
    if kind == "invalid" and _TOO_LONG.search(message):
        return "too_long"
    if kind == "unavailable" and "context" in message.lower() and _TOO_LONG.search(message):
        return "too_long"  # A gateway may wrap its upstream's 400 in a 500.
    if kind == "invalid" and _NOT_SERVED.search(message) and not _BLOCK_PATH.search(message):
        return "not_served"
    return kind


def _parse_paths(texts: list[Any]) -> list[BlockPath]:
    paths = []
    for text in map(str, texts):
        if match := _BLOCK_PATH.search(text):
            nested = _NESTED_INDEX.match(text, match.end(1))
            block = int(match[2]) if match[2] else None
            paths.append(BlockPath(int(match[1]), block, int(nested[1]) if nested else None))
    return paths


def _get_field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return min(float(value) * unit, _MAX_RETRY_AFTER_SECONDS)
    return None
