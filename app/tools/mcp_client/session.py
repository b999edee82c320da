"""One MCP session, on the official SDK. This module is slow to import, so `pool` defers it.

A session runs in its own task, since the SDK cancels the task that opened it when its transport
fails.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import httpx2
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from app.core.ids import generate_id
from app.outbound.client import OutboundClient, OutboundError, TokenRejected
from app.tools.mcp_client.transport import (
    MAX_REPLY_BYTES,
    RequestState,
    SessionExpired,
    Transport,
    build_request_error,
    current_request_state,
)

_IDLE_TIMEOUT_SECONDS = 300
_DISCOVERY_TIMEOUT_SECONDS = 20
_SSE_HANDSHAKE_TIMEOUT_SECONDS = 10
_CLOSE_TIMEOUT_SECONDS = 5
_MAX_TOOLS = 1000
_EMPTY_RESULTS: dict[str, dict[str, Any]] = {
    "tools/list": {"tools": []},
    "tools/call": {"content": []},
}

# The SDK logs a tenant's server's failures as errors, with the response bodies. The model gets the
# error in the tool result instead.
logging.getLogger("mcp").setLevel(logging.CRITICAL)


async def _capture_result(message: Any, call_next: Any) -> Any:
    """Capture the raw result, and give the SDK an empty one.

    The SDK would reject the whole result for one invalid schema or unknown block.
    """
    result = await call_next(message)
    if message.method not in _EMPTY_RESULTS or result.get("resultType") == "input_required":
        return result
    request_state = current_request_state.get()
    request_state.result = result
    if message.method == "tools/list" and request_state.is_tool_call:
        return result  # The SDK needs the schemas to find the parameters that go in headers.
    required_fields = {
        name: result[name] for name in ("resultType", "ttlMs", "cacheScope") if name in result
    }
    return required_fields | _EMPTY_RESULTS[message.method]


class McpSession:
    """A session, over Streamable HTTP or else the legacy HTTP+SSE transport."""

    def __init__(self, outbound: OutboundClient, url: str, headers: Mapping[str, str]) -> None:
        self._id = generate_id("mcp")
        self._outbound = outbound
        self._url = url
        self._headers = dict(headers)
        self._handshake = RequestState()
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._in_flight_count = 0
        self._activity = asyncio.Event()
        self.is_closing = False
        self.task = asyncio.create_task(self._run())

    def close_when_idle(self) -> None:
        """Close the session once the in-flight calls have completed."""
        self.is_closing = True
        self._activity.set()
        if not self._client.done() and not self._in_flight_count:
            self.task.cancel()

    async def call_tool(
        self,
        name: str,
        arguments: dict[str, Any],
        timeout_seconds: float,
        on_session: Callable[[str], None],
    ) -> dict[str, Any]:
        """Return the result as the server sent it."""
        request_state = RequestState(is_tool_call=True)
        try:
            await self.send_request(
                lambda client: client.call_tool(name, arguments), request_state, timeout_seconds
            )
        finally:
            if request_state.has_session:
                on_session(self._id)
        return request_state.result

    async def send_request[T](
        self,
        operation: Callable[[Client], Awaitable[T]],
        request_state: RequestState,
        timeout_seconds: float,
    ) -> T:
        async def run_operation() -> T:
            current_request_state.set(request_state)
            return await operation(await asyncio.shield(self._client))

        self._in_flight_count += 1
        request_task = asyncio.create_task(run_operation())
        try:
            tasks: list[asyncio.Task[Any]] = [request_task, self.task]
            await asyncio.wait(tasks, timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._in_flight_count -= 1
            self._activity.set()
            request_task.cancel()  # Has no effect on a finished task.
            is_done = request_task.done() and not request_task.cancelled()
        error = request_task.exception() if is_done else None
        if is_done and error is None:
            return request_task.result()
        is_timed_out = not is_done and not self.task.done()
        is_open = self._client.done()
        if not is_open:
            request_state = self._handshake
        if is_timed_out:
            request_state = RequestState(
                failure=OutboundError(f"it timed out after {timeout_seconds:g} s")
            )
        failure = build_request_error(request_state, error)
        if not is_open or isinstance(failure, TokenRejected | SessionExpired):
            self.close_when_idle()
        if not is_open and isinstance(failure, OutboundError):
            failure.may_have_arrived = False
        raise failure

    async def _run(self) -> None:
        await self._run_session(self._handshake, is_legacy=False)
        # The specification's way to detect a server with the legacy transport.
        if self._client.done() or self._handshake.status not in (400, 404, 405):
            return
        legacy_handshake = RequestState()
        await self._run_session(legacy_handshake, is_legacy=True)
        if legacy_handshake.status in (401, 403, 429):
            self._handshake = legacy_handshake
        else:
            cause = build_request_error(self._handshake, None)
            message = f"it accepts neither Streamable HTTP nor the legacy SSE transport: {cause}"
            self._handshake.failure = OutboundError(message)

    async def _run_session(self, handshake: RequestState, *, is_legacy: bool) -> None:
        current_request_state.set(handshake)
        timeout_seconds = (
            _SSE_HANDSHAKE_TIMEOUT_SECONDS if is_legacy else _DISCOVERY_TIMEOUT_SECONDS
        )
        # Any SDK failure ends the session, and `send_request` reports it to the waiting callers.
        with suppress(Exception):
            async with (
                asyncio.timeout(timeout_seconds) as timeout,
                self._create_client(is_legacy) as client,
            ):
                timeout.reschedule(None)
                self._client.set_result(client)
                try:
                    await self._wait_until_idle()
                finally:
                    self.is_closing = True
                    timeout.reschedule(asyncio.get_running_loop().time() + _CLOSE_TIMEOUT_SECONDS)

    def _create_client(self, is_legacy: bool) -> Client:
        # It owns no connections, so it does not need to be closed.
        http_client = httpx2.AsyncClient(
            transport=Transport(self._outbound, self._handle_stream_end if is_legacy else None),
            headers=self._headers,
            trust_env=False,
        )
        if is_legacy:
            streams = sse_client(
                self._url,
                httpx_client_factory=lambda *_, **__: http_client,
                max_sse_event_size=MAX_REPLY_BYTES,
            )
        else:
            streams = streamable_http_client(
                self._url,
                http_client=http_client,
                max_sse_event_size=None,
                keep_open_on_network_error=True,  # Otherwise one failed call aborts the others.
            )
        return Client(
            streams,
            mode="legacy" if is_legacy else "auto",
            validate_tool_results=False,
            middleware=[_capture_result],
            cache=None,
        )

    def _handle_stream_end(self) -> None:
        """A legacy session cannot outlive its event stream."""
        if self._client.done():
            self.close_when_idle()

    async def _wait_until_idle(self) -> None:
        while self._in_flight_count or not self.is_closing:
            self._activity.clear()
            try:
                await asyncio.wait_for(self._activity.wait(), _IDLE_TIMEOUT_SECONDS)
            except TimeoutError:
                if not self._in_flight_count:
                    self.is_closing = True


async def _list_all_pages(client: Client) -> list[dict[str, Any]]:
    """List the tools on all pages.

    An empty cursor is valid, but some servers use it for the last page, and restart or fail on it.
    """
    tools: dict[str, dict[str, Any]] = {}
    cursor: str | None = None
    seen_cursors: set[str] = set()
    while len(tools) <= _MAX_TOOLS:
        try:
            await client.list_tools(cursor=cursor)
        except MCPError as error:
            status = current_request_state.get().status or 0
            if cursor != "" or isinstance(error, ConnectionClosedError) or status > 400:
                raise
            break
        page = current_request_state.get().result
        previous_count = len(tools)
        for tool in page.get("tools") or []:
            if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                tools.setdefault(tool["name"], tool)
        cursor = page.get("nextCursor")
        if cursor is None or (cursor in seen_cursors and len(tools) == previous_count):
            break
        seen_cursors.add(cursor)
    return list(tools.values())


async def list_tools(
    outbound: OutboundClient, url: str, headers: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Return the server's raw tool definitions. Only their `name` is validated."""
    session = McpSession(outbound, url, headers)
    try:
        tools = await session.send_request(
            _list_all_pages, RequestState(), _DISCOVERY_TIMEOUT_SECONDS
        )
    except TokenRejected:
        raise OutboundError("the server returned 401; check `discovery_headers`") from None
    finally:
        session.close_when_idle()
    if len(tools) > _MAX_TOOLS:
        raise OutboundError(f"it has more than {_MAX_TOOLS:,} tools")
    return tools
