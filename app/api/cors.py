"""CORS middleware that allows the origins in tenants' `cors_origins`."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.auth.caller import Caller
from app.core.config_cache import ConfigCache
from app.tenants.service import get_tenants_by_origin

_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST, PUT, DELETE",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Idempotency-Key, Last-Event-ID",
    "Access-Control-Max-Age": "600",
}


class TenantCorsMiddleware:
    """Allows a request from its own tenant's origins.

    A preflight request has no credential, so it is allowed from any tenant's origin.
    """

    def __init__(self, app: ASGIApp, catalog: ConfigCache) -> None:
        self._app = app
        self._catalog = catalog

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        origin = Headers(scope=scope).get("origin") if scope["type"] == "http" else None
        tenant_ids = (
            (await self._catalog.get(get_tenants_by_origin)).get(origin) if origin else None
        )
        if not origin or not tenant_ids:
            return await self._app(scope, receive, send)

        async def send_with_cors_headers(message: Message) -> None:
            # Without a caller the response is a 401, which the page must be able to read.
            caller: Caller | None = scope["state"].get("caller")
            if message["type"] == "http.response.start" and (
                not caller or caller.tenant_id in tenant_ids
            ):
                headers = MutableHeaders(scope=message)
                headers["Access-Control-Allow-Origin"] = origin
                headers["Access-Control-Expose-Headers"] = "Location, Retry-After"
                headers.add_vary_header("Origin")
            await send(message)

        app = (
            Response(status_code=204, headers=_PREFLIGHT_HEADERS)
            if scope["method"] == "OPTIONS"
            else self._app
        )
        return await app(scope, receive, send_with_cors_headers)
