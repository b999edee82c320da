"""Reports the state of every pool to the operator."""

from collections import defaultdict

from app.backend import Backend
from app.billing.price_table import load_prices
from app.core import clock
from app.core.schemas import ResponseModel
from app.providers.accounts.service import load_accounts
from app.providers.rate_limits import Bucket
from app.providers.route import Route, build_routes
from app.scheduling.pool_sync import ConfiguredLimits, PoolSnapshot, PoolSyncScript, SyncRequest


class BucketView(ResponseModel):
    bucket: Bucket
    limit: int | None
    """The limit per minute. Null until a response header or the account's `limits` sets it."""
    level: int | None
    ramp_limit: int | None
    """The current limit per minute, while a ramp limit applies."""
    queued: int
    """The amount that the queued calls will consume."""


class PoolView(ResponseModel):
    """The buckets of one organization and model group."""

    accounts: list[str]
    models: list[str]
    buckets: list[BucketView]
    binding: Bucket | None
    """The bottleneck: the bucket with the least headroom in seconds of refill. Null if all are
    full.
    """
    queued_calls: int
    paused_for: str | None
    """The kind of provider error that paused the pool. Null if it is not paused."""
    paused_ms: int


async def read_capacity(backend: Backend) -> list[PoolView]:
    prices = await backend.config_cache.get(load_prices)
    accounts = await backend.config_cache.get(load_accounts)
    listed_models = {model for account in accounts for model in account.models or ()}
    models = sorted(listed_models | {price.model for price in prices.entries})
    pools: defaultdict[str, list[Route]] = defaultdict(list)
    for route in build_routes(models, accounts, prices, clock.now()):
        pools[route.pool_key].append(route)
    states = await backend.redis.mget(list(pools)) if pools else []
    sync_pool = PoolSyncScript(backend.redis)
    views = []
    for (key, routes), state in zip(pools.items(), states, strict=True):
        if state:
            configured_limits = ConfiguredLimits.from_route(routes[0])
            snapshot = await sync_pool(key, SyncRequest("", configured_limits, survey=True))
            views.append(_build_pool_view(routes, snapshot))
    return views


def _build_pool_view(routes: list[Route], snapshot: PoolSnapshot) -> PoolView:
    queue = snapshot.queue or []
    pause = snapshot.pause
    queued = {
        bucket_cost.bucket: sum(bucket_cost.get_consumption(call.usage) for call in queue)
        for bucket_cost in routes[0].bucket_costs
    }
    limits = {state.bucket: state for state in snapshot.supplies if state.reason != "ramp_limit"}
    ramps = {state.bucket: state for state in snapshot.supplies if state.reason == "ramp_limit"}
    in_use = [
        state for state in snapshot.supplies if state.level < state.capacity or queued[state.bucket]
    ]
    bottleneck = max(
        in_use, key=lambda state: state.get_seconds_until(queued[state.bucket]), default=None
    )
    binding = bottleneck.bucket if bottleneck else None
    if pause and pause.bucket:
        binding = pause.bucket
    return PoolView(
        accounts=sorted({route.account.id for route in routes}),
        models=sorted({route.model for route in routes}),
        buckets=[
            BucketView(
                bucket=bucket,
                limit=round(limits[bucket].capacity) if bucket in limits else None,
                level=round(limits[bucket].level) if bucket in limits else None,
                ramp_limit=round(ramps[bucket].rate * 60) if bucket in ramps else None,
                queued=round(queued[bucket]),
            )
            for bucket in queued
        ],
        binding=binding,
        queued_calls=len(queue),
        paused_for=pause.reason if pause else None,
        paused_ms=round(pause.seconds * 1000) if pause else 0,
    )
