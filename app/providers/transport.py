"""An aiohttp transport for the SDK. aiohttp's pool does not slow down with many open streams.

Unlike the SDK's own aiohttp transport, it shares no cookies between accounts. With many concurrent
streams it also reads each one only once per flush interval, which saves a third of a busy worker's
CPU.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import cache, cached_property
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from app.core.flush_interval import get_seconds_until_flush

# Batched reads delay a reply's end by up to one flush interval, so they apply only to long replies,
# and only with many concurrent streams.
_BATCHING_MIN_STREAMS = 16
_BATCHING_MIN_AGE_SECONDS = 0.5
_SMALL_CHUNK_BYTES = 8192
_LINGER_SECONDS = 1


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self, read_timeout_seconds: float) -> None:
        self._timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=read_timeout_seconds)
        self._open_bodies: set[_ResponseBody] = set()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        # No connection limit: requests over it would queue invisibly, and the worker's slots
        # already bound concurrency.
        pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=4, ssl=httpx2.create_ssl_context())
        return aiohttp.ClientSession(
            connector=pool,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=self._timeout,
            auto_decompress=False,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = URL(str(request.url), encoded=True)  # Bedrock's signature covers the exact encoding.
        response = await self._session.request(
            request.method,
            url,
            headers=request.headers,
            data=request.content,
            allow_redirects=False,
            proxy=_get_proxy(url.scheme, url.host),
        )
        body = _ResponseBody(response, self._open_bodies)
        headers = [header for header in response.raw_headers if header[0].lower() != b"set-cookie"]
        extensions = {"stop_reading": body.stop_reading}
        return httpx2.Response(response.status, headers=headers, stream=body, extensions=extensions)

    async def aclose(self) -> None:
        await self._session.close()


class _ResponseBody(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, open_bodies: set[_ResponseBody]) -> None:
        self._response = response
        self._open_bodies = open_bodies
        self._is_complete = False
        open_bodies.add(self)

    def stop_reading(self) -> None:
        """End the iteration although the endpoint may keep the body open."""
        self._is_complete = True

    async def __aiter__(self) -> AsyncIterator[bytes]:
        batching_starts_at = time.monotonic() + _BATCHING_MIN_AGE_SECONDS
        while chunk := await self._response.content.readany():
            yield chunk
            if self._is_complete:
                return
            is_batchable = len(chunk) < _SMALL_CHUNK_BYTES and time.monotonic() > batching_starts_at
            if is_batchable and len(self._open_bodies) >= _BATCHING_MIN_STREAMS:
                await self._pause_until_flush()

    async def aclose(self) -> None:
        self._open_bodies.discard(self)
        if self._is_complete and not self._response.content.is_eof():
            # The end of the body usually follows immediately, which allows connection reuse.
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._response.release)
        else:
            self._response.release()

    async def _pause_until_flush(self) -> None:
        """Pause socket reads until the next flush, so that one read returns all buffered deltas."""
        connection = self._response.connection
        if connection and (socket := connection.transport) and not socket.is_closing():
            socket.pause_reading()
            try:
                await asyncio.sleep(get_seconds_until_flush())
            finally:
                if not socket.is_closing():
                    socket.resume_reading()


@cache
def _get_proxy(scheme: str, host: str) -> str | None:
    """Read the proxy variables once. aiohttp would reread them in a thread for each request."""
    proxies = getproxies()
    return None if proxy_bypass(host) else proxies.get(scheme) or proxies.get("all")
