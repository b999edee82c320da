"""The HTTP client that commands use to call a running service."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any

import click
import httpx2

from app.cli.errors import ApiResponseError, AuthError, ServiceUnreachableError

type Json = dict[str, Any]

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_TIMEOUT = httpx2.Timeout(60, connect=10)


@dataclass(frozen=True, repr=False)
class ApiClient:
    url: str
    _key: str
    _http: httpx2.Client

    @classmethod
    @contextmanager
    def connect(cls, url: str, key: str) -> Iterator[ApiClient]:
        try:
            parsed_url = httpx2.URL(url)
        except httpx2.InvalidURL:
            parsed_url = httpx2.URL()
        # A path cannot be appended to a URL that has these components.
        has_extra_components = parsed_url.userinfo or "?" in url or "#" in url
        if (
            parsed_url.scheme not in ("http", "https")
            or not parsed_url.host
            or has_extra_components
        ):
            raise click.UsageError("The URL must look like http://HOST:PORT or https://HOST.")
        # Ignore proxy variables for loopback hosts, which a proxy cannot reach.
        with httpx2.Client(
            timeout=_TIMEOUT, trust_env=parsed_url.host not in _LOOPBACK_HOSTS
        ) as http:
            yield cls(url, key, http)

    @property
    def is_local(self) -> bool:
        return httpx2.URL(self.url).host in _LOOPBACK_HOSTS

    def with_key(self, key: str) -> ApiClient:
        return replace(self, _key=key)

    def impersonate(self, tenant: str, ttl_seconds: int = 300) -> ApiClient:
        """Return a client that impersonates `tenant` for `ttl_seconds`.

        Needs the operator's key.
        """
        path, body = f"/v1/admin/tenants/{tenant}/tokens", {"ttl_seconds": ttl_seconds}
        return self.with_key(self.send("POST", path, body)["token"])

    def get(self, path: str, **params: Any) -> Any:
        return self.send("GET", path, params=params)

    def get_or_none(self, path: str) -> Any:
        """GET `path`, and return None if the error code ends in `_not_found`."""
        try:
            return self.get(path)
        except ApiResponseError as error:
            if error.code.endswith("_not_found"):
                return None
            raise

    def paginate(self, path: str, **params: Any) -> Iterator[Json]:
        """Yield the items of every page of the list at `path`."""
        while True:
            page = self.get(path, limit=1000, **params)
            yield from page["data"]
            if page["next_page"] is None:
                return
            params["page"] = page["next_page"]

    def send(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        with self.open(method, path, body, **options) as response:
            return response.json() if response.read() else None

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        headers: Mapping[str, str] = {},
        **options: Any,
    ) -> Iterator[httpx2.Response]:
        """Yield a successful response with an unread body. Raise `CommandError` otherwise."""
        try:
            request = self._http.build_request(
                method,
                self.url + path,
                content=None if body is None else json.dumps(body),
                headers={"Authorization": f"Bearer {self._key}", **headers},
                **options,
            )
        except UnicodeEncodeError, httpx2.InvalidURL:
            raise click.UsageError("An option's value is too long, or not UTF-8 text.") from None
        try:
            with closing(self._http.send(request, stream=True)) as response:
                self._raise_for_status(response)
                yield response
        except httpx2.RequestError as error:
            reason = str(error).rstrip(".") or type(error).__name__
            raise ServiceUnreachableError(
                f"Cannot reach Warmloop at {self.url}: {reason}. Start it, or check --url."
            ) from error

    def _raise_for_status(self, response: httpx2.Response) -> None:
        status = response.status_code
        is_api_response = response.is_success or "json" in response.headers.get("content-type", "")
        if not (is_api_response and "warmloop-version" in response.headers):
            raise ServiceUnreachableError(
                f"Cannot reach Warmloop at {self.url}: "
                f"another server responded with status {status}. Check --url."
            )
        if response.is_success:
            return
        error = json.loads(response.read())["error"]
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            raise ServiceUnreachableError(error["message"])
        error_class = (
            AuthError
            if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            else ApiResponseError
        )
        raise error_class(error["code"], error["message"])
