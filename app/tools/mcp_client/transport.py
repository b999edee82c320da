"""Sends the MCP SDK's HTTP requests through the outbound client, and records their outcomes."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import httpx2
from aiohttp.http import HttpProcessingError
from mcp import MCPError
from mcp.shared._per_request_error import PerRequestError
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND
from yarl import URL

from app.core.sanitize import dumps
from app.outbound.client import OutboundClient, OutboundError, TokenRejected, build_connect_error
from app.outbound.redirects import choose_method, resolve_location

MAX_REPLY_BYTES = 32 * 1024 * 1024
_MAX_ERROR_BODY_BYTES = 65_536
# The TypeScript SDK also reports an invalid result as invalid params, after the tool has run.
_OUTPUT_ERROR = re.compile(r"output (validation|schema)|structured content|call result", re.I)
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.I)


class SessionExpired(OutboundError):
    """The server no longer has the session, so it did not execute the request."""


@dataclass
class RequestState:
    """The outcome of a request's latest POST, which the SDK's errors do not include."""

    is_tool_call: bool = False
    result: dict[str, Any] = field(default_factory=dict)
    """The raw result."""
    has_session: bool = False
    status: int | None = None
    error_body: str = ""
    retry_after: str = ""
    failure: OutboundError | None = None


# The SDK sends each message in the calling task's context, so concurrent calls have separate state.
current_request_state: ContextVar[RequestState] = ContextVar("request_state")


class _ResponseStream(httpx2.AsyncByteStream):
    def __init__(
        self,
        response: aiohttp.ClientResponse,
        request_state: RequestState,
        on_session_end: Callable[[], None] | None,
    ) -> None:
        """With `on_session_end`, this is a whole session's stream, so its size is not limited."""
        self._response = response
        self._request_state = request_state
        self._on_session_end = on_session_end

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pending = bytearray()  # Complete lines are yielded, so that no escape is split.
        async for chunk in self._read_chunks():
            pending += chunk
            if b"\n" in chunk or len(pending) > MAX_REPLY_BYTES:
                end = pending.rfind(b"\n") + 1 or len(pending)
                yield _replace_lone_surrogates(bytes(pending[:end]))
                del pending[:end]
        yield _replace_lone_surrogates(bytes(pending))

    async def _read_chunks(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._response.content.iter_any():
                is_too_large = self._response.content.total_bytes > MAX_REPLY_BYTES
                if is_too_large and not self._on_session_end:
                    self._request_state.failure = OutboundError("its reply is too large")
                    raise httpx2.ReadError("the reply is too large")
                yield chunk
        except (aiohttp.ClientError, HttpProcessingError) as error:
            raise httpx2.ReadError("the reply broke off") from error
        finally:
            if self._on_session_end:
                self._on_session_end()

    async def aclose(self) -> None:
        self._response.release()


def _replace_lone_surrogates(data: bytes) -> bytes:
    """JavaScript emits a lone surrogate for a split emoji, and the SDK rejects such a message."""
    if not _SURROGATE_ESCAPE.search(data):
        return data
    return _ESCAPES.sub(lambda match: rb"\ufffd" if match[1] else match[0], data)


class Transport(httpx2.AsyncBaseTransport):
    """For Streamable HTTP; or, with `on_sse_stream_end`, for the legacy HTTP+SSE transport."""

    def __init__(
        self, outbound: OutboundClient, on_sse_stream_end: Callable[[], None] | None
    ) -> None:
        self._outbound = outbound
        self._on_sse_stream_end = on_sse_stream_end

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        is_legacy = self._on_sse_stream_end is not None
        is_post = request.method == "POST"
        request_state = (
            current_request_state.get(RequestState()) if is_post or is_legacy else RequestState()
        )
        request_state.status = None
        request_state.failure = None
        request_state.has_session = is_post if is_legacy else "mcp-session-id" in request.headers
        # After any other error type, the SDK's legacy client stops sending and notifies no caller.
        error_type = PerRequestError if is_legacy and is_post else httpx2.ConnectError
        try:
            reply = await self._send(request, request_state)
        except (aiohttp.ClientError, HttpProcessingError) as error:
            if isinstance(error, aiohttp.ClientConnectorError):
                request_state.failure = build_connect_error(error)
            raise error_type("the request failed") from None  # The cause contains headers.
        if request_state.has_session and _reports_unknown_session(request_state):
            request_state.failure = SessionExpired(
                "its session has expired", may_have_arrived=False
            )
        if is_legacy and is_post and reply.is_error:
            raise error_type("the request was rejected")
        return reply

    async def _send(self, request: httpx2.Request, request_state: RequestState) -> httpx2.Response:
        url = URL(str(request.url), encoded=True)
        response = await self._outbound.get_session(url).request(
            request.method,
            url,
            data=await request.aread() or None,
            headers={
                name: value for name, value in request.headers.items() if name != "accept-encoding"
            },
            allow_redirects=False,
        )
        status = response.status
        request_state.status = status
        headers = [pair for pair in response.raw_headers if pair[0].lower() != b"content-encoding"]
        if status >= 400:
            async with response:
                body = await _read_error_body(response)
            request_state.error_body = body.decode(errors="replace")
            request_state.retry_after = response.headers.get("retry-after", "")[:40]
            return httpx2.Response(status, headers=headers, content=body)
        target = resolve_location(url, response.headers.get("location", ""))
        if target and choose_method(request.method, status, url, target) == request.method:
            status = 307  # The SDK follows a POST only for 307 and 308, and within the origin.
        is_session_stream = request.method == "GET" and status < 300
        stream = _ResponseStream(
            response, request_state, self._on_sse_stream_end if is_session_stream else None
        )
        return httpx2.Response(status, headers=headers, stream=stream)


async def _read_error_body(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(_MAX_ERROR_BODY_BYTES)
    except asyncio.IncompleteReadError as error:
        return error.partial
    except aiohttp.ClientError, HttpProcessingError:
        return b""


def _reports_unknown_session(request_state: RequestState) -> bool:
    """The specification requires 404. The reference server and its many copies return 400."""
    body = request_state.error_body.lower()
    is_about_session = "session" in body and str(INVALID_PARAMS) not in body
    return request_state.status == 404 or (request_state.status == 400 and is_about_session)


def build_request_error(request_state: RequestState, error: BaseException | None) -> Exception:
    """Return the exception to raise for a request that got no result."""
    status = request_state.status or 0
    if request_state.failure:
        return request_state.failure
    if status == 401:
        return TokenRejected()
    if status // 100 == 3:  # The SDK's message would disclose the address.
        return OutboundError("it redirected elsewhere", may_have_arrived=status in (302, 303))
    message = ""
    is_rejected = False
    if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
        details = "" if error.error.data in (None, "") else f" {dumps(error.error.data)}"
        message = error.message + details
        is_rejected = error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
    is_rejected = (is_rejected or status // 100 == 4) and not _OUTPUT_ERROR.search(message)
    if status >= 400:
        delay = f" (Retry-After: {request_state.retry_after})" if request_state.retry_after else ""
        # Without a JSON-RPC error in the body, the SDK's message is a placeholder.
        cause = (
            message
            if message and '"jsonrpc"' in request_state.error_body
            else request_state.error_body
        )
        message = f"HTTP {status}{delay} {cause.strip()}".rstrip()
    elif message:
        message = f"the server says: {message}"
    message = message or "its reply broke off or was malformed"
    return OutboundError(message, may_have_arrived=not is_rejected)
