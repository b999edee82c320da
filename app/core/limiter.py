"""Weighted semaphores by key, and the slot that bounds a tenant's database-bound requests."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

type Limit = tuple[Hashable, int]
"""A semaphore's key and capacity."""


@dataclass(slots=True)
class _Semaphore:
    available: int
    reference_count: int = 0
    waiters: deque[tuple[int, asyncio.Future[None]]] = field(default_factory=deque)


class Limiter:
    """Each semaphore is FIFO, and exists only while it is held or awaited."""

    def __init__(self) -> None:
        self._semaphores: dict[Hashable, _Semaphore] = {}

    def count_waiters(self, key: Hashable) -> int:
        return len(self._semaphores[key].waiters) if key in self._semaphores else 0

    async def acquire(self, key: Hashable, capacity: int, amount: int) -> None:
        semaphore = self._semaphores.get(key) or _Semaphore(capacity)
        self._semaphores[key] = semaphore
        semaphore.reference_count += 1
        if not semaphore.waiters and amount <= semaphore.available:
            semaphore.available -= amount
            return
        granted = asyncio.get_running_loop().create_future()
        semaphore.waiters.append((amount, granted))
        try:
            await granted
        except asyncio.CancelledError:
            self.release(key, 0 if granted.cancelled() else amount)
            raise

    def release(self, key: Hashable, amount: int) -> None:
        self.release_part(key, amount)
        self._semaphores[key].reference_count -= 1
        if not self._semaphores[key].reference_count:
            del self._semaphores[key]

    def release_part(self, key: Hashable, amount: int) -> None:
        semaphore = self._semaphores[key]
        semaphore.available += amount
        while semaphore.waiters:
            requested, granted = semaphore.waiters[0]
            if not granted.cancelled():
                if requested > semaphore.available:
                    break
                semaphore.available -= requested
                granted.set_result(None)
            semaphore.waiters.popleft()


class Permit:
    """One request's permit for nested `limits`, which are ordered from narrowest to widest."""

    def __init__(self, limiter: Limiter, limits: Sequence[Limit]) -> None:
        self._limiter = limiter
        self._limits = limits
        self._held: list[tuple[Hashable, int]] = []

    @property
    def is_held(self) -> bool:
        return bool(self._held)

    def count_waiters(self) -> int:
        return max(self._limiter.count_waiters(key) for key, _ in self._limits)

    async def acquire(self, amount: int = 1) -> None:
        """The caller must call `release` afterwards, even if this call is cancelled."""
        for limit in self._limits:
            await self.extend(limit, amount)

    async def extend(self, limit: Limit, amount: int = 1) -> None:
        await self._limiter.acquire(*limit, amount)
        self._held.append((limit[0], amount))

    def shrink_to(self, amount: int) -> None:
        for key, held_amount in self._held:
            self._limiter.release_part(key, held_amount - amount)
        self._held = [(key, amount) for key, _ in self._held]

    def release(self) -> None:
        while self._held:
            self._limiter.release(*self._held.pop())


request_slot: ContextVar[Permit | None] = ContextVar("request_slot", default=None)
"""Held while a route function runs, but not while the response is sent."""


@asynccontextmanager
async def hold_request_slot() -> AsyncIterator[None]:
    """Hold the request's slot, for a query that may run while a response is streamed."""
    slot = request_slot.get()
    if slot is None or slot.is_held:
        yield
        return
    try:
        await slot.acquire()
        yield
    finally:
        slot.release()


@asynccontextmanager
async def release_request_slot() -> AsyncIterator[None]:
    """Release the request's slot during a slow non-database wait. No transaction may be open."""
    slot = request_slot.get()
    if slot is None or not slot.is_held:
        yield
        return
    slot.release()
    try:
        yield
    finally:
        await slot.acquire()
