"""Estimates how long each queued call will wait, and why."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from app.providers.bucket_costs import BucketCost, QuotaUsage, create_zero_usage
from app.providers.rate_limits import USAGE_DIMENSIONS, Bucket

StallReason = Literal[
    "rate_limit",
    "ramp_limit",
    "overloaded",
    "provider_error",
    "provider_slow",
    "account_unavailable",
    "queued",
    "cache_warming",
    "budget_hold",
    "session_busy",
]

_ESTIMATED_WARMING_SECONDS = 1


@dataclass(frozen=True, slots=True)
class WaitEstimate:
    reason: StallReason
    seconds: float
    bucket: Bucket | None = None


@dataclass(frozen=True, slots=True)
class BucketState:
    """The state of a bucket, or of its ramp limit. `rate` is the refill per second."""

    reason: StallReason
    meter: BucketCost
    rate: float
    capacity: float
    level: float
    margin: float

    @property
    def bucket(self) -> Bucket:
        return self.meter.bucket

    def get_seconds_until(self, amount: float) -> float:
        """Return the seconds until `amount` is available. Negative if there is a surplus."""
        return (amount + self.margin - self.level) / self.rate


class QueuedCall(NamedTuple):
    id: str
    """`flow|0|…` for a run that has started, `flow|1|…` for one that has not."""
    weight: float
    input_tokens: float
    output_tokens: float
    calls_left: float
    """How many more calls its run is expected to make."""
    follows: bool
    """Whether it is waiting for another call to write its prefix."""
    ceiling: float = 0

    @property
    def usage(self) -> QuotaUsage:
        return {
            "requests": 1,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
        }


def estimate_waits(
    queue: list[QueuedCall],
    bucket_states: list[BucketState],
    pause: WaitEstimate | None,
    next_call_in: float,
    call_interval: float,
    later_call_usage: QuotaUsage,
) -> dict[str, WaitEstimate]:
    """Simulate the queue in fair-queueing order, and return the wait for each call id.

    A run that has not started also waits for the remaining calls of the runs ahead of it, each of
    which consumes `later_call_usage`.
    """
    waits = {}
    base_wait = pause or WaitEstimate("queued", next_call_in)
    usage_ahead = create_zero_usage()
    remaining_calls_ahead = 0.0
    for position, call in enumerate(_sort_in_fair_order(queue, bucket_states, later_call_usage)):
        usage = call.usage
        is_new_run = "|1|" in call.id  # See `QueuedCall.id`.
        later_call_count = remaining_calls_ahead if is_new_run else 0
        wait = WaitEstimate(
            base_wait.reason, base_wait.seconds + position * call_interval, base_wait.bucket
        )
        for state in bucket_states:
            bucket_cost = state.meter
            own_amount = min(
                bucket_cost.get_reserved_amount(usage, call.ceiling), state.capacity - state.margin
            )
            amount_ahead = bucket_cost.get_consumption(
                usage_ahead
            ) + later_call_count * bucket_cost.get_consumption(later_call_usage)
            if (wait_seconds := state.get_seconds_until(amount_ahead + own_amount)) > wait.seconds:
                cause = pause or state
                wait = WaitEstimate(cause.reason, wait_seconds, cause.bucket)
        if call.follows and wait.seconds < _ESTIMATED_WARMING_SECONDS * 2 and not pause:
            wait = WaitEstimate("cache_warming", max(wait.seconds, _ESTIMATED_WARMING_SECONDS))
        waits[call.id] = wait
        remaining_calls_ahead += call.calls_left
        for dimension in USAGE_DIMENSIONS:
            usage_ahead[dimension] += usage[dimension]
    return waits


def _sort_in_fair_order(
    queue: list[QueuedCall], bucket_states: list[BucketState], later_call_usage: QuotaUsage
) -> list[QueuedCall]:
    def get_cost_seconds(usage: QuotaUsage) -> float:
        return max(
            (state.meter.get_consumption(usage) / state.rate for state in bucket_states), default=1
        )

    later_cost = get_cost_seconds(later_call_usage)
    virtual_times: defaultdict[str, float] = defaultdict(float)
    start_times = []
    for call in sorted(queue):
        flow = call.id.partition("|")[0]
        start_times.append((virtual_times[flow], call))
        virtual_times[flow] += (
            get_cost_seconds(call.usage) + call.calls_left * later_cost
        ) / call.weight
    return [call for _, call in sorted(start_times)]
