"""Rate-limit buckets, and the parsing of rate-limit response headers."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

UsageDimension = Literal["requests", "input_tokens", "output_tokens"]
"""The dimensions of a call's usage. The Claude API has a bucket for each."""
Bucket = Literal[UsageDimension, "tokens"]
"""Bedrock counts input and output in one bucket, `tokens`."""

USAGE_DIMENSIONS: tuple[UsageDimension, ...] = get_args(UsageDimension)
BUCKETS: tuple[Bucket, ...] = get_args(Bucket)

MAX_ROUNDING_ERROR: dict[Bucket, int] = {"requests": 0, "input_tokens": 500, "output_tokens": 500}
"""The maximum rounding error of a reported `remaining`."""


class RateLimitStatus(NamedTuple):
    limit: int
    remaining: int


type RateLimitStatuses = dict[Bucket, RateLimitStatus]


def parse_rate_limits(headers: Mapping[str, str]) -> RateLimitStatuses:
    statuses: RateLimitStatuses = {}
    for bucket in USAGE_DIMENSIONS:
        name = f"anthropic-ratelimit-{bucket.replace('_', '-')}"
        limit, remaining = headers.get(f"{name}-limit", ""), headers.get(f"{name}-remaining", "")
        if limit.isdecimal() and remaining.isdecimal() and int(limit) > 0:
            statuses[bucket] = RateLimitStatus(int(limit), int(remaining))
    return statuses
