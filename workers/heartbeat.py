"""Renews a worker's leases and reaps the runs of expired workers.

It has its own thread and connection, so that a busy event loop or a full pool cannot delay it.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from typing import Any

import psycopg
from psycopg import AsyncConnection

from app.core.db_connection import connect_unpooled
from app.core.settings import Settings
from app.runs.heartbeats import reap_runs, renew_leases
from workers.consumer import Consumer
from workers.slots import Slots

log = logging.getLogger(__name__)

_BLOCKED_LOOP_TIMEOUT_SECONDS = 10


class Heartbeat:
    def __init__(
        self, settings: Settings, worker_id: str, slots: Slots, consumer: Consumer
    ) -> None:
        self._database_url = settings.database_url
        self._lease_seconds = settings.lease_seconds
        self._worker_id = worker_id
        self._slots = slots
        self._consumer = consumer
        self._main_loop = asyncio.get_running_loop()
        self._main_loop_seen_at = time.monotonic()
        self._renewed_at = -math.inf
        self._is_stopping = False
        self._has_logged_failure = False
        self._idle_connection: AsyncConnection[Any] | None = None
        self._streak = HeartbeatStreak(settings.lease_seconds)

    @property
    def is_healthy(self) -> bool:
        """Whether the last successful heartbeat was within `lease_seconds`."""
        return time.monotonic() - self._renewed_at < self._lease_seconds

    @asynccontextmanager
    async def run_in_thread(self, on_reaped: Callable[[], None]) -> AsyncIterator[None]:
        """Send heartbeats. Call `on_reaped` on the caller's event loop after releasing runs."""
        async with await connect_unpooled(self._database_url) as connection:
            await self._renew(connection)  # The worker's row must exist before its first claim.
        heartbeats = self._send_heartbeats(on_reaped)
        threading.Thread(
            target=asyncio.run, args=[heartbeats], name="heartbeat", daemon=True
        ).start()
        try:
            yield
        finally:
            self._is_stopping = True

    async def _send_heartbeats(self, on_reaped: Callable[[], None]) -> None:
        """A slow attempt is not awaited: the next one uses a new connection, within the lease."""
        interval_seconds = min(self._lease_seconds / 8, 0.5)
        attempt_wait_seconds = max(2 * interval_seconds, 0.5)
        attempts: set[asyncio.Task[None]] = set()
        while not self._is_stopping:
            started_at = time.monotonic()
            self._main_loop.call_soon_threadsafe(self._record_main_loop_time)
            if started_at - self._main_loop_seen_at < _BLOCKED_LOOP_TIMEOUT_SECONDS:
                attempt = asyncio.create_task(self._attempt_heartbeat(on_reaped))
                attempts.add(attempt)
                attempt.add_done_callback(attempts.discard)
                await asyncio.wait([attempt], timeout=attempt_wait_seconds)
            await asyncio.sleep(started_at + interval_seconds - time.monotonic())
        if self._idle_connection:
            await self._idle_connection.close()

    def _record_main_loop_time(self) -> None:
        self._main_loop_seen_at = time.monotonic()

    async def _attempt_heartbeat(self, on_reaped: Callable[[], None]) -> None:
        connection, self._idle_connection = self._idle_connection, None
        try:
            if connection is None:
                connection = await connect_unpooled(self._database_url)
                self._streak.reset()  # A promoted standby may lack the latest heartbeats.
            seen_at = await self._renew(connection)
            self._streak.add_heartbeat(seen_at)
            if self._streak.covers_lease and await reap_runs(connection, as_of=seen_at):
                self._main_loop.call_soon_threadsafe(on_reaped)
            if self._idle_connection is None:
                self._idle_connection, connection = connection, None
        except psycopg.Error as error:
            if not self._has_logged_failure:
                log.warning("a heartbeat failed: %s", error)
            self._has_logged_failure = True
        finally:
            if connection:
                await connection.close()

    async def _renew(self, connection: AsyncConnection[Any]) -> datetime:
        seen_at = await renew_leases(
            connection,
            self._worker_id,
            self._lease_seconds,
            slots=self._slots.size,
            slots_in_use=self._slots.in_use,
            consuming=self._consumer.is_consuming,
        )
        self._renewed_at = time.monotonic()
        self._has_logged_failure = False
        return seen_at


class HeartbeatStreak:
    """Consecutive heartbeats, by the server's clock, at most half of `lease_seconds` apart.

    After an outage every worker has expired. Each gets `lease_seconds` to renew before its runs are
    reaped.
    """

    def __init__(self, lease_seconds: float) -> None:
        self._lease = timedelta(seconds=lease_seconds)
        self._duration = timedelta(0)
        self._last_seen_at: datetime | None = None

    @property
    def covers_lease(self) -> bool:
        return self._duration >= self._lease

    def add_heartbeat(self, seen_at: datetime) -> None:
        if self._last_seen_at and (gap := seen_at - self._last_seen_at) <= self._lease / 2:
            self._duration += gap
        else:
            self._duration = timedelta(0)
        self._last_seen_at = seen_at

    def reset(self) -> None:
        self._last_seen_at = None
