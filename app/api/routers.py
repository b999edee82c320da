"""Routers whose routes authenticate, rate-limit and audit each request."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Depends, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from app.api.admission import AdmissionController
from app.api.audit import run_with_audit
from app.api.body import JsonRequest
from app.api.dependencies import require_operator
from app.api.errors import ErrorBody
from app.api.rate_limit import RequestRateLimiter
from app.auth import tokens
from app.auth.authentication import Authenticator
from app.auth.caller import Caller
from app.backend import Backend
from app.core import clock
from app.core.errors import Unauthorized, UnprocessableContent
from app.telemetry import logs


class _AuthenticatedRoute(APIRoute):
    """Authenticates before the body is read, which FastAPI's dependencies cannot do."""

    def is_audited(self, request: Request) -> bool:
        return False

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        route_handler = super().get_route_handler()
        fields = get_flat_params(self.dependant)
        known_params = {
            field.alias for field in fields if isinstance(field.field_info, params.Query)
        }

        async def handle_request(request: Request) -> Response:
            state = request.app.state
            backend: Backend = state.backend
            authenticator: Authenticator = state.authenticator
            rate_limiter: RequestRateLimiter = state.rate_limiter
            request.state.received_at = clock.now()
            try:
                caller = await authenticator.authenticate(get_credential(request))
            except Unauthorized:
                await rate_limiter.delay_failure()
                raise
            request.state.caller = caller
            logs.context_fields.set({"tenant_id": caller.owner})
            rate_limiter.admit(caller)
            if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
                raise UnprocessableContent(
                    "invalid_request", "The URL contains a NUL character. Remove it."
                )
            # Ignoring a misspelled filter would return a wrong report.
            if unknown_params := request.query_params.keys() - known_params:
                name = min(unknown_params)[:100]
                raise UnprocessableContent("invalid_request", f"There is no parameter {name!r}.")
            admission: AdmissionController = state.admission
            with admission.open_request(caller) as body_permit:
                request = JsonRequest(request, backend.settings, body_permit)
                if request.method != "GET":
                    await request.body()  # Read first, so that a slow upload holds no slot.
                if self.is_audited(request):
                    handler = run_with_audit(backend.db, caller, request, route_handler)
                else:
                    handler = route_handler(request)
                return await admission.run_in_slot(caller, handler)

        return handle_request


class _AuditedRoute(_AuthenticatedRoute):
    def is_audited(self, request: Request) -> bool:
        caller: Caller = request.state.caller
        is_write_or_export = request.method != "GET" or self.path.endswith("/export")
        return is_write_or_export and not caller.is_browser


def get_credential(request: Request) -> str:
    if request.scope["path"].endswith("/events") and (token := request.query_params.get("token")):
        if not token.startswith(tokens.PREFIX):  # URLs are logged, so keys are rejected.
            message = "Only a token from /v1/tokens or /v1/runs/{id}/token may be in a URL."
            raise Unauthorized("invalid_token", message)
        return token
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")


def create_router(prefix: str, tag: str, *, audited: bool = True, **options: Any) -> APIRouter:
    """Create an authenticated router. Pass `audited=False` for high-volume routes."""
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=_AuditedRoute if audited else _AuthenticatedRoute,
        responses={"4XX": {"model": ErrorBody, "description": "The request was rejected."}},
        **options,
    )


def create_admin_router(prefix: str, tag: str) -> APIRouter:
    return create_router(
        f"/v1/admin{prefix}", f"Admin: {tag}", dependencies=[Depends(require_operator)]
    )
