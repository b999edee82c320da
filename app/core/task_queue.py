"""The Celery queue that notifies workers of runs to claim.

The run's row is the job, and a message carries only its id. A lost message delays the run by a
second, until a worker's sweep finds the row. A duplicate message finds the run already claimed.
"""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from celery import Celery
from kombu import Connection, Producer
from kombu.entity import Queue
from kombu.exceptions import OperationalError
from redis import RedisError
from redis.asyncio.connection import parse_url

from app.core.redis_client import SOCKET_TIMEOUTS

log = logging.getLogger(__name__)

Task = Literal["advance_run", "check_account", "probe"]

RUN_QUEUE = Queue("warmloop")

_MAX_SEND_DELAY_SECONDS = 10


def build_worker_queue(worker_id: str) -> Queue:
    return Queue(f"warmloop.{worker_id}", routing_key=worker_id, expires=60)


def create_celery(redis_url: str) -> Celery:
    celery = Celery("warmloop", set_as_current=False)
    celery.conf.update(
        _build_broker_options(redis_url),
        task_default_queue=RUN_QUEUE.name,
        task_ignore_result=True,
        task_publish_retry=False,
        # The consumer then restarts, which resets a backoff that would grow to 30 seconds.
        broker_connection_max_retries=2,
        broker_channel_error_retry=True,  # A demoted primary responds with READONLY.
        broker_connection_retry_on_startup=True,
        broker_transport_options={
            **SOCKET_TIMEOUTS,
            "max_retries": 0,
            "health_check_interval": 3,  # Kombu drops a connection whose BRPOP is this overdue.
            "ack_emulation": False,  # Leases replace it, and save two Redis calls per message.
            "priority_steps": [0],
        },
        # A larger prefetch count would let one worker receive an entire burst.
        worker_prefetch_multiplier=16,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    return celery


def _build_broker_options(redis_url: str) -> dict[str, Any]:
    """Parse `redis_url` with redis-py. Kombu parses options differently and skips TLS checks."""
    parts = parse_url(redis_url)
    ssl_options: dict[str, Any] | Literal[False] = False
    if redis_url.startswith("rediss:"):
        ssl_options = {"ssl_cert_reqs": "required"}
        ssl_options |= {name: value for name, value in parts.items() if name.startswith("ssl_")}
    return {
        "broker_transport": "redis",
        "broker_url": parts.get("host"),
        "broker_port": parts.get("port"),
        "broker_vhost": str(parts.get("db", 0)),
        "broker_user": parts.get("username"),
        "broker_password": parts.get("password"),
        "broker_use_ssl": ssl_options,
    }


class TaskQueue:
    def __init__(self, redis_url: str) -> None:
        self._celery = create_celery(redis_url)
        self._sender = ThreadPoolExecutor(1, "celery-send")  # Celery's client blocks.
        self._connection: Connection = self._celery.connection_for_write()

    def enqueue_run(self, run_id: str) -> None:
        self.enqueue_task("advance_run", run_id)

    def enqueue_task(self, task: Task, *arguments: str, **options: Any) -> None:
        deadline = time.monotonic() + _MAX_SEND_DELAY_SECONDS
        self._sender.submit(self._send, task, arguments, options, deadline)

    def close(self) -> None:
        self._sender.shutdown(wait=False, cancel_futures=True)

    def _send(
        self, task: Task, arguments: tuple[str, ...], options: dict[str, Any], deadline: float
    ) -> None:
        """Retry once on a new connection. `deadline` bounds the backlog during an outage."""
        reason = f"it was queued for over {_MAX_SEND_DELAY_SECONDS} s"
        for _ in range(2):
            if time.monotonic() > deadline:
                break
            try:
                self._celery.send_task(
                    f"warmloop.{task}",
                    arguments,
                    producer=Producer(self._connection, auto_declare=False),
                    ignore_result=True,
                    argsrepr="",
                    **options,
                )
                return
            except (OperationalError, RedisError) as error:
                reason = str(error)
                self._connection.release()
                self._connection = self._celery.connection_for_write()
        log.warning("%s%s was not sent: %s", task, arguments, reason)
