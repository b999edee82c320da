"""Request bodies: always parsed as JSON, bounded in size and depth, and sanitized."""

import asyncio
import io
import json
from typing import Any

from fastapi import HTTPException, Request
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect

from app.core.errors import (
    ApiError,
    ContentTooLarge,
    RequestTimeout,
    TooManyRequests,
    UnprocessableContent,
)
from app.core.limiter import Permit
from app.core.sanitize import MAX_DEPTH, MAX_VALUES, clean_json
from app.core.settings import Settings

_UNRESERVED_BYTES = 16 * 1024
"""A body up to this size needs no permit, so it never waits behind large ones."""
_MAX_WAITING_BODIES = 500
_MIN_BYTES_PER_SECOND = 32 * 1024

_SCAN_CHUNK_BYTES = 256 * 1024
_MAX_DIGITS = 20 * MAX_VALUES
"""Parsing an integer takes time quadratic in its length."""


class InvalidBodyError(HTTPException):
    """Wraps an `ApiError`, as FastAPI's body parser propagates only `HTTPException`."""

    def __init__(self, error: ApiError) -> None:
        super().__init__(error.status)
        self.error = error


class JsonScanner:
    """Rejects UTF-8 JSON with too many values, chunk by chunk, before a parser allocates them."""

    def __init__(self) -> None:
        self._is_in_string = False
        self._pending_escape = b""
        self._quote_count = 0
        self._comma_count = 0
        self._container_count = 0
        self._digit_count = 0

    def feed(self, chunk: bytes) -> None:
        chunk = (self._pending_escape + chunk).replace(b"\\\\", b"")
        self._pending_escape = b"\\" if chunk.endswith(b"\\") else b""
        parts = chunk.replace(b'\\"', b"").split(b'"')
        start_index = 1 if self._is_in_string else 0
        structure = b"".join(parts[start_index::2])
        self._quote_count += len(parts) - 1
        self._is_in_string = self._quote_count % 2 == 1
        self._comma_count += structure.count(b",")
        self._container_count += structure.count(b"[") + structure.count(b"{")
        self._digit_count += len(structure) - len(structure.translate(None, b"0123456789"))
        # Each count is a lower bound on the number of values. A value and its key have at most four
        # quotes.
        if max(self._comma_count, self._container_count, self._quote_count // 4) > MAX_VALUES:
            raise ValueError(f"it contains more than {MAX_VALUES:,} values")
        if self._digit_count > _MAX_DIGITS:
            raise ValueError(f"its numbers have more than {_MAX_DIGITS:,} digits in total")


class JsonRequest(Request):
    def __init__(self, request: Request, settings: Settings, permit: Permit) -> None:
        # `curl -d` sends JSON with a form's content type. The API uses no cookies, so checking the
        # type would give no CSRF protection.
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        super().__init__(request.scope, request.receive)
        self._max_bytes = settings.max_body_bytes
        self._timeout_seconds = settings.send_timeout_seconds
        self._permit = permit

    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            try:
                self._body = await self._receive_body()
            except ClientDisconnect, TimeoutError:
                message = (
                    f"The body arrived at under {_MIN_BYTES_PER_SECOND // 1024} KiB a second, "
                    "or not at all. Send the request again."
                )
                raise InvalidBodyError(RequestTimeout("request_timeout", message)) from None
        return self._body

    async def json(self) -> Any:
        body = await self.body()
        try:
            if len(body) > _SCAN_CHUNK_BYTES:
                await _scan_json(body)
            return clean_json(json.loads(body.decode("utf-8-sig", "surrogatepass")))
        except RecursionError:
            cause = f"it is nested more than {MAX_DEPTH} levels deep"
        except ValueError as error:
            cause = str(error)
        raise InvalidBodyError(
            UnprocessableContent("invalid_json", f"The body is not usable JSON: {cause}.")
        )

    async def _receive_body(self) -> bytes:
        declared_size = int(self.headers.get("content-length", 0))
        self._check_size(declared_size)
        if declared_size > _UNRESERVED_BYTES:
            await self._reserve_bytes(declared_size)
        received = io.BytesIO()
        chunks = self.stream()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._timeout_seconds
        while True:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(chunks)
            if not chunk:
                self._permit.shrink_to(received.tell())
                return received.getvalue()
            received.write(chunk)
            self._check_size(received.tell())
            if received.tell() > _UNRESERVED_BYTES and not self._permit.is_held:
                await self._reserve_bytes(self._max_bytes)  # A chunked body may reach any size.
                deadline = loop.time() + self._timeout_seconds
            deadline += len(chunk) / _MIN_BYTES_PER_SECOND
            deadline = min(deadline, loop.time() + self._timeout_seconds)

    async def _reserve_bytes(self, size: int) -> None:
        if self._permit.count_waiters() >= _MAX_WAITING_BODIES:
            message = (
                f"{_MAX_WAITING_BODIES} large request bodies are waiting. Send fewer concurrently."
            )
            raise InvalidBodyError(TooManyRequests("too_many_requests", message))
        await self._permit.acquire(size)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            message = f"The body is larger than the limit of {self._max_bytes:,} bytes."
            raise InvalidBodyError(ContentTooLarge("body_too_large", message))


async def _scan_json(body: bytes) -> None:
    scanner = JsonScanner()
    for start in range(0, len(body), _SCAN_CHUNK_BYTES):
        scanner.feed(body[start : start + _SCAN_CHUNK_BYTES])
        await asyncio.sleep(0)
