"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.routing import APIRoute
from starlette.types import Scope

from app.api.admission import AdmissionController
from app.api.cors import TenantCorsMiddleware
from app.api.errors import add_exception_handlers
from app.api.openapi import extend_openapi
from app.api.rate_limit import RequestRateLimiter
from app.api.routes import (
    accounts,
    ag_ui,
    agents,
    approvals,
    audit_log,
    capacity,
    connections,
    end_users,
    erasure,
    files,
    health,
    keys,
    metrics,
    planning,
    prices,
    runs,
    secrets,
    sessions,
    tenants,
    usage,
    webhooks,
    workers,
)
from app.auth.authentication import Authenticator
from app.backend import Backend
from app.core.background import run_in_background, run_periodically
from app.core.settings import Settings
from app.providers.accounts.bootstrap import sync_default_account
from app.runs.events.dispatcher import EventDispatcher
from app.startup import tune_garbage_collector

_ROUTERS = (
    runs.router,
    ag_ui.router,
    sessions.router,
    approvals.router,
    files.router,
    erasure.router,
    end_users.token_router,
    end_users.router,
    connections.router,
    connections.browser_router,
    webhooks.router,
    keys.router,
    tenants.settings_router,
    secrets.router,
    audit_log.router,
    *agents.routers,
    end_users.admin_issuer_router,
    tenants.router,
    keys.admin_router,
    end_users.admin_router,
    erasure.admin_router,
    accounts.router,
    prices.router,
    capacity.router,
    planning.router,
    workers.router,
    audit_log.admin_router,
    metrics.router,
    health.router,
)


def create_app(settings: Settings) -> FastAPI:
    api = FastAPI(
        title="Warmloop",
        summary="Claude agents for many tenants, on one provider quota.",
        version=version("warmloop"),
        lifespan=_run_lifespan,
        redoc_url=None,
        telemetry={"metrics": False, "logs": False, "operation_spans": False, "exclude": _is_probe},
        generate_unique_id_function=_build_operation_id,
    )
    backend = Backend(settings)
    authenticator = Authenticator(backend)
    api.state.backend = backend
    api.state.authenticator = authenticator
    api.state.hub = EventDispatcher(backend.db, backend.pubsub, authenticator.validate_caller)
    api.state.rate_limiter = RequestRateLimiter(settings.requests_per_second)
    api.state.admission = AdmissionController(settings)

    for router in _ROUTERS:
        api.include_router(router)
    api.include_router(usage.router, prefix="/v1")
    api.include_router(usage.router, include_in_schema=False)  # Also without the prefix.
    api.add_middleware(TenantCorsMiddleware, catalog=backend.config_cache)
    add_exception_handlers(api)
    extend_openapi(api)
    return api


def _build_operation_id(route: APIRoute) -> str:
    return f"admin_{route.name}" if "/admin/" in route.path else route.name


def _is_probe(scope: Scope) -> bool:
    return scope["path"] in ("/healthz", "/readyz", "/metrics")


@asynccontextmanager
async def _run_lifespan(api: FastAPI) -> AsyncIterator[None]:
    backend: Backend = api.state.backend
    dispatcher: EventDispatcher = api.state.hub
    rate_limiter: RequestRateLimiter = api.state.rate_limiter
    async with (
        backend.connect(),
        run_in_background(
            run_periodically(dispatcher.poll_missed_events, interval_seconds=1),
            run_periodically(dispatcher.close_expired_streams, interval_seconds=1),
            run_periodically(rate_limiter.evict_idle_keys, interval_seconds=60),
            run_periodically(dispatcher.wake_all, interval_seconds=backend.settings.ping_seconds),
        ),
    ):
        await sync_default_account(backend)
        tune_garbage_collector()
        yield
