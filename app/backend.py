"""The datastore connections and clients that API and worker processes both use."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing, suppress
from functools import partial

from redis import RedisError

from app.core.background import run_in_background, run_periodically
from app.core.cipher import Cipher
from app.core.config_cache import ConfigCache
from app.core.db import Database
from app.core.ids import OPERATOR
from app.core.pubsub import PubSub
from app.core.redis_client import check_redis_writable, create_redis
from app.core.settings import Settings
from app.core.task_queue import TaskQueue
from app.outbound.address_policy import AddressPolicy
from app.outbound.client import OutboundClient
from app.telemetry.shared_counters import SharedCounters


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.db = Database(settings.database_url, settings.database_pool_size)
        self.redis = create_redis(settings.redis_url)
        self.pubsub = PubSub(self.redis)
        self.config_cache = ConfigCache(self.db, self.pubsub)
        self.queue = TaskQueue(settings.redis_url)
        self.cipher = Cipher.from_settings(settings)
        self.shared_counters = SharedCounters(self.redis)
        self.outbound = OutboundClient(AddressPolicy(settings.allowed_private_hosts))
        # A separate client, because an address is checked only when a connection is opened.
        self._operator_outbound = OutboundClient(
            AddressPolicy(settings.allowed_private_hosts, settings.operator_private_hosts)
        )

    def get_tool_outbound(self, agent_owner: str) -> OutboundClient:
        return self._operator_outbound if agent_owner == OPERATOR else self.outbound

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with (
            self.db,
            self.redis,
            aclosing(self.outbound),
            aclosing(self._operator_outbound),
            run_in_background(
                run_periodically(self.pubsub.listen, interval_seconds=0),
                run_periodically(self.pubsub.flush_when_notified, interval_seconds=0),
                run_periodically(self.pubsub.send_echo, interval_seconds=2),
                # A demoted primary still serves reads and pub/sub, so only a write detects it.
                run_periodically(partial(check_redis_writable, self.redis), interval_seconds=2),
                run_periodically(self.config_cache.check_revision, interval_seconds=1),
                run_periodically(self.shared_counters.flush_counters, interval_seconds=2),
            ),
        ):
            with closing(self.queue):
                yield
            with suppress(RedisError):
                await self.pubsub.flush()
                await self.shared_counters.flush_counters()
