"""Dispatches pub/sub messages to the event readers in this API process."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from app.auth.caller import Caller
from app.core.db import Database
from app.core.errors import Unauthorized
from app.core.pubsub import PubSub
from app.runs.events.messages import StoredEvent, TextChunk

_MAX_UNREAD = 256

_SELECT_LATEST_SEQS = """
SELECT id, coalesce(event_count, 2147483647) AS seq
FROM unnest(%(ids)b::text[], %(seen)b::int[]) AS watched(id, seen) LEFT JOIN runs USING (id)
WHERE event_count > seen OR event_count IS NULL
"""


class Subscription:
    __slots__ = ("_unread", "_wake_event", "caller", "is_closed", "seq")

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.is_closed = False
        self.seq = 0
        """The sequence number of the last durable event that the reader has received."""
        self._unread: list[StoredEvent | TextChunk] = []
        self._wake_event = asyncio.Event()

    def put(self, message: StoredEvent | TextChunk) -> None:
        if len(self._unread) >= _MAX_UNREAD:
            self._unread.clear()  # The reader detects the gap and reads from Postgres.
        self._unread.append(message)
        self._wake_event.set()

    def wake(self) -> None:
        self._wake_event.set()

    def close(self) -> None:
        self.is_closed = True
        self.wake()

    async def wait_for_messages(self) -> list[StoredEvent | TextChunk]:
        """Return the unread messages, waiting if needed. The list is empty after `wake` alone."""
        await self._wake_event.wait()
        self._wake_event.clear()
        unread, self._unread = self._unread, []
        return unread


class EventDispatcher:
    def __init__(
        self, db: Database, bus: PubSub, check_credential: Callable[[Caller], Awaitable[None]]
    ) -> None:
        self.check_credential = check_credential
        """Raises `Unauthorized` if a caller's credential has expired or been revoked."""
        self.db = db
        self.bus = bus
        self.is_closing = False
        self._subscriptions: dict[str, list[Subscription]] = {}
        bus.subscribe("events", self._dispatch)
        bus.subscribe("waiting", self._wake)

    @property
    def open_stream_count(self) -> int:
        return sum(map(len, self._subscriptions.values()))

    @contextmanager
    def subscribe(self, run_id: str, caller: Caller) -> Iterator[Subscription]:
        subscription = Subscription(caller)
        self._subscriptions.setdefault(run_id, []).append(subscription)
        try:
            yield subscription
        finally:
            self._subscriptions[run_id].remove(subscription)
            if not self._subscriptions[run_id]:
                del self._subscriptions[run_id]

    async def poll_missed_events(self) -> None:
        """Detect events that pub/sub dropped, and runs that were erased, in one query."""
        if self._subscriptions:
            seen = [
                min(subscription.seq for subscription in subscriptions)
                for subscriptions in self._subscriptions.values()
            ]
            for row in await self.db.fetch(
                _SELECT_LATEST_SEQS, {"ids": list(self._subscriptions), "seen": seen}
            ):
                self._dispatch([row["id"], row["seq"]])

    async def close_expired_streams(self) -> None:
        """Close the streams of callers whose credential has expired or been revoked."""
        by_caller = defaultdict(list)
        for subscriptions in self._subscriptions.values():
            for subscription in subscriptions:
                by_caller[subscription.caller].append(subscription)
        for caller, subscriptions in by_caller.items():
            try:
                await self.check_credential(caller)
            except Unauthorized:
                for subscription in subscriptions:
                    subscription.close()

    async def wake_all(self) -> None:
        for run_id in self._subscriptions:
            self._wake(run_id)

    async def close(self) -> None:
        """Close every stream, so that its client reconnects to another replica."""
        self.is_closing = True
        await self.wake_all()

    def _wake(self, run_id: str) -> None:
        for subscription in self._subscriptions.get(run_id, ()):
            subscription.wake()

    def _dispatch(self, fields: list[Any]) -> None:
        if subscriptions := self._subscriptions.get(fields[0]):
            message = (
                TextChunk(*fields)
                if len(fields) == len(TextChunk._fields)
                else StoredEvent(*fields)
            )
            for subscription in subscriptions:
                subscription.put(message)
