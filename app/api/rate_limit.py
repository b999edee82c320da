"""Rate limits on requests per tenant and per end user, and on failed authentications."""

import asyncio
import time

from app.auth.caller import Caller
from app.core.errors import TooManyRequests

_BURST_SECONDS = 10
_USER_RATE_FRACTION = 0.1
_FAILURES_PER_SECOND = 100
_MAX_FAILURE_DELAY_SECONDS = 5


class RequestRateLimiter:
    """A GCRA limiter. It stores the theoretical arrival time of each key's next request."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._arrival_times: dict[tuple[str, ...], float] = {}
        self._failure_arrival_time = 0.0

    def admit(self, caller: Caller) -> None:
        if caller.is_operator:
            return
        if browser_id := caller.user_id or caller.run_id:
            # One browser cannot exhaust the other browsers' limit, and all browsers together cannot
            # exhaust that of the tenant's keys.
            self._consume(
                (caller.tenant, "browser", browser_id), self._per_second * _USER_RATE_FRACTION
            )
            self._consume((caller.tenant, "browsers"), self._per_second)
        else:
            self._consume((caller.tenant, "keys"), self._per_second)

    async def delay_failure(self) -> None:
        """Throttle failed authentications by delaying their responses. Valid ones never wait."""
        now = time.monotonic()
        backlog = max(self._failure_arrival_time - now, 0) + 1 / _FAILURES_PER_SECOND
        backlog = min(backlog, _BURST_SECONDS + _MAX_FAILURE_DELAY_SECONDS)
        self._failure_arrival_time = now + backlog
        await asyncio.sleep(backlog - _BURST_SECONDS)

    def _consume(self, key: tuple[str, ...], per_second: float) -> None:
        now = time.monotonic()
        arrival_time = max(now, self._arrival_times.get(key, now))
        if arrival_time - now > _BURST_SECONDS:
            raise TooManyRequests(
                "too_many_requests",
                f"You exceeded the limit of {per_second:g} requests a second. "
                "Reduce the rate, and follow runs by their event streams instead of polling.",
            )
        self._arrival_times[key] = arrival_time + 1 / per_second

    async def evict_idle_keys(self) -> None:
        now = time.monotonic()
        self._arrival_times = {
            key: arrival_time
            for key, arrival_time in self._arrival_times.items()
            if arrival_time > now
        }
