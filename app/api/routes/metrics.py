from collections.abc import Iterator

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric

from app.api.dependencies import BackendDep, DispatcherDep
from app.api.routers import get_credential
from app.auth.authentication import Authenticator
from app.core.errors import Forbidden
from app.providers.accounts.service import load_accounts
from app.scheduling.capacity import PoolView, read_capacity
from app.telemetry.exposition import build_gauge, is_metrics_credential, render_metrics

router = APIRouter(tags=["Health"])

_UNFINISHED_STATUSES = ("queued", "running", "stalled", "waiting")
_COUNT_RUNS = "SELECT status, count(*) FROM runs WHERE finished_at IS NULL GROUP BY 1"
_SUM_WORKERS = """
SELECT count(*) AS workers, coalesce(sum(slots), 0) AS slots,
       coalesce(sum(slots_in_use), 0) AS slots_in_use
FROM workers WHERE expires_at > now()
"""
_WORKER_METRICS = {
    "workers": "Workers whose heartbeat is current.",
    "slots": "The maximum number of runs that the workers can execute concurrently.",
    "slots_in_use": "Occupied slots. Runs that wait for quota occupy none.",
}
_BUCKET_METRICS = {
    "level": "A bucket's remaining capacity.",
    "limit": "A bucket's refill rate per minute.",
}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_metrics(request: Request, backend: BackendDep, dispatcher: DispatcherDep) -> Response:
    """Get the deployment's Prometheus metrics. Requires the operator's key or the metrics key."""
    credential = get_credential(request)
    if not is_metrics_credential(credential, backend.settings):
        authenticator: Authenticator = request.app.state.authenticator
        await authenticator.authenticate(credential)
        raise Forbidden("operator_key_required", "This needs the operator's or the metrics key.")
    run_counts = {(status,): 0 for status in _UNFINISHED_STATUSES}
    run_counts |= {(row["status"],): row["count"] for row in await backend.db.fetch(_COUNT_RUNS)}
    (worker_totals,) = await backend.db.fetch(_SUM_WORKERS)
    accounts = await backend.config_cache.get(load_accounts)
    suspended = {(account.id, account.set_aside): 1 for account in accounts if account.set_aside}
    families = [
        *await backend.shared_counters.read(),
        *_build_pool_metrics(await read_capacity(backend)),
        *(
            build_gauge(name, description, {(): worker_totals[name]})
            for name, description in _WORKER_METRICS.items()
        ),
        build_gauge("runs", "Unfinished runs.", run_counts, "status"),
        build_gauge("account_set_aside", "Suspended accounts.", suspended, "account", "reason"),
        build_gauge(
            "open_streams",
            "Open event streams on this replica.",
            {(): dispatcher.open_stream_count},
        ),
    ]
    return Response(render_metrics("warmloop_", families), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _build_pool_metrics(pools: list[PoolView]) -> Iterator[Metric]:
    pools_by_name = {f"{pool.accounts[0]}/{pool.models[0]}": pool for pool in pools}
    for field, description in _BUCKET_METRICS.items():
        samples = {
            (name, bucket.bucket): value
            for name, pool in pools_by_name.items()
            for bucket in pool.buckets
            if (value := getattr(bucket, field)) is not None
        }
        yield build_gauge(f"bucket_{field}", description, samples, "pool", "bucket")
    queued = {(name,): pool.queued_calls for name, pool in pools_by_name.items()}
    yield build_gauge("queued_calls", "Calls that wait for their buckets.", queued, "pool")
