"""The HTTP client for tenant-controlled URLs, with address checks, a timeout and a size limit."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from app.core.sanitize import clean_json, clean_text
from app.outbound.address_policy import AddressPolicy, PrivateAddressError
from app.outbound.redirects import choose_method, is_same_server, resolve_location
from app.outbound.response_head import MAX_HEADER_BYTES, MAX_HEADER_COUNT, RepairingConnector

_MAX_REDIRECTS = 20  # As in browsers.
_SNIFFED_BYTES = 1024
_MALFORMED_MESSAGE = "its reply broke off or was malformed"


class OutboundError(Exception):
    """The message gives the cause of the failure, but never the URL or address."""

    def __init__(self, cause: str, *, may_have_arrived: bool = True) -> None:
        super().__init__(cause)
        self.may_have_arrived = may_have_arrived


class ResultUnavailable(OutboundError):
    """A write returned 303, so it was processed, but the GET for its result failed."""


@dataclass(frozen=True)
class OutboundResponse:
    status: int
    content_type: str
    charset: str | None
    body: bytes
    is_truncated: bool = False
    method: str = "GET"
    """The method of the last request. It is GET after a write that returned 303."""
    read_error: str | None = None
    """Why `body` is incomplete, unless the reason is the size limit."""
    location: URL | None = None
    retry_after: str = ""
    had_credentials: bool = True
    """False after a redirect to another origin."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> dict[str, Any]:
        """Parse the body. Return an empty dict unless it is a JSON object."""
        try:
            value = clean_json(json.loads(self.body))
        except ValueError, RecursionError:
            return {}
        return value if isinstance(value, dict) else {}


class OutboundClient:
    def __init__(self, address_policy: AddressPolicy) -> None:
        self._address_policy = address_policy
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    async def aclose(self) -> None:
        for session in self._sessions.values():
            await session.close()

    def get_session(self, url: URL) -> aiohttp.ClientSession:
        """Return a session that is valid only for `url`. The caller must disable redirects."""
        is_trusted = self._address_policy.is_trusted_host(url.host or "")
        if is_trusted not in self._sessions:
            connector = RepairingConnector(
                limit=0,
                # Below common servers' idle timeouts: reusing a closed connection fails a call.
                keepalive_timeout=1.5,
                socket_factory=None if is_trusted else self._address_policy.open_socket,
            )
            self._sessions[is_trusted] = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),  # A jar would carry state between tenants.
                headers={"User-Agent": "warmloop"},
                timeout=aiohttp.ClientTimeout(),
                max_field_size=MAX_HEADER_BYTES,
                max_headers=MAX_HEADER_COUNT,
            )
            # Otherwise aiohttp resends a GET, PUT or DELETE after a disconnect.
            self._sessions[is_trusted]._retry_connection = False
        return self._sessions[is_trusted]

    async def fetch(
        self,
        method: str,
        url: URL | str,
        *,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        credentials: Mapping[str, str] | None = None,
        timeout_seconds: float = 10,
        max_bytes: Callable[[bytes], int] = lambda _: 1_000_000,
        follow_redirects: bool = True,
        allow_incomplete_body: bool = False,
    ) -> OutboundResponse:
        """Send a request. `credentials` are headers that are never sent to another origin.

        `max_bytes` is called with the first bytes of the body. A redirect that cannot be followed
        safely is returned as the response.
        """
        deadline = asyncio.get_running_loop().time() + timeout_seconds
        url = URL(url)
        headers = dict(headers or {})
        redirect_statuses: list[int] = []
        first_method = method
        has_credentials = True
        try:
            while len(redirect_statuses) <= _MAX_REDIRECTS:
                request_headers = dict(headers)
                if has_credentials and credentials:
                    request_headers.update(credentials)
                async with asyncio.timeout_at(deadline):
                    response = await self.get_session(url).request(
                        method,
                        url,
                        data=body,
                        headers=request_headers,
                        allow_redirects=False,
                    )
                async with response:
                    target = resolve_location(url, response.headers.get("location", ""))
                    next_method = None
                    if target:
                        next_method = choose_method(method, response.status, url, target)
                    if not (follow_redirects and target and next_method):
                        result = await _read_response(
                            response, max_bytes, deadline, target, has_credentials
                        )
                        if result.read_error and not allow_incomplete_body:
                            raise OutboundError(result.read_error)
                        return result
                redirect_statuses.append(response.status)
                has_credentials = has_credentials and is_same_server(url, target)
                if next_method != method:
                    # The headers of a write, such as If-Match, do not describe its result.
                    body = None
                    headers = {
                        name: value for name, value in headers.items() if _is_valid_on_get(name)
                    }
                method = next_method
                url = target
            error = OutboundError(f"it redirected more than {_MAX_REDIRECTS} times")
        except TimeoutError:
            error = OutboundError(f"it timed out after {timeout_seconds:g} s")
        except aiohttp.ClientConnectorError as cause:
            error = build_connect_error(cause)
            if redirect_statuses:
                message = f"it redirected elsewhere, and {error}"
                error = OutboundError(
                    message, may_have_arrived=not {*redirect_statuses} <= {307, 308}
                )
        except aiohttp.ClientError, ValueError:
            error = OutboundError(_MALFORMED_MESSAGE)
        raise error if method == first_method else ResultUnavailable(str(error))


def _is_valid_on_get(header_name: str) -> bool:
    return not header_name.lower().startswith(("content-", "if-"))


def build_connect_error(error: aiohttp.ClientConnectorError) -> OutboundError:
    is_private = isinstance(error.os_error, PrivateAddressError)
    cause = str(error.os_error.strerror) if is_private else "it could not be reached"
    return OutboundError(cause, may_have_arrived=False)


async def _read_response(
    response: aiohttp.ClientResponse,
    max_bytes: Callable[[bytes], int],
    deadline: float,
    location: URL | None,
    had_credentials: bool,
) -> OutboundResponse:
    body = bytearray()
    limit = 0
    read_error = None
    try:
        async with asyncio.timeout_at(deadline):
            async for chunk in response.content.iter_any():
                is_limit_final = len(body) >= _SNIFFED_BYTES
                body += chunk
                if not is_limit_final:
                    limit = max_bytes(bytes(body[:_SNIFFED_BYTES]))
                if len(body) > max(limit, _SNIFFED_BYTES):
                    break
    except TimeoutError:
        read_error = "its reply timed out"
    except aiohttp.ClientError, HttpProcessingError:
        read_error = _MALFORMED_MESSAGE
    return OutboundResponse(
        method=response.method,
        status=response.status,
        content_type=response.content_type,
        charset=response.charset,
        body=bytes(body[:limit]),
        is_truncated=len(body) > limit,
        read_error=read_error,
        location=location,
        retry_after=clean_text(response.headers.get("retry-after", "")[:40]),
        had_credentials=had_credentials,
    )


class TokenRejected(Exception):
    """The server returned 401 for the user's token, so the request had no effect."""
