"""One worker's client for a pool: its queued calls, and their synchronization with Redis."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import RedisError

from app.core.background import WakeSignal
from app.providers.bucket_costs import QuotaUsage, create_zero_usage
from app.providers.rate_limits import USAGE_DIMENSIONS
from app.providers.route import Route
from app.providers.token_estimates import ContentSize, TokenEstimator
from app.scheduling.pool_sync import (
    ConfiguredLimits,
    PoolSnapshot,
    PoolSyncScript,
    QueueEntry,
    ReservationData,
    SyncRequest,
    UsageReport,
)
from app.scheduling.wait_estimates import WaitEstimate, estimate_waits

_POLL_SECONDS = 0.05
_REPORT_DELAY_SECONDS = 0.05
"""How long a non-urgent report waits to be batched with another sync."""
_HEARTBEAT_SECONDS = 1
_FIRST_ESTIMATE_DELAY_SECONDS = 0.15
"""A shorter wait emits no stall event."""
_QUEUE_READ_SECONDS_PER_ENTRY = 0.0005


class QueueWaiter:
    """A queued call's handle, which receives wait estimates and finally the reservation."""

    def __init__(self, entry: QueueEntry) -> None:
        self.entry = entry
        self.granted: ReservationData | None = None
        self._wait: WaitEstimate | None = None
        self._changed = asyncio.Event()

    async def wait_for_update(self) -> ReservationData | WaitEstimate:
        """Return the reservation or, about once a second until it is granted, a wait estimate."""
        await self._changed.wait()
        self._changed.clear()
        update = self.granted or self._wait
        assert update is not None
        return update

    def claim_reservation(self) -> ReservationData:
        granted = self.granted
        self.granted = None
        assert granted is not None
        return granted

    def set_update(self, update: ReservationData | WaitEstimate) -> None:
        if isinstance(update, WaitEstimate):
            self._wait = update
        else:
            self.granted = update
        self._changed.set()


