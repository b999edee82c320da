"""A Redis client that replaces its connections when the server times out or has been demoted."""

from typing import Any

import redis
from redis.asyncio import BlockingConnectionPool, Redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import MasterDownError, ReadOnlyError
from redis.retry import Retry

from app.core.errors import StartupError

SOCKET_TIMEOUTS: dict[str, Any] = {"socket_connect_timeout": 2, "socket_timeout": 5}

_POOL_TIMEOUT_SECONDS = 10


class ReconnectingRedis(Redis):
    async def execute_command(self, *args: Any, **options: Any) -> Any:
        try:
            return await super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
        except redis.TimeoutError, ReadOnlyError, MasterDownError:
            # The other pooled connections use the same server, and would each fail once.
            pool = self.connection_pool
            await pool.update_active_connections_for_reconnect()  # type: ignore[no-untyped-call]
            await pool.disconnect(inuse_connections=False)
            raise


def create_redis(url: str) -> Redis:
    pool = BlockingConnectionPool.from_url(
        url, timeout=_POOL_TIMEOUT_SECONDS, socket_keepalive=True, **SOCKET_TIMEOUTS
    )
    return ReconnectingRedis.from_pool(pool)


async def check_redis_writable(client: Redis) -> None:
    """Raise `RedisError` unless the server accepts writes. PING also succeeds on a replica."""
    await client.delete("warmloop:write-check")


def reject_cluster_mode(url: str) -> None:
    """An unreachable server is accepted, because a process may start during a Redis outage."""
    options = SOCKET_TIMEOUTS | parse_url(url)  # type: ignore[no-untyped-call]
    options["db"] = 0  # A cluster has no other database.
    pool = redis.ConnectionPool(retry=Retry(NoBackoff(), 0), **options)
    try:
        with redis.Redis.from_pool(pool) as client:
            is_cluster = client.info("cluster").get("cluster_enabled")
    except redis.RedisError:
        return
    if is_cluster:
        raise StartupError(
            "Cannot use WARMLOOP_REDIS_URL: the server is in cluster mode, which is not supported. "
            "Use a single primary with cluster mode disabled."
        )
