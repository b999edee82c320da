"""A small pool of child processes that tenants share. Each process starts on first use."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Pipe
from weakref import WeakValueDictionary

from app.core.limiter import release_request_slot

_PROCESS_COUNT = 2
# Variables that the interpreter may need to start. The service's secrets are not inherited.
_INHERITED_VARIABLES = {"LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME"}

type Messages = tuple[bytes, bytes]


class ProcessPool:
    """Runs `module`, whose standard input is a socket. Requests and responses are `Messages`."""

    def __init__(self, module: str) -> None:
        self._module = module
        # Each thread owns one process, and only blocks on its socket.
        self._executor = ThreadPoolExecutor(_PROCESS_COUNT, thread_name_prefix=module)
        self._thread_state = threading.local()
        self._tenant_locks: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()

    async def exchange(self, tenant_id: str | None, request: Messages) -> Messages:
        """Send `request` and return the response.

        A tenant uses one process at a time, so its requests do not delay other tenants.
        """
        async with release_request_slot():
            lock = self._tenant_locks.setdefault(tenant_id, asyncio.Lock())
            await lock.acquire()
            loop = asyncio.get_running_loop()
            response = loop.run_in_executor(self._executor, self._send_request, request)
            # The process stays busy if the caller is cancelled, so the lock must stay held.
            response.add_done_callback(lambda _: lock.release())
            return await asyncio.shield(response)

    def _send_request(self, request: Messages) -> Messages:
        """A request cannot terminate the process. If it has exited anyway, start a new one."""
        process: _Process | None = getattr(self._thread_state, "process", None)
        if process is not None:
            try:
                return process.exchange(request)
            except EOFError, OSError:
                process.close()
        process = _Process(self._module)
        self._thread_state.process = process
        return process.exchange(request)


class _Process:
    def __init__(self, module: str) -> None:
        environment = {name: os.environ[name] for name in _INHERITED_VARIABLES & {*os.environ}}
        self.connection, child_connection = Pipe()
        with child_connection:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=child_connection.fileno(),
                stdout=subprocess.DEVNULL,
                env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0,  # A Ctrl-C must not fail the work of a service that is draining.
            )

    def exchange(self, request: Messages) -> Messages:
        for message in request:
            self.connection.send_bytes(message)
        return self.connection.recv_bytes(), self.connection.recv_bytes()

    def close(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.wait()
