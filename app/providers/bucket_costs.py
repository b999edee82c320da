"""How much of each bucket a call consumes. Used by the scheduler and the planner."""

from dataclasses import dataclass
from functools import cache

from app.providers.rate_limits import USAGE_DIMENSIONS, Bucket, UsageDimension

type QuotaUsage = dict[UsageDimension, float]
"""The quota that one or more calls consume. `input_tokens` excludes cache reads."""


def create_zero_usage() -> QuotaUsage:
    return dict.fromkeys(USAGE_DIMENSIONS, 0)


@dataclass(frozen=True)
class BucketCost:
    """The amount that each request, input token and output token consumes from `bucket`."""

    bucket: Bucket
    requests: float = 0
    input_tokens: float = 0
    output_tokens: float = 0
    holds_ceiling: bool = False
    """If true, a call in flight reserves its ceiling: the full prompt, cached or not, plus
    `max_tokens`.
    """

    def get_consumption(self, usage: QuotaUsage) -> float:
        """Return the amount consumed from the bucket after the calls have ended."""
        return (
            self.requests * usage["requests"]
            + self.input_tokens * usage["input_tokens"]
            + self.output_tokens * usage["output_tokens"]
        )

    def get_reserved_amount(self, usage: QuotaUsage, ceiling: float) -> float:
        """Return the amount to reserve for a call: its consumption, or its ceiling if larger."""
        return max(self.get_consumption(usage), ceiling if self.holds_ceiling else 0)


@cache
def get_bucket_costs(buckets: tuple[Bucket, ...], burndown: float) -> tuple[BucketCost, ...]:
    bucket_costs = (
        BucketCost("requests", requests=1),
        BucketCost("input_tokens", input_tokens=1),
        BucketCost("output_tokens", output_tokens=1),
        BucketCost("tokens", input_tokens=1, output_tokens=burndown, holds_ceiling=True),
    )
    return tuple(bucket_cost for bucket_cost in bucket_costs if bucket_cost.bucket in buckets)
