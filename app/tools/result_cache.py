"""The Redis keys of cached tool results. They begin with the tenant and user, for erasure."""

import hashlib

from redis.asyncio import Redis

_SCAN_COUNT = 2000


def build_cache_key(tenant_id: str, user_id: str | None, request: bytes) -> str:
    return _build_prefix(tenant_id, user_id or "") + hashlib.sha256(request).hexdigest()


async def delete_cached_results(redis: Redis, tenant_id: str, user_id: str | None) -> None:
    """With `user_id` None, delete the whole tenant's results; with "", those without a user."""
    pattern = f"{_build_prefix(tenant_id, user_id)}*"
    cursor = 0
    while True:
        cursor, keys = await redis.scan(cursor, match=pattern, count=_SCAN_COUNT)
        if keys:
            await redis.unlink(*keys)
        if not cursor:
            return


def _build_prefix(tenant_id: str, user_id: str | None) -> str:
    if user_id is None:
        return f"warmloop:result:{tenant_id}:"
    return f"warmloop:result:{tenant_id}:{hashlib.sha256(user_id.encode()).hexdigest()[:32]}:"
