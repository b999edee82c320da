"""Inter-process messaging over Redis pub/sub.

Delivery is best effort: all durable state is also in Postgres, which every subscriber polls once a
second. A process has one subscription regardless of its number of runs. Items sent to a topic in
one event loop iteration are published as one message.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

import orjson
from redis import RedisError
from redis.asyncio import Redis

from app.core.background import WakeSignal
from app.core.ids import generate_id

_BATCH_DELAY_SECONDS = 0.02
"""How long an item sent with `can_wait` is delayed, to be batched with later items."""

_ECHO_TIMEOUT_SECONDS = 6

Topic = Literal["events", "waiting", "replay", "cancel", "catalog"]


class PubSub:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        # Channels ignore the database number, so the prefix includes it to isolate deployments.
        self._prefix = f"warmloop:{redis.connection_pool.connection_kwargs.get('db', 0)}:"
        self._echo_channel = f"{self._prefix}{generate_id('echo')}".encode()
        self._handlers: dict[bytes, Callable[[Any], object]] = {}
        self._outbox: defaultdict[Topic, list[object]] = defaultdict(list)
        self._flush_signal = WakeSignal()

    def subscribe(self, topic: Topic, handler: Callable[[Any], object]) -> None:
        """Call `handler` with each item of `topic`. Takes effect at the next `listen`."""
        self._handlers[f"{self._prefix}{topic}".encode()] = handler

    def publish(self, topic: Topic, item: object, *, allow_batching: bool = False) -> None:
        self._outbox[topic].append(item)
        self._flush_signal.notify(delay_seconds=_BATCH_DELAY_SECONDS if allow_batching else 0)

    async def flush_when_notified(self) -> None:
        """Wait until items are queued, and publish them."""
        await self._flush_signal.wait()
        await self.flush()

    async def flush(self) -> None:
        outbox, self._outbox = self._outbox, defaultdict(list)
        for topic, items in outbox.items():
            await self._redis.publish(self._prefix + topic, orjson.dumps(items))

    async def send_echo(self) -> None:
        """Let `listen` verify that it is subscribed on the server this process publishes to."""
        await self._redis.publish(self._echo_channel, b"")

    async def listen(self) -> None:
        """Dispatch messages to handlers until the connection fails or the echo times out."""
        try:
            async with (
                self._redis.pubsub(ignore_subscribe_messages=True) as subscription,
                asyncio.timeout(_ECHO_TIMEOUT_SECONDS) as timeout,
            ):
                await subscription.subscribe(self._echo_channel, *self._handlers)
                while True:
                    if message := await subscription.get_message(timeout=None):
                        self._dispatch_message(message, timeout)
        except TimeoutError:
            raise RedisError(f"no echo arrived in {_ECHO_TIMEOUT_SECONDS} s") from None

    def _dispatch_message(self, message: dict[str, bytes], timeout: asyncio.Timeout) -> None:
        if message["channel"] != self._echo_channel:
            handler = self._handlers[message["channel"]]
            for item in orjson.loads(message["data"]):
                handler(item)
        elif not timeout.expired():
            timeout.reschedule(asyncio.get_running_loop().time() + _ECHO_TIMEOUT_SECONDS)
