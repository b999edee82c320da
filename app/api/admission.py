"""Per-tenant limits in an API process: request body memory, database connections and CPU time."""

import asyncio
import time
import types
from collections import Counter
from collections.abc import Coroutine, Generator, Iterator
from contextlib import contextmanager
from typing import Any, cast

from app.auth.caller import Caller
from app.core.errors import TooManyRequests
from app.core.limiter import Limit, Limiter, Permit, request_slot
from app.core.settings import Settings

_MAX_OPEN_REQUESTS = 5000

_SLOW_STEP_SECONDS = 0.025
_PAUSE_FACTOR = 2
"""A tenant's slow steps get at most a third of the event loop."""
_MAX_PAUSE_SECONDS = 2
_MULTI_TENANT_WINDOW_SECONDS = 60


class AdmissionController:
    def __init__(self, settings: Settings) -> None:
        self._max_body_bytes = settings.max_body_bytes
        self._slot_count = max(settings.database_pool_size * 3 // 4, 1)
        self._limiter = Limiter()
        self._open_counts: Counter[tuple[object, ...]] = Counter()
        self._resume_at: dict[str, float] = {}
        self._latest_owner: str | None = None
        self._multi_tenant_until = 0.0

    @contextmanager
    def open_request(self, caller: Caller) -> Iterator[Permit]:
        """Count an open request of `caller`, and yield the permit for its body's bytes."""
        groups = _list_groups(caller)
        # One user gets a tenth of the limit, so that the tenant's other users are not rejected.
        for group, divisor in zip(reversed(groups), (1, 10), strict=False):
            if self._open_counts[group] >= (limit := _MAX_OPEN_REQUESTS // divisor):
                message = f"You have {limit:,} requests in progress. Send fewer concurrently."
                raise TooManyRequests("too_many_requests", message)
        # With both its keys and its browsers at their limits, a tenant still leaves capacity for
        # one body of `max_body_bytes`.
        max_bytes = self._max_body_bytes
        limits: list[Limit] = [(("bytes", *group), max_bytes) for group in groups[:-1]]
        limits += [(("bytes", *groups[-1]), max_bytes * 3 // 2), ("bytes", max_bytes * 4)]
        permit = Permit(self._limiter, limits)
        self._open_counts.update(groups)
        try:
            yield permit
        finally:
            permit.release()
            for group in groups:
                self._open_counts[group] -= 1
                if not self._open_counts[group]:
                    del self._open_counts[group]

    async def run_in_slot[T](self, caller: Caller, handler: Coroutine[Any, Any, T]) -> T:
        """Run `handler` once the tenant has a free slot and its pause for slow steps has ended."""
        if self._latest_owner not in (None, caller.owner):
            self._multi_tenant_until = time.monotonic() + _MULTI_TENANT_WINDOW_SECONDS
        self._latest_owner = caller.owner
        if caller.is_operator:
            return await handler
        slot = Permit(self._limiter, self._list_slot_limits(caller))
        request_slot.set(slot)
        try:
            await slot.acquire()
            if self._get_pause_seconds(caller.tenant):
                await slot.extend((("paused", caller.tenant), 1))
                await asyncio.sleep(self._get_pause_seconds(caller.tenant))
            return await self._measure_steps(caller.tenant, handler)
        finally:
            slot.release()
            handler.close()

    def _list_slot_limits(self, caller: Caller) -> list[Limit]:
        *user_groups, group = _list_groups(caller)
        limits: list[Limit] = [
            (user_group, max(self._slot_count // 2, 1)) for user_group in user_groups
        ]
        return [*limits, (group, self._slot_count), ((caller.tenant,), self._slot_count)]

    def _get_pause_seconds(self, tenant_id: str) -> float:
        """Return the tenant's remaining pause, or 0 while no other tenant uses this process."""
        now = time.monotonic()
        if now > self._multi_tenant_until:
            return 0
        return max(self._resume_at.get(tenant_id, 0) - now, 0)

    @types.coroutine
    def _measure_steps[T](
        self, tenant_id: str, handler: Coroutine[Any, Any, T]
    ) -> Generator[Any, Any, T]:
        """Await `handler`, and record the CPU time of each step between two suspensions."""
        error: BaseException | None = None
        while True:
            started_at = time.thread_time()
            try:
                awaited = handler.throw(error) if error else handler.send(None)
            except StopIteration as stop:
                return cast(T, stop.value)
            finally:
                error = None
                self._record_step(tenant_id, time.thread_time() - started_at)
            try:
                yield awaited
            except BaseException as thrown:  # noqa: BLE001 (it is thrown into `handler`)
                error = thrown

    def _record_step(self, tenant_id: str, cpu_seconds: float) -> None:
        if cpu_seconds > _SLOW_STEP_SECONDS:
            now = time.monotonic()
            resume_at = max(self._resume_at.get(tenant_id, 0), now) + cpu_seconds * _PAUSE_FACTOR
            self._resume_at[tenant_id] = min(resume_at, now + _MAX_PAUSE_SECONDS)


def _list_groups(caller: Caller) -> list[tuple[object, ...]]:
    """Return the limit groups of `caller`, narrowest first.

    Browsers are counted apart from keys, so that they cannot starve their tenant's backend.
    """
    if browser_id := caller.user_id or caller.run_id:
        return [(caller.owner, "browser", browser_id), (caller.owner, "browsers")]
    return [(caller.owner, "keys")]
