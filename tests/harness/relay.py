"""A TCP relay on loopback that drops, pauses or silences connections.

It runs in a separate process, so that test threads add no latency, and reads commands from stdin.
"""

import asyncio
import subprocess
import sys

import uvloop

_HOST = "127.0.0.1"


class Relay:
    def __init__(self, port, target_port):
        self._command = [sys.executable, "-P", __file__, str(port), str(target_port)]

    def __enter__(self):
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.resume()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def silence(self):
        """Acknowledge and discard all data on open connections. New connections are unaffected."""
        self._send_command("silence")

    def pause(self):
        """Buffer the data of all connections, also new ones, until `resume`."""
        self._send_command("pause")

    def drop(self):
        """Close all connections, also new ones, until `resume`."""
        self._send_command("drop")

    def resume(self):
        self._send_command("resume")

    def set_target(self, port):
        """Forward new connections to `port`. Open connections keep their target."""
        self._send_command(f"set_target {port}")

    def _send_command(self, command):
        print(command, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline(), "the relay has exited"


class _Server:
    def __init__(self, target_port):
        self.target_port = target_port
        self.is_paused = False
        self.is_dropping = False
        self.endpoints = set()

    def silence(self):
        for endpoint in self.endpoints:
            endpoint.is_silent = True

    def pause(self):
        self.is_paused = True

    def drop(self):
        self.is_dropping = True
        for endpoint in list(self.endpoints):
            endpoint.transport.abort()

    def resume(self):
        self.is_paused = self.is_dropping = False
        for endpoint in self.endpoints:
            endpoint.flush()

    def set_target(self, port):
        self.target_port = int(port)


class _Endpoint(asyncio.Protocol):
    """The client's side of a connection or, if `peer` is given, the target's."""

    def __init__(self, server, peer=None):
        self.server = server
        self.peer = peer
        self.is_client = peer is None
        self.is_silent = False
        self.chunks = []

    def connection_made(self, transport):
        self.transport = transport
        self.server.endpoints.add(self)
        if self.server.is_dropping:
            transport.abort()
        elif self.is_client:
            self._connecting = asyncio.create_task(self._connect_to_target())

    def data_received(self, data):
        if not self.is_silent:
            self.chunks.append(data)
            self.flush()

    def flush(self):
        if self.peer and not self.server.is_paused and not self.peer.transport.is_closing():
            chunks, self.chunks = self.chunks, []
            self.peer.transport.write(b"".join(chunks))

    def connection_lost(self, _):
        self.server.endpoints.discard(self)
        if self.peer and (self.is_client or not self.is_silent):
            self.peer.transport.close()

    async def _connect_to_target(self):
        try:
            _, self.peer = await asyncio.get_running_loop().create_connection(
                lambda: _Endpoint(self.server, self), _HOST, self.server.target_port
            )
        except OSError:
            self.transport.abort()
            return
        self.flush()
        if self.transport.is_closing():
            self.peer.transport.close()


async def _serve(port, target_port):
    server = _Server(target_port)
    await asyncio.get_running_loop().create_server(lambda: _Endpoint(server), _HOST, port)
    while line := await asyncio.to_thread(sys.stdin.readline):
        command, *arguments = line.split()
        getattr(server, command)(*arguments)
        print("ok", flush=True)


if __name__ == "__main__":
    uvloop.run(_serve(*map(int, sys.argv[1:])))
