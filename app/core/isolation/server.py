"""The server process of `call_isolated`.

A forked child handles successive requests, and so keeps its compiled schemas. If a request kills
the child, the parent sends the error response and forks again, which is much faster than starting a
new interpreter.
"""

import os
import pickle
import resource
import signal
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

_PRELOADED_MODULES = (
    "app.tools.json_schema.save_checks",
    "app.tools.json_schema.validation",
    "app.agents.diffs",
)
_MAX_MEMORY_BYTES = 384 * 2**20
# Above this peak RSS the child is replaced, so that one tenant's cached schemas cannot cause
# another tenant's request to exceed the memory limit.
_MAX_RETAINED_BYTES = 128 * 2**20
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

_EXIT_RECYCLED, _EXIT_DISCONNECTED, _EXIT_FAILED = range(3)


def supervise_children(connection: Connection) -> None:
    while True:
        if (pid := os.fork()) == 0:
            exit_code = _EXIT_FAILED
            try:
                _serve_requests(connection)
                exit_code = _EXIT_RECYCLED
            except EOFError, OSError:
                exit_code = _EXIT_DISCONNECTED
            finally:
                os._exit(exit_code)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        # After an external signal, there may be no pending request to respond to.
        if exit_code in (_EXIT_DISCONNECTED, -signal.SIGKILL, -signal.SIGTERM):
            return
        if exit_code != _EXIT_RECYCLED:
            connection.send_bytes(b"timeout" if exit_code == -signal.SIGPROF else b"failed")
            connection.send_bytes(b"")


def _serve_requests(connection: Connection) -> None:
    # A library's panic message would break the format of the service's log.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS rejects it, and so does a lower hard limit.
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    while True:
        try:
            cpu_seconds = float(connection.recv_bytes())
            call = connection.recv_bytes()
        except MemoryError as error:  # The rest of the message would be read as a request.
            raise EOFError from error
        # The signal's default action also ends a loop in native code.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        function, args = pickle.loads(call)
        try:
            status, payload = b"ok", pickle.dumps(function(*args))
        except ValueError as error:
            status, payload = b"invalid", str(error).encode()
        signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send_bytes(status)
        connection.send_bytes(payload)
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT_BYTES
        if peak_bytes > _MAX_RETAINED_BYTES:
            return


if __name__ == "__main__":
    for module in _PRELOADED_MODULES:
        import_module(module)
    with suppress(ConnectionError):  # The service has exited.
        supervise_children(Connection(sys.stdin.fileno()))