class Pool:
    def __init__(self, sync_script: PoolSyncScript, route: Route, worker_id: str) -> None:
        self.key = route.pool_key
        self.route = route
        """Any route of the pool. It supplies the latest configured limits."""
        self.snapshot = PoolSnapshot()
        self.token_estimator = TokenEstimator()
        self.unreported_usage = create_zero_usage()
        self.expected_usage = create_zero_usage()
        self.later_call_usage = create_zero_usage()
        """The average usage of a call other than a run's first."""
        self._sync_script = sync_script
        self._worker_id = worker_id
        self._next_request = self._create_request()
        self._waiters: dict[str, QueueWaiter] = {}
        self._sync_signal = WakeSignal()
        self._sync_finished = asyncio.Event()
        self._synced_at = self._queue_read_at = 0.0
        self._next_queue_read_at = float("inf")
        self._queue_length = 0

    @contextmanager
    def enqueue(self, entry: QueueEntry) -> Iterator[QueueWaiter]:
        """Queue `entry`. On exit, withdraw it, and release its reservation if unclaimed."""
        waiter = QueueWaiter(entry)
        self._waiters[entry["id"]] = waiter
        self._next_request.tickets.append(entry)
        self._schedule_queue_read(_FIRST_ESTIMATE_DELAY_SECONDS)
        self._sync_signal.notify()
        try:
            yield waiter
        finally:
            if waiter.granted:
                self._release_reservation(waiter.granted)
            if self._waiters.pop(entry["id"], None):
                self._next_request.withdrawn.append(entry["id"])
                self._sync_signal.notify()

    def submit_report(self, report: UsageReport) -> None:
        self._next_request.reports.append(report)
        is_urgent = report.refusal or report.grant["writes"]
        self._sync_signal.notify(delay_seconds=0 if is_urgent else _REPORT_DELAY_SECONDS)

    def _release_reservation(self, granted: ReservationData) -> None:
        refund = {bucket: -amount for bucket, amount in granted["held"].items()}
        self.submit_report(UsageReport(granted, corrections=refund, unwritten=granted["writes"]))

    def calibrate(self, size: ContentSize, actual_tokens: int) -> None:
        self.token_estimator = self._next_request.scale = self.token_estimator.calibrate(
            size, actual_tokens
        )

    def estimate_backlog(self, extra_usage: QuotaUsage) -> float | None:
        """Return the seconds needed to serve all expected usage plus `extra_usage`.

        Return None while the limits are unknown.
        """
        elsewhere = self.snapshot.expected_elsewhere
        total = {
            name: self.expected_usage[name] + elsewhere[name] + extra_usage[name]
            for name in USAGE_DIMENSIONS
        }
        backlogs = [
            state.get_seconds_until(state.meter.get_consumption(total))
            for state in self.snapshot.supplies
        ]
        return max(backlogs, default=None)

    async def refresh_snapshot(self) -> None:
        """Sync with Redis if `snapshot` is stale."""
        if time.monotonic() - self._synced_at > _HEARTBEAT_SECONDS:
            self._sync_signal.notify()
            await self._sync_finished.wait()

    async def sync_when_due(self) -> None:
        if delay_seconds := self._get_sync_delay():
            self._sync_signal.notify(delay_seconds=delay_seconds)
        await self._sync_signal.wait()
        request = self._next_request
        self._next_request = self._create_request()
        request.tickets = [entry for entry in request.tickets if entry["id"] in self._waiters]
        request.unseen = self.unreported_usage
        request.expected = self.expected_usage
        request.stated = ConfiguredLimits.from_route(self.route)
        request.survey = bool(self._waiters) and time.monotonic() >= self._next_queue_read_at
        try:
            self._apply_snapshot(await self._sync_script(self.key, request))
        except RedisError:
            # No call is sent while Redis is down. The next queue read detects lost entries.
            self._next_queue_read_at = 0
            for waiter in self._waiters.values():
                waiter.set_update(WaitEstimate("queued", _HEARTBEAT_SECONDS))
            raise
        finally:
            self._sync_finished.set()
            self._sync_finished.clear()

    def _create_request(self) -> SyncRequest:
        return SyncRequest(self._worker_id, ConfiguredLimits.from_route(self.route))

    def _get_sync_delay(self) -> float | None:
        if self._waiters:
            # Another worker's sync can grant this worker's entries at any time, unless the pool is
            # paused.
            max_delay = _FIRST_ESTIMATE_DELAY_SECONDS if self.snapshot.pause else _POLL_SECONDS
            return max(min(self.snapshot.next_grant_in or max_delay, max_delay), 0.005)
        is_busy = any(
            self.expected_usage[name] + self.unreported_usage[name] > 0.1
            for name in USAGE_DIMENSIONS
        )
        return _HEARTBEAT_SECONDS if is_busy else None

    def _apply_snapshot(self, snapshot: PoolSnapshot) -> None:
        self.snapshot = snapshot
        self._synced_at = time.monotonic()
        self.token_estimator = self._next_request.scale or snapshot.scale
        for granted in snapshot.grants:
            if waiter := self._waiters.pop(granted["id"], None):
                waiter.set_update(granted)
            else:
                self._release_reservation(granted)
        if snapshot.queue is not None:
            self._publish_wait_estimates(snapshot)
        if not self._waiters:
            self._next_queue_read_at = float("inf")

    def _publish_wait_estimates(self, snapshot: PoolSnapshot) -> None:
        queue = snapshot.queue or []
        waits = estimate_waits(
            queue,
            snapshot.supplies,
            snapshot.pause,
            snapshot.next_call_in,
            snapshot.gap,
            self.later_call_usage,
        )
        self._queue_read_at = time.monotonic()
        self._next_queue_read_at = float("inf")
        self._queue_length = len(queue)
        self._schedule_queue_read(_HEARTBEAT_SECONDS)
        unsent_ids = {entry["id"] for entry in self._next_request.tickets}
        for id, waiter in self._waiters.items():
            if id in waits:
                waiter.set_update(waits[id])
            elif id in unsent_ids:
                self._schedule_queue_read(_FIRST_ESTIMATE_DELAY_SECONDS)
            else:  # Redis was flushed, or it expired this worker.
                self._next_request.tickets.append(waiter.entry)
                self._sync_signal.notify()

    def _schedule_queue_read(self, delay_seconds: float) -> None:
        # A queue read scans every entry, so a longer queue is read less often.
        earliest = self._queue_read_at + self._queue_length * _QUEUE_READ_SECONDS_PER_ENTRY
        self._next_queue_read_at = min(
            self._next_queue_read_at, max(time.monotonic() + delay_seconds, earliest)
        )
