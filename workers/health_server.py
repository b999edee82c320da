"""A worker's optional HTTP server, for health probes and metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR

from app.core.errors import StartupError
from app.core.settings import Settings
from app.telemetry.exposition import build_gauge, is_metrics_credential, render_metrics
from app.telemetry.metrics import REGISTRY
from workers.consumer import Consumer
from workers.heartbeat import Heartbeat
from workers.slots import Slots


@asynccontextmanager
async def serve_health_endpoints(
    settings: Settings, consumer: Consumer, slots: Slots, heartbeat: Heartbeat
) -> AsyncIterator[None]:
    def get_status() -> str:
        if not heartbeat.is_healthy:
            return "heartbeat_failing"
        if not consumer.is_redis_writable:
            return "redis_unavailable"
        if not (consumer.is_consuming or slots.is_draining):
            return "not_consuming"
        return "ok"

    async def get_health(_: web.Request) -> web.Response:
        """Report a datastore outage as alive: a restart would only lose uncommitted replies."""
        status = get_status()
        is_alive = status != "not_consuming"
        return web.json_response({"status": status}, status=200 if is_alive else 503)

    async def get_readiness(_: web.Request) -> web.Response:
        status = get_status()
        return web.json_response({"status": status}, status=200 if status == "ok" else 503)

    async def get_metrics(request: web.Request) -> web.Response:
        credential = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not is_metrics_credential(credential, settings):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        families = [
            build_gauge("slots", "The maximum number of concurrent runs.", {(): slots.size}),
            build_gauge("slots_in_use", "Excludes runs waiting for quota.", {(): slots.in_use}),
            *REGISTRY.collect(),
            *PROCESS_COLLECTOR.collect(),
        ]
        body = render_metrics("warmloop_worker_", families)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    application = web.Application()
    application.router.add_get("/healthz", get_health)
    application.router.add_get("/readyz", get_readiness)
    application.router.add_get("/metrics", get_metrics)
    server = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await server.setup()
    try:
        if settings.worker_port:
            await _listen(server, settings.worker_host, settings.worker_port)
        yield
    finally:
        await server.cleanup()


async def _listen(server: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(server, host, port).start()
    except OSError as error:
        raise StartupError(f"WARMLOOP_WORKER_PORT: {error.strerror}") from None
