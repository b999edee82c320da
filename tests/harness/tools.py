"""A loopback server for HTTP tools. It records calls and injects configured faults."""

import asyncio
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from app.cli.dev.ports import HOST
from tests.harness.api import generate_unique_id
from tests.harness.records import parse_json
from tests.harness.waiting import wait_until


@dataclass
class ToolCall:
    method: str
    path: str
    query: dict[str, str]
    headers: Mapping[str, str]  # Case-insensitive.
    body: bytes
    at: float  # time.monotonic() when it arrived
    is_disconnected: bool = False  # The client closed the connection before the response.

    @property
    def json(self):
        return parse_json(self.body)


@dataclass(frozen=True)
class ResponseSpec:
    body: Any = "ok"  # Text, bytes, a JSON value, or a function from a ToolCall to one of those.
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    hang: bool = False  # Delay the response until `Endpoint.release`.
    drop: bool = False  # Close the connection instead of responding.
    redirect: str | None = None  # Respond with a 307 redirect to this URL.


class Endpoint:
    """One path of the server."""

    def __init__(self, url, name, loop):
        self.url = url
        self.name = name
        self.calls = []
        self._loop = loop
        self._default_spec = ResponseSpec()
        self._queued_specs = []
        self._released = asyncio.Event()

    def tool(self, **fields):
        """Return an agent's definition of a tool that calls this endpoint."""
        return {
            "type": "http",
            "name": self.name,
            "description": f"Calls {self.name}.",
            "input_schema": {"type": "object"},
            "url": self.url,
            **fields,
        }

    def set_default_response(self, body="ok", **spec):
        """Set the default response. The arguments are the fields of `ResponseSpec`."""
        self._default_spec = ResponseSpec(body, **spec)
        return self

    def enqueue_response(self, body="ok", **spec):
        """Queue a response that overrides the default for one call."""
        self._queued_specs.append(ResponseSpec(body, **spec))
        return self

    def release(self):
        """Send the responses of all hanging calls."""
        released, self._released = self._released, asyncio.Event()
        self._loop.call_soon_threadsafe(released.set)

    def wait_for_calls(self, count=1, timeout=20):
        __tracebackhide__ = True
        wait_until(
            lambda: len(self.calls) >= count,
            timeout,
            describe=lambda: f"{self.name} received {len(self.calls)} of {count} calls",
        )
        return self.calls

    async def handle_request(self, request):
        body = await request.read()
        call = ToolCall(
            request.method,
            request.path,
            dict(request.query),
            request.headers,
            body,
            time.monotonic(),
        )
        spec = self._queued_specs.pop(0) if self._queued_specs else self._default_spec
        # Read it before recording the call, since a test may then call `release` immediately.
        released = self._released
        self.calls.append(call)
        try:
            await asyncio.sleep(spec.delay)
            if spec.hang:
                await released.wait()
        except asyncio.CancelledError:
            call.is_disconnected = True
            raise
        if spec.drop:
            request.transport.abort()
        return _build_response(spec, call)


class ToolServer:
    """Serves from an event loop in its own thread, so that 1,000 calls can wait concurrently."""

    def __init__(self):
        self._endpoints = {}

    def add(self, name="lookup", body="ok", *, path=None, **spec):
        """Return a new endpoint at `path` (default: a unique path)."""
        path = path or f"/{generate_unique_id(name)}"
        endpoint = self._endpoints[path] = Endpoint(self.url + path, name, self._loop)
        return endpoint.set_default_response(body, **spec)

    def __enter__(self):
        listener = socket.create_server((HOST, 0))
        self.url = f"http://{HOST}:{listener.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run_in_loop(self._serve(listener))
        return self

    def __exit__(self, *_):
        self._run_in_loop(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run_in_loop(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _serve(self, listener):
        app = web.Application(client_max_size=64 * 2**20)
        app.router.add_route("*", "/{path:.*}", self._route_request)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await self._runner.setup()
        await web.SockSite(self._runner, listener, backlog=4096).start()

    async def _route_request(self, request):
        if endpoint := self._endpoints.get(request.path):
            return await endpoint.handle_request(request)
        raise web.HTTPNotFound


def _build_response(spec, call):
    if spec.redirect:
        return web.Response(status=307, headers={"Location": spec.redirect})
    body = spec.body(call) if callable(spec.body) else spec.body
    if isinstance(body, bytes):
        response = web.Response(body=body)
    elif isinstance(body, str):
        response = web.Response(text=body)
    else:
        response = web.json_response(body)
    response.set_status(spec.status)
    response.headers.update(spec.headers)
    return response
