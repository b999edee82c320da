"""Background tasks and retry loops that tolerate an outage of Postgres or Redis."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, NoReturn

import psycopg
import redis
import sqlalchemy.exc

log = logging.getLogger(__name__)

DATASTORE_ERRORS = (
    psycopg.OperationalError,
    sqlalchemy.exc.OperationalError,
    sqlalchemy.exc.TimeoutError,
    redis.RedisError,
)


async def run_periodically(
    job: Callable[[], Awaitable[object]], *, interval_seconds: float
) -> NoReturn:
    """Run `job` indefinitely, `interval_seconds` apart. Failures are logged and do not stop it."""
    is_failing = False
    while True:
        try:
            await job()
            is_failing = False
        except DATASTORE_ERRORS as error:
            if not is_failing:
                log.warning("%s is waiting for Postgres or Redis: %s", _get_job_name(job), error)
            is_failing = True
        except Exception:
            log.exception("%s failed", _get_job_name(job))
            is_failing = True
        if is_failing or interval_seconds:
            await asyncio.sleep(interval_seconds or 0.25)


async def retry_during_outage[T](operation: Callable[[], Awaitable[T]]) -> T:
    """Retry `operation` until it raises no datastore error. The caller must set a timeout."""
    has_failed = False
    while True:
        try:
            return await operation()
        except DATASTORE_ERRORS as error:
            if not has_failed:
                log.warning(
                    "%s is waiting for Postgres or Redis: %s", _get_job_name(operation), error
                )
            has_failed = True
        await asyncio.sleep(0.5)


@asynccontextmanager
async def run_in_background(*jobs: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run `jobs` as tasks, and cancel them when the context exits."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def run_until(job: Coroutine[Any, Any, object], *, stop: Coroutine[Any, Any, object]) -> bool:
    """Run `job` and `stop` concurrently until one ends, and cancel the other.

    Return whether `job` ended first. An exception of the one that ended is propagated.
    """
    job_task, stop_task = asyncio.create_task(job), asyncio.create_task(stop)
    try:
        await asyncio.wait([job_task, stop_task], return_when=asyncio.FIRST_COMPLETED)
        is_job_done = job_task.done()
        await (job_task if is_job_done else stop_task)
        return is_job_done
    finally:
        job_task.cancel()
        stop_task.cancel()


class WakeSignal:
    """An auto-resetting event with an optional delay.

    Calls of `notify` made before `wait` returns are coalesced. The earliest deadline applies.
    """

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def notify(self, *, delay_seconds: float = 0) -> None:
        if not delay_seconds:
            self._event.set()
            return
        loop = asyncio.get_running_loop()
        if self._timer and self._timer.when() > loop.time() + delay_seconds:
            self._cancel_timer()
        if self._timer is None:
            self._timer = loop.call_later(delay_seconds, self._event.set)

    async def wait(self) -> None:
        await self._event.wait()
        self._event.clear()
        self._cancel_timer()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class BackgroundTaskSet:
    """Short fire-and-forget tasks. A task that raises a datastore error is logged and dropped."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, job: Coroutine[Any, Any, object]) -> None:
        task = asyncio.create_task(self._run_job(job))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def drain(self, timeout_seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_seconds)

    async def _run_job(self, job: Coroutine[Any, Any, object]) -> None:
        try:
            await job
        except DATASTORE_ERRORS as error:
            log.warning(
                "Dropped %s: Postgres or Redis is unavailable: %s", _get_job_name(job), error
            )


def _get_job_name(job: object) -> str:
    function = getattr(job, "func", job)  # Unwraps a `functools.partial`.
    return str(getattr(function, "__qualname__", function))
