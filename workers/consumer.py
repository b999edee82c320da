"""The worker's Celery consumer.

A task only schedules its handler on the event loop. So runs need no thread each, and nothing
depends on a message staying unacknowledged: leases in Postgres recover runs after a crash.
"""

import asyncio
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping

# Celery imports this lazily, and two threads that do so concurrently can deadlock.
import celery.events  # noqa: F401
from celery.worker import state
from redis import RedisError

from app.backend import Backend
from app.core.redis_client import check_redis_writable
from app.core.task_queue import RUN_QUEUE, Task, build_worker_queue, create_celery

log = logging.getLogger(__name__)

_MAX_MISSED_PROBES = 3


class Consumer:
    def __init__(self, backend: Backend, worker_id: str) -> None:
        self._backend = backend
        self._worker_id = worker_id
        self._celery = create_celery(backend.settings.redis_url)
        self._celery.conf.task_queues = [RUN_QUEUE, build_worker_queue(worker_id)]
        self.is_redis_writable = True
        self._stopping = threading.Event()
        self._missed_probe_count: int | None = None
        """Probes sent since the last one was received. None until the first is received."""

    @property
    def is_consuming(self) -> bool:
        """Whether probes arrive. A consumer can stay connected but stop receiving messages."""
        return (
            self._missed_probe_count is not None and self._missed_probe_count <= _MAX_MISSED_PROBES
        )

    def start(self, handlers: Mapping[Task, Callable[..., object]]) -> None:
        """Call each task's handler on this event loop, with the task's arguments."""
        for name, handler in {**handlers, "probe": self._on_probe}.items():
            self._register(name, handler)
        threading.Thread(target=self._consume, name="celery", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        state.should_stop = 0

    async def probe(self) -> None:
        try:
            await check_redis_writable(self._backend.redis)
        except RedisError:  # Not a missed probe: replacing the worker would not help.
            self.is_redis_writable = False
            raise
        self.is_redis_writable = True
        if self._missed_probe_count is not None:
            self._missed_probe_count += 1
        self._send_probe()

    def _send_probe(self) -> None:
        self._backend.queue.enqueue_task("probe", queue=build_worker_queue(self._worker_id))

    def _on_probe(self) -> None:
        if self._missed_probe_count is None:
            log.info("worker ready")
        self._missed_probe_count = 0

    def _register(self, name: str, handler: Callable[..., object]) -> None:
        loop = asyncio.get_running_loop()

        def dispatch_to_loop(*arguments: object) -> None:
            loop.call_soon_threadsafe(handler, *arguments)

        self._celery.task(dispatch_to_loop, name=f"warmloop.{name}")

    def _consume(self) -> None:
        try:
            while not self._stopping.is_set():
                self._celery.WorkController(
                    hostname=self._worker_id,
                    pool_cls="solo",
                    concurrency=1,
                    without_gossip=True,
                    without_mingle=True,
                    without_heartbeat=True,
                    ready_callback=lambda _: self._send_probe(),
                ).start()
                # Kombu exits on some connection errors. Until the restart, the sweep claims runs.
                time.sleep(1)
        except BaseException:  # Exit and be replaced, rather than rely on the sweep alone.
            os.kill(os.getpid(), signal.SIGTERM)
            raise
