"""Rate limits: token buckets, the ramp limit, and the rate-limit response headers."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from app.simulator import limit_errors
from app.simulator.catalog import Model
from app.simulator.settings import BucketName, Limits, Ramp
from app.simulator.wire import ApiError

type Clock = Callable[[], float]
RAMP_WINDOW_MINUTES = 10
DAY_SECONDS = 86_400


class BucketStatus(NamedTuple):
    limit: int
    level: float
    seconds_to_full: float


class QuotaRequest(NamedTuple):
    """The token counts that a request needs from a quota."""

    uncached: int
    cached: int
    max_tokens: int


class Bucket:
    def __init__(self, limit: int, size: int, fill: float, start_time: float) -> None:
        self.limit = limit
        self.size = size
        self._refill_per_second = limit / 60
        self._level = size * fill
        self._since = start_time

    def get_level(self, now: float) -> float:
        """Return the level at `now`. It is negative after consuming more than was available."""
        return min(self.size, self._level + (now - self._since) * self._refill_per_second)

    def consume(self, amount: float, now: float) -> None:
        self._level = self.get_level(now) - amount
        self._since = now

    def get_wait_seconds(self, amount: float, now: float) -> float:
        """Return the seconds until `amount` is available.

        An `amount` over `size` needs a full bucket.
        """
        return max(0.0, (min(amount, self.size) - self.get_level(now)) / self._refill_per_second)


class DailyBucket(Bucket):
    """A bucket that resets every 24 hours from its creation, instead of refilling continuously."""

    def __init__(self, limit: int, start_time: float) -> None:
        super().__init__(limit, limit, 1, start_time)
        self._created_at = start_time

    def get_level(self, now: float) -> float:
        is_same_day = self._get_day_index(now) == self._get_day_index(self._since)
        return min(self.size, self._level) if is_same_day else self.size

    def get_wait_seconds(self, amount: float, now: float) -> float:
        if self.get_level(now) >= min(amount, self.size):
            return 0
        return DAY_SECONDS - (now - self._created_at) % DAY_SECONDS

    def _get_day_index(self, now: float) -> int:
        return int((now - self._created_at) // DAY_SECONDS)


class RampLimiter:
    def __init__(self, ramp: Ramp, start_time: float) -> None:
        self.step = ramp.step
        self._floor = ramp.floor
        self._since = start_time
        self._usage_by_minute: dict[int, float] = {}  # by minute

    def consume(self, amount: float, now: float) -> None:
        minute = int((now - self._since) // 60)
        if minute not in self._usage_by_minute:
            self._usage_by_minute = self._get_recent_usage(minute)
        self._usage_by_minute[minute] = self._usage_by_minute.get(minute, 0) + amount

    def get_wait_seconds(self, amount: float, now: float) -> float:
        minute, second = divmod(now - self._since, 60)
        recent = self._get_recent_usage(int(minute))
        used = recent.pop(int(minute), 0)
        allowed = max(self._floor, max(recent.values()) + self.step if recent else 0)
        return 60 - second if used and used + amount > allowed else 0

    def _get_recent_usage(self, minute: int) -> dict[int, float]:
        return {
            past_minute: used
            for past_minute, used in self._usage_by_minute.items()
            if minute - past_minute <= RAMP_WINDOW_MINUTES
        }


class Quota:
    """The rate limits of one organization for one model group."""

    def __init__(self, model: Model, limits: Limits, clock: Clock, start_time: float) -> None:
        request_limit, input_limit, output_limit = model.get_tier_limits(limits.tier)
        request_limit = limits.requests_per_minute or request_limit
        input_limit = limits.input_tokens_per_minute or input_limit
        output_limit = limits.output_tokens_per_minute or output_limit
        self._clock = clock
        self.buckets: dict[BucketName, Bucket] = {
            "requests": Bucket(
                request_limit, limits.request_burst or request_limit, limits.fill, start_time
            ),
            "input_tokens": Bucket(input_limit, input_limit, limits.fill, start_time),
            "output_tokens": Bucket(output_limit, output_limit, limits.fill, start_time),
        }
        self._ramps: dict[BucketName, RampLimiter] = {}
        if limits.input_ramp:
            self._ramps["input_tokens"] = RampLimiter(limits.input_ramp, start_time)
        if limits.output_ramp:
            self._ramps["output_tokens"] = RampLimiter(limits.output_ramp, start_time)

    def admit(self, quota_request: QuotaRequest) -> None:
        """Consume one request and its input tokens, or raise the 429 with the longest wait."""
        now = self._clock()
        # Output is consumed as it is generated, so admission needs only one output token.
        required_amounts: dict[BucketName, int] = {
            "requests": 1,
            "input_tokens": quota_request.uncached,
            "output_tokens": 1,
        }
        wait_seconds, name = max(
            (self.buckets[name].get_wait_seconds(amount, now), name)
            for name, amount in required_amounts.items()
        )
        if wait_seconds > 0:
            raise self.build_limit_error(name, wait_seconds)
        for name, ramp in self._ramps.items():
            if wait_seconds := ramp.get_wait_seconds(required_amounts[name], now):
                raise limit_errors.build_ramp_limit_error(name, ramp.step, wait_seconds)
        self.consume("requests", 1)
        self.consume("input_tokens", quota_request.uncached)

    def record_output(self, output_tokens: int) -> None:
        self.consume("output_tokens", output_tokens)

    def reconcile(self, quota_request: QuotaRequest, output_tokens: int) -> None:
        """Reconcile a finished call. A no-op here: its usage has already been consumed."""

    def build_limit_error(self, name: BucketName, wait_seconds: float | None) -> ApiError:
        return limit_errors.build_rate_limit_error(name, self.buckets[name].limit, wait_seconds)

    def consume(self, name: BucketName, amount: float) -> None:
        now = self._clock()
        self.buckets[name].consume(amount, now)
        if name in self._ramps:
            self._ramps[name].consume(amount, now)

    def get_levels(self) -> dict[BucketName, float]:
        now = self._clock()
        return {name: bucket.get_level(now) for name, bucket in self.buckets.items()}

    def build_headers(self, empty_bucket: BucketName | None = None) -> dict[str, str]:
        now = self._clock()
        statuses: dict[str, BucketStatus] = {}
        for name, bucket in self.buckets.items():
            if name == empty_bucket:
                statuses[name] = BucketStatus(bucket.limit, 0, 60 * bucket.size / bucket.limit)
            else:
                level = max(0.0, bucket.get_level(now))
                statuses[name] = BucketStatus(
                    bucket.limit, level, bucket.get_wait_seconds(bucket.size, now)
                )
        input_status, output_status = statuses["input_tokens"], statuses["output_tokens"]
        statuses["tokens"] = BucketStatus(
            input_status.limit + output_status.limit,
            input_status.level + output_status.level,
            max(input_status.seconds_to_full, output_status.seconds_to_full),
        )

        headers = {}
        for label, (limit, level, wait_seconds) in statuses.items():
            prefix = f"anthropic-ratelimit-{label.replace('_', '-')}"
            remaining = level if label == "requests" else round(level, -3)
            # Use the wall clock, which matches the client's even after `advance`.
            full_at = time.gmtime(math.ceil(time.time() + wait_seconds))
            headers[f"{prefix}-limit"] = str(limit)
            headers[f"{prefix}-remaining"] = str(int(remaining))
            headers[f"{prefix}-reset"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", full_at)
        return headers


class BedrockQuota(Quota):
    """One bucket for all tokens. A call reserves its prompt and `max_tokens` until it ends."""

    def __init__(self, model: Model, limits: Limits, clock: Clock, start_time: float) -> None:
        super().__init__(model, limits, clock, start_time)
        tokens = Bucket(limits.tokens_per_minute, limits.tokens_per_minute, limits.fill, start_time)
        self.buckets = {"requests": self.buckets["requests"], "tokens": tokens}
        self._token_buckets: list[BucketName] = ["tokens"]
        if limits.tokens_per_day:
            self.buckets["daily_tokens"] = DailyBucket(limits.tokens_per_day, start_time)
            self._token_buckets.insert(0, "daily_tokens")  # Its error takes precedence.
        self._burndown = model.burndown

    def admit(self, quota_request: QuotaRequest) -> None:
        required_amounts: dict[BucketName, int] = dict.fromkeys(
            self._token_buckets, sum(quota_request)
        )
        required_amounts["requests"] = 1
        for name, amount in required_amounts.items():
            if self.buckets[name].get_wait_seconds(amount, self._clock()) > 0:
                raise self.build_limit_error(name, None)
        for name, amount in required_amounts.items():
            self.consume(name, amount)

    def record_output(self, output_tokens: int) -> None:
        """A no-op: output is counted in `reconcile`."""

    def reconcile(self, quota_request: QuotaRequest, output_tokens: int) -> None:
        for name in self._token_buckets:
            self.consume(
                name, quota_request.uncached + output_tokens * self._burndown - sum(quota_request)
            )

    def build_limit_error(self, name: BucketName, wait_seconds: float | None) -> ApiError:
        noun = {"requests": "requests", "daily_tokens": "tokens per day"}.get(name, "tokens")
        return ApiError(429, f"Too many {noun}, please wait before trying again.")
