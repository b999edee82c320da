"""An in-process client of the public API, which authorizes each request by the user's key."""

from dataclasses import dataclass, replace
from typing import Any

import httpx2
from fastapi import Response
from starlette.types import ASGIApp, Receive, Scope, Send

type Json = dict[str, Any]

PAGE_SIZE = 50


class ApiResponseError(Exception):
    """A failed request, with a `message` to show to the console user."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


@dataclass(frozen=True, repr=False)
class InProcessApiClient:
    """Its methods omit the parameters in `query` whose value is empty."""

    _app: ASGIApp
    _http: httpx2.AsyncClient
    _key: str = ""

    @staticmethod
    def from_app(app: ASGIApp) -> InProcessApiClient:
        return InProcessApiClient(
            app, httpx2.AsyncClient(transport=httpx2.ASGITransport(app), trust_env=False)
        )

    def with_key(self, key: str) -> InProcessApiClient:
        return replace(self, _key=key)

    async def get(self, path: str, /, **query: Any) -> Any:
        return await self.send("GET", path, **query)

    async def get_or_none(self, path: str, /) -> Any:
        """Like `get`, but return None on a 404 or 410."""
        try:
            return await self.get(path)
        except ApiResponseError as error:
            if error.status not in (404, 410):
                raise
            return None

    async def get_page(self, path: str, /, **query: Any) -> Any:
        return await self.get(path, limit=PAGE_SIZE, **query)

    async def send(
        self, method: str, path: str, body: Any = None, /, if_match: str = "", **query: Any
    ) -> Any:
        headers = {"If-Match": if_match} if if_match else {}
        response = await self._http.send(self._build_request(method, path, query, headers, body))
        if response.is_error:
            raise ApiResponseError(response.status_code, response.json()["error"]["message"])
        return response.json() if response.content else None

    def proxy_get(self, path: str, /, **query: Any) -> Response:
        """Stream the API's response unchanged. `get` would buffer it."""
        return _ProxyResponse(self._app, self._build_request("GET", path, query, {}))

    def _build_request(
        self, method: str, path: str, query: Json, headers: dict[str, str], body: Any = None
    ) -> httpx2.Request:
        return httpx2.Request(
            method,
            f"http://console{path}",
            params={name: value for name, value in query.items() if value},
            headers=httpx2.Headers(headers | {"X-API-Key": self._key}, encoding="utf-8"),
            json=body,
        )


class _ProxyResponse(Response):
    def __init__(self, app: ASGIApp, request: httpx2.Request) -> None:
        super().__init__()
        self._app = app
        self._request = request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        url = self._request.url
        connection_keys = ("type", "asgi", "http_version", "method", "scheme", "server", "client")
        api_scope = {name: scope[name] for name in connection_keys} | {
            "path": url.path,
            "query_string": url.query,
            "headers": [(name.lower(), value) for name, value in self._request.headers.raw],
        }
        await self._app(api_scope, receive, send)
