"""A Postgres connection that closes itself when the server is unresponsive or read-only.

A fixed timeout cannot distinguish a lost connection from a long statement, and a proxy acknowledges
TCP keepalives even if its server is down. So when a response is late, a second connection checks
whether the server is executing the statement.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any, NoReturn

import psycopg
from psycopg.abc import PQGen
from psycopg.errors import IdleInTransactionSessionTimeout, ReadOnlySqlTransaction

CONNECTION_OPTIONS: dict[str, Any] = {
    "connect_timeout": 5,
    "client_encoding": "utf8",
    "target_session_attrs": "read-write",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}

_CHECK_INTERVAL_SECONDS = 2
_RESPONSE_TRANSIT_SECONDS = 1
_UNREACHABLE_TIMEOUT_SECONDS = 10
_STATEMENT_TIMEOUT_SECONDS = 3600

# A backend that waits for its client is not making progress.
_ACTIVE_STATEMENTS = """
SELECT pid, extract(epoch FROM now() - query_start)::float FROM pg_stat_activity
WHERE datname = current_database() AND usename = session_user AND pid <> pg_backend_pid()
  AND state IN ('active', 'disabled') AND wait_event_type IS DISTINCT FROM 'Client'
"""


class Disconnected(psycopg.OperationalError):
    """The session has ended, and any open transaction with it. Callers treat it as an outage."""


class MonitoredConnection[Row](psycopg.AsyncConnection[Row]):
    monitor: ActivityMonitor | None = None
    """If None, only `timeout_seconds` limits the wait for a response."""
    timeout_seconds: float = 5
    is_behind_pooler = False

    def attach_monitor(self, monitor: ActivityMonitor) -> None:
        self.monitor = monitor
        self.timeout_seconds = _STATEMENT_TIMEOUT_SECONDS

    async def wait[T](self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        try:
            return await super().wait(self._monitor_operation(gen), *args, **kwargs)
        except (ReadOnlySqlTransaction, IdleInTransactionSessionTimeout) as error:
            self._disconnect(str(error))

    def _monitor_operation[T](self, operation: PQGen[T]) -> PQGen[T]:
        """Wrap `operation`, which psycopg resumes every 0.1 s, with no event on an idle socket."""
        waiting_since = 0.0
        check_task: asyncio.Task[str] | None = None
        try:
            awaited_event = next(operation)
            while True:
                if event := (yield awaited_event):
                    waiting_since = 0
                    if check_task:
                        check_task.cancel()
                        check_task = None
                elif not waiting_since:
                    waiting_since = time.monotonic()
                    check_task = asyncio.create_task(self._wait_for_failure(waiting_since))
                elif check_task and check_task.done():
                    self._disconnect(check_task.result())
                awaited_event = operation.send(event)
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            if check_task:
                check_task.cancel()

    async def _wait_for_failure(self, waiting_since: float) -> str:
        """Wait until the pending statement is considered lost, and return the reason."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.timeout_seconds):
                if self.monitor is None:
                    await asyncio.Future()
                else:
                    pid = None if self.is_behind_pooler else self.info.backend_pid
                    return await self.monitor.wait_until_lost(pid, waiting_since)
        return f"Postgres sent no response in {self.timeout_seconds:g} s"

    def _disconnect(self, reason: str) -> NoReturn:
        self.pgconn.finish()  # Unlike `close`, this sets `broken`, on which both pools reconnect.
        raise Disconnected(reason)


class ActivityMonitor:
    """Reads `pg_stat_activity` for the unresponsive connections of one process."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._query: asyncio.Task[dict[int, float] | None] | None = None
        self._queried_at = 0.0

    async def wait_until_lost(self, pid: int | None, waiting_since: float) -> str:
        """Wait until backend `pid` is not executing its statement, and return the reason."""
        confirmed_at = waiting_since
        while True:
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
            start_times = await self._get_start_times()
            if start_times is None:
                if time.monotonic() - confirmed_at > _UNREACHABLE_TIMEOUT_SECONDS:
                    return "Postgres sent no response and accepts no new connection"
            elif _has_statement(start_times, pid, waiting_since):
                confirmed_at = time.monotonic()
            else:
                await asyncio.sleep(_RESPONSE_TRANSIT_SECONDS)
                return "Postgres sent no response and is not executing the statement"

    async def _get_start_times(self) -> dict[int, float] | None:
        """Concurrent callers share one query, so that a slow server gets few new connections."""
        is_stale = time.monotonic() - self._queried_at > _CHECK_INTERVAL_SECONDS / 2
        if self._query is None or (self._query.done() and is_stale):
            self._queried_at = time.monotonic()
            self._query = asyncio.create_task(self._query_start_times())
        return await asyncio.shield(self._query)

    async def _query_start_times(self) -> dict[int, float] | None:
        """Return each active statement's monotonic start time by pid. None if the query fails."""
        try:
            async with await connect_unpooled(self._url) as connection:
                rows = await (await connection.execute(_ACTIVE_STATEMENTS)).fetchall()
        except psycopg.Error:
            return None
        return {pid: time.monotonic() - (age_seconds or 0) for pid, age_seconds in rows}


def _has_statement(start_times: dict[int, float], pid: int | None, waiting_since: float) -> bool:
    if pid is not None:
        return pid in start_times
    # A pooler hides the pid, and may have queued the statement. So accept any statement that has
    # run for over 0.5 s and started at most two check intervals before `waiting_since`.
    earliest = waiting_since - 2 * _CHECK_INTERVAL_SECONDS
    latest = time.monotonic() - 0.5
    return any(earliest < started_at < latest for started_at in start_times.values())


async def connect_unpooled(url: str) -> MonitoredConnection[tuple[Any, ...]]:
    """Open a connection for short statements, with a fixed timeout."""
    return await MonitoredConnection.connect(
        url, autocommit=True, prepare_threshold=None, **CONNECTION_OPTIONS
    )
