"""Validates and merges the usage reports of one reply."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

_Count = Annotated[int | None, Field(ge=0, le=10**8)]

_CACHE_FIELDS = ("cache_read_input_tokens", "cache_creation_input_tokens")
_PROMPT_FIELDS = ("input_tokens", *_CACHE_FIELDS)


class _CacheCreation(BaseModel):
    ephemeral_5m_input_tokens: _Count = None
    ephemeral_1h_input_tokens: _Count = None


class _ServerToolUse(BaseModel):
    web_search_requests: _Count = None


class _Usage(BaseModel):
    """The parts of a usage report that set the price. Invalid counts must not reach the ledger."""

    input_tokens: _Count = None
    output_tokens: _Count = None
    cache_read_input_tokens: _Count = None
    cache_creation_input_tokens: _Count = None
    cache_creation: _CacheCreation | None = None
    server_tool_use: _ServerToolUse | None = None
    iterations: list[_Usage] | None = None
    model: str | None = None
    service_tier: str | None = None
    inference_geo: str | None = None
    speed: str | None = None


def merge_usage(earlier: dict[str, Any], report: object) -> dict[str, Any]:
    """Merge `report` into `earlier`. Counts are cumulative, so later values replace earlier ones.

    Some gateways send 0 for a count that they do not repeat, and report the cached part of the
    prompt only at the end.
    """
    later = _Usage.model_validate(report or {}).model_dump(exclude_none=True)
    # `message_start` reports 1 output token, which is only a placeholder.
    if not later.get("output_tokens") and earlier.get("output_tokens", 0) > 1:
        later["output_tokens"] = earlier["output_tokens"]
    if not any(later.get("cache_creation", {}).values()):
        later.pop("cache_creation", None)
    repeats_prompt = _sum_fields(later, _PROMPT_FIELDS) >= _sum_fields(earlier, _PROMPT_FIELDS)
    if repeats_prompt and ("input_tokens" in later or not earlier.get("input_tokens")):
        return earlier | later

    merged = earlier | {name: value for name, value in later.items() if value}
    moved_tokens = _sum_fields(merged, _CACHE_FIELDS) - _sum_fields(earlier, _CACHE_FIELDS)
    if not later.get("input_tokens") and 0 < moved_tokens <= earlier.get("input_tokens", 0):
        merged["input_tokens"] -= moved_tokens
    return merged


def _sum_fields(usage: dict[str, Any], names: tuple[str, ...]) -> int:
    return sum(usage.get(name, 0) for name in names)
