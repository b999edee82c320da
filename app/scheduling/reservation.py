"""The quota reserved for one call, and its reconciliation with the actual usage."""

import math
import time

from app.billing.tokens import TokenCounts
from app.providers.accounts.schemas import Limits
from app.providers.bucket_costs import QuotaUsage, create_zero_usage
from app.providers.errors import ProviderError
from app.providers.rate_limits import MAX_ROUNDING_ERROR, Bucket, RateLimitStatuses
from app.providers.route import Route
from app.scheduling.pool import Pool, QueueWaiter
from app.scheduling.pool_sync import RateLimitRejection, UsageReport
from app.scheduling.wait_estimates import WaitEstimate

_BUCKET_DESCRIPTIONS: dict[Bucket, str] = {
    "input_tokens": "uncached input tokens",
    "tokens": "tokens for its prompt and its `max_tokens`",
}


_MAX_SPURIOUS_WAIT_SECONDS = 5


def may_be_spurious(error: ProviderError, wait: WaitEstimate) -> bool:
    """Whether a 429 shows no evidence of a limit, so that the pool may not need to pause."""
    is_short = wait.seconds <= _MAX_SPURIOUS_WAIT_SECONDS
    return error.kind == "rate_limit" and not error.rate_limits and is_short


class Reservation:
    def __init__(self, route: Route, pool: Pool, waiter: QueueWaiter) -> None:
        entry = waiter.entry
        granted = waiter.claim_reservation()
        self.route = route
        self.pool = pool
        self.estimated_usage = granted["draw"]
        self.expected_read_tokens = round(granted["cached"])
        self.cold_reason = granted.get("coldness")
        self._entry = entry
        self._granted = granted
        self._reserved = granted["held"]
        self._reported_usage = create_zero_usage()
        """The usage that the provider has reported so far."""
        self._unreported_usage = dict(self.estimated_usage)
        for dimension, amount in self.estimated_usage.items():
            pool.unreported_usage[dimension] += amount

    def calibrate(self, prompt_tokens: int) -> None:
        self.pool.calibrate(self._entry["size"], prompt_tokens)

    def report_response(
        self, tokens: TokenCounts, statuses: RateLimitStatuses, sent_at: float
    ) -> None:
        """Report that the reply has started: its input is counted, and its cache writes are
        readable.
        """
        ceiling = tokens.prompt + self._entry["max_output"]
        report = self._build_report(
            {"requests": 1, "input_tokens": tokens.rate_limited_input}, statuses, ceiling
        )
        report.answered = True
        prefixes = self._entry["prefixes"]
        age_seconds = math.ceil(time.time() - sent_at)
        if tokens.cache_read or tokens.cache_write:
            report.warmed = {prefix["key"]: prefix["seconds"] - age_seconds for prefix in prefixes}
        else:  # The endpoint does not cache these prefixes, so no call should wait for them.
            report.uncached = [prefix["key"] for prefix in prefixes]
        self.pool.submit_report(report)

    def report_rejection(self, error: ProviderError, wait: WaitEstimate) -> None:
        """Pause the pool for all workers, unless `error` is an isolated overload or 429."""
        required_amount = self._reserved.get(wait.bucket or "input_tokens", 0)
        report = self._build_report(self._reported_usage, error.rate_limits)
        report.refusal = RateLimitRejection(
            reason=wait.reason,
            seconds=wait.seconds,
            is_exact=error.retry_after is not None,
            need=required_amount,
            may_be_stray=may_be_spurious(error, wait),
        )
        if wait.bucket:
            report.refusal["bucket"] = wait.bucket
        if error.kind == "ramp_limit" and error.ramp_step:
            report.refusal["step"] = error.ramp_step
        self.pool.submit_report(report)

    def describe_limit_excess(self, error: ProviderError) -> str | None:
        """Return a message if the rejected call exceeds a bucket's entire capacity, else None."""
        header_limits = {bucket: status.limit for bucket, status in error.rate_limits.items()}
        limits = header_limits or Limits(**self.route.pool_owner.limits).get_bucket_limits()
        for bucket, description in _BUCKET_DESCRIPTIONS.items():
            if (required_amount := self._granted["held"].get(bucket, 0)) > limits.get(
                bucket, math.inf
            ):
                allowed = f"the provider allows {limits[bucket]:,} a minute"
                return f"The call needs about {required_amount:,.0f} {description}, and {allowed}."
        return None

    def close(self, output_tokens: int, late_input_tokens: int | None = None) -> None:
        """Release the unused part of the reservation.

        `late_input_tokens` is for endpoints that report the input only at the end of a reply.
        """
        if late_input_tokens is not None:
            self._reported_usage["input_tokens"] = late_input_tokens
        if self._unreported_usage or output_tokens:
            self.pool.submit_report(
                self._build_report(self._reported_usage | {"output_tokens": output_tokens}, {})
            )

    def _build_report(
        self, actual_usage: QuotaUsage, statuses: RateLimitStatuses, ceiling: float = 0
    ) -> UsageReport:
        """Build the report that adjusts the reservation to `actual_usage`.

        `ceiling` is 0 once the call has ended.
        """
        report = UsageReport(self._granted)
        if "requests" in self._unreported_usage:
            report.unwritten = self._granted["writes"]
        for dimension in actual_usage:
            self.pool.unreported_usage[dimension] -= self._unreported_usage.pop(dimension, 0)
        self._reported_usage = self._reported_usage | actual_usage
        usage = self._reported_usage | self._unreported_usage
        reserved = {
            bucket_cost.bucket: bucket_cost.get_reserved_amount(usage, ceiling)
            for bucket_cost in self.pool.route.bucket_costs
        }
        report.corrections = {
            bucket: reserved[bucket] - self._reserved[bucket] for bucket in reserved
        }
        self._reserved = reserved
        for bucket, status in statuses.items():
            report.readings[bucket] = {**status._asdict(), "rounding": MAX_ROUNDING_ERROR[bucket]}
        return report
