"""Runs the API and the console under uvicorn."""

import asyncio
import socket

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.api.application import create_app
from app.console.mount import mount_console
from app.core.settings import Settings
from app.runs.events.dispatcher import EventDispatcher

_SHUTDOWN_GRACE_SECONDS = 10
_MAX_HEAD_BYTES = 256 * 1024


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, hub: EventDispatcher) -> None:
        super().__init__(config)
        self._dispatcher = hub

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._dispatcher.close()  # Otherwise uvicorn would wait for every open stream to end.
        asyncio.get_running_loop().call_later(_SHUTDOWN_GRACE_SECONDS, self._abort_connections)
        await super().shutdown(sockets)

    def _abort_connections(self) -> None:
        """Clients retry after a connection reset, but not after uvicorn's own 500 response."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _build_protocol_class(send_timeout_seconds: float) -> type[HttpToolsProtocol]:
    class BoundedProtocol(HttpToolsProtocol):
        """Closes the connection on a send timeout, or if the request head is too large."""

        _send_timer: asyncio.TimerHandle
        _head_bytes: int | None = None

        def data_received(self, data: bytes | memoryview) -> None:
            super().data_received(data)
            if self._head_bytes is not None:
                self._head_bytes += len(data)
                if self._head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
                    self.send_400_response(f"The headers are over {_MAX_HEAD_BYTES:,} bytes.")

        def on_message_begin(self) -> None:
            super().on_message_begin()
            self._head_bytes = 0

        def on_headers_complete(self) -> None:
            self._head_bytes = None
            super().on_headers_complete()

        def pause_writing(self) -> None:
            super().pause_writing()
            self._send_timer = self.loop.call_later(send_timeout_seconds, self.transport.abort)

        def resume_writing(self) -> None:
            super().resume_writing()
            self._send_timer.cancel()

    return BoundedProtocol


def serve(settings: Settings, host: str, port: int) -> None:
    api = create_app(settings)
    config = uvicorn.Config(
        mount_console(api),
        host=host,
        port=port,
        http=_build_protocol_class(settings.send_timeout_seconds),
        log_config=None,  # Uvicorn's records propagate to the root handler.
        access_log=False,
        server_header=False,
        headers=[("warmloop-version", api.version)],
        proxy_headers=False,
        backlog=4096,
        timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
        timeout_graceful_shutdown=_SHUTDOWN_GRACE_SECONDS + 1,
    )
    _Server(config, api.state.hub).run()
