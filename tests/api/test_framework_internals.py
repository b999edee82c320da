"""Behaviour that depends on undocumented parts of Starlette, FastAPI and uvicorn."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import uvicorn
from fastapi import Request

from app.api.body import JsonRequest
from app.core.limiter import Limiter, Permit
from app.server import _MAX_HEAD_BYTES, _build_protocol_class, _Server
from tests.harness import ApiError

SEND_TIMEOUT_SECONDS = 0.05


def test_starlette_streams_a_body_that_was_already_read():
    """`JsonRequest.body` stores the body in Starlette's `_body`."""

    async def receive():
        return {"type": "http.request", "body": b"{}"}

    async def scenario():
        request = JsonRequest(
            Request({"type": "http", "headers": []}, receive),
            SimpleNamespace(max_body_bytes=100, send_timeout_seconds=5),
            Permit(Limiter(), []),
        )
        assert await request.body() == b"{}"
        assert b"".join([chunk async for chunk in request.stream()]) == b"{}"

    asyncio.run(scenario())


def test_only_declared_query_parameters_are_accepted(api):
    """FastAPI's `get_flat_params` lists them, including those of dependencies."""
    assert api.get("/v1/sessions?limit=1").data == []
    with pytest.raises(ApiError, match="There is no parameter 'limt'"):
        api.get("/v1/sessions?limt=1")


async def respond_after_body(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


@asynccontextmanager
async def open_connection():
    """Connect to the service's subclass of `HttpToolsProtocol`, on a loopback port."""
    config = uvicorn.Config(respond_after_body, log_config=None, timeout_keep_alive=60)
    server = _Server(config, hub=None)
    protocol = _build_protocol_class(SEND_TIMEOUT_SECONDS)(config, server.server_state, {})
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(5), await loop.create_server(lambda: protocol, "127.0.0.1") as host:
        reader, writer = await asyncio.open_connection(*host.sockets[0].getsockname())
        connection = SimpleNamespace(server=server, protocol=protocol, reader=reader, writer=writer)
        try:
            assert await send_request(connection) == 204
            yield connection
        finally:
            writer.close()
            host.abort_clients()


async def send_request(connection, body=b""):
    head = b"POST / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n" % len(body)
    connection.writer.write(head + body)
    return await read_status(connection)


async def read_status(connection):
    return int((await connection.reader.readuntil(b"\r\n\r\n")).split()[1])


def test_the_head_size_limit_applies_to_headers_and_not_to_the_body():
    async def scenario():
        async with open_connection() as connection:
            assert await send_request(connection, b"x" * 4 * _MAX_HEAD_BYTES) == 204
            connection.writer.write(b"GET / HTTP/1.1\r\nName: ".ljust(_MAX_HEAD_BYTES + 1, b"x"))
            assert await read_status(connection) == 400

    asyncio.run(scenario())


def test_the_send_timeout_closes_a_connection_unless_writing_resumes():
    async def scenario():
        async with open_connection() as connection:
            connection.protocol.pause_writing()
            connection.protocol.resume_writing()
            await asyncio.sleep(2 * SEND_TIMEOUT_SECONDS)
            assert await send_request(connection) == 204
            connection.protocol.pause_writing()
            assert await connection.reader.read() == b""

    asyncio.run(scenario())


def test_shutdown_can_abort_open_connections():
    """The server finds them in uvicorn's `server_state.connections`."""

    async def scenario():
        async with open_connection() as connection:
            connection.server._abort_connections()
            assert await connection.reader.read() == b""

    asyncio.run(scenario())
