"""Capacity estimates for sessions that run back to back."""

from collections.abc import Mapping
from decimal import Decimal

from pydantic import Field

from app.billing.pricing import calculate_list_cost
from app.billing.schemas import Price
from app.billing.tokens import TokenCounts
from app.core.schemas import RequestModel, ResponseModel, Usd
from app.providers.bucket_costs import QuotaUsage, get_bucket_costs
from app.providers.rate_limits import Bucket


class Workload(RequestModel):
    """The traffic of one session."""

    prefix_tokens: int = Field(ge=0, le=10**7, examples=[12_000])
    """Tools and system prompt, which all sessions share."""
    opening_tokens: int = Field(0, ge=0, le=10**7)
    """The tokens that the first call adds to the prefix: the context and the input."""
    tokens_per_call: int = Field(ge=0, le=10**7, examples=[2500])
    """The tokens that each later call adds: the last reply and its tool results."""
    calls: int = Field(ge=1, le=10_000, examples=[40])
    output_tokens: int = Field(ge=0, le=10**6, examples=[700])
    seconds_per_call: float = Field(ge=0.001, le=10**6, examples=[6])
    """The interval between the starts of consecutive calls."""
    compact_at_tokens: int | None = Field(None, ge=1, le=10**9)
    """The context size that triggers compaction. The summary calls are not counted."""
    max_tokens: int | None = Field(None, ge=1, le=10**6)
    """The `max_tokens` of each call. Defaults to `output_tokens`. Only `burst` depends on it."""


class Fit(ResponseModel):
    sessions: int | None
    """The maximum number of concurrent sessions. Null if no limit is known."""
    binding: Bucket | None
    calls_per_minute: float | None
    burst: int | None
    """The number of average calls that can start simultaneously when the buckets are full."""
    usd_per_session: Usd


class Capacity(ResponseModel):
    uncached: Fit
    cached: Fit


def plan_capacity(workload: Workload, limits: Mapping[Bucket, float], price: Price) -> Capacity:
    first_prompt = workload.prefix_tokens + workload.opening_tokens
    # Each call reads the previous prompt from the cache. The first reads the shared prefix, which
    # other sessions keep warm.
    prompt_sizes = [first_prompt]
    readable_sizes = [workload.prefix_tokens]
    for _ in range(workload.calls - 1):
        next_prompt = prompt_sizes[-1] + workload.tokens_per_call
        is_compacted = next_prompt > (workload.compact_at_tokens or next_prompt)
        readable_sizes.append(workload.prefix_tokens if is_compacted else prompt_sizes[-1])
        prompt_sizes.append(
            first_prompt + workload.tokens_per_call if is_compacted else next_prompt
        )
    output = workload.output_tokens
    min_cached_tokens = price.min_cached_tokens

    def split_cached_tokens(prompt: int, readable: int) -> TokenCounts:
        if prompt < min_cached_tokens:
            return TokenCounts(input=prompt, output=output)
        read = readable if readable >= min_cached_tokens else 0
        return TokenCounts(cache_read=read, cache_write_5m=prompt - read, output=output)

    return Capacity(
        uncached=_estimate_capacity(
            [TokenCounts(input=size, output=output) for size in prompt_sizes],
            workload,
            limits,
            price,
        ),
        cached=_estimate_capacity(
            list(map(split_cached_tokens, prompt_sizes, readable_sizes, strict=False)),
            workload,
            limits,
            price,
        ),
    )


def _estimate_capacity(
    calls: list[TokenCounts], workload: Workload, limits: Mapping[Bucket, float], price: Price
) -> Fit:
    total = sum(calls, TokenCounts())
    usage: QuotaUsage = {
        "requests": 1,
        "input_tokens": total.rate_limited_input / len(calls),
        "output_tokens": total.output / len(calls),
    }
    ceiling = total.prompt / len(calls) + (workload.max_tokens or workload.output_tokens)
    bucket_costs = [
        bucket_cost
        for bucket_cost in get_bucket_costs(tuple(limits), price.burndown)
        if bucket_cost.get_consumption(usage)
    ]
    rates = {
        bucket_cost.bucket: limits[bucket_cost.bucket] / bucket_cost.get_consumption(usage)
        for bucket_cost in bucket_costs
    }
    bursts = [
        limits[bucket_cost.bucket] / bucket_cost.get_reserved_amount(usage, ceiling)
        for bucket_cost in bucket_costs
    ]
    binding = min(rates, key=rates.__getitem__, default=None)
    return Fit(
        sessions=int(rates[binding] * workload.seconds_per_call / 60) if binding else None,
        binding=binding,
        calls_per_minute=round(rates[binding], 1) if binding else None,
        burst=int(min(bursts)) if bursts else None,
        usd_per_session=sum((calculate_list_cost(call, price) for call in calls), Decimal(0)),
    )
