"""The decoder process, which forks a child for each file, with limits on time and memory.

Pillow and PDFium parse untrusted bytes in C. A crash, an infinite loop or a decompression bomb
terminates only that child. Standard input is a socket. A request and a response are each two
messages: a JSON header and a payload.
"""

import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from app.media.errors import MediaError
from app.media.images import normalize_image
from app.media.pdfs import normalize_pdf

MAX_MEMORY_BYTES = 480 * 2**20

_OPERATIONS: dict[str, Callable[..., tuple[dict[str, Any], bytes]]] = {
    "image": normalize_image,
    "pdf": normalize_pdf,
}
_MEMORY_ERROR = f"decoding it needs over {MAX_MEMORY_BYTES // 2**20} MiB of memory"


def serve_requests(connection: Connection) -> None:
    while True:
        request = json.loads(connection.recv_bytes())
        for message in _run_in_child(request, connection.recv_bytes(), connection):
            connection.send_bytes(message)


def _run_in_child(request: dict[str, Any], data: bytes, connection: Connection) -> list[bytes]:
    reader, writer = Pipe(duplex=False)
    if (pid := os.fork()) == 0:
        connection.close()
        reader.close()
        _handle_request(request, data, writer)
    writer.close()
    response = None
    with reader, suppress(EOFError, OSError):
        response = [reader.recv_bytes(), reader.recv_bytes()]
    _, status = os.waitpid(pid, 0)
    if response:
        return response
    if os.waitstatus_to_exitcode(status) == -signal.SIGALRM:
        cause = f"decoding it takes over {request['timeout']:g} seconds"
    else:
        cause = f"it is damaged, or {_MEMORY_ERROR}"
    return [json.dumps({"error": cause}).encode(), b""]


def _handle_request(request: dict[str, Any], data: bytes, writer: Connection) -> NoReturn:
    try:
        # The libraries' warnings would break the format of the service's log.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        # The signal's default action also ends a loop in C.
        signal.setitimer(signal.ITIMER_REAL, request["timeout"])
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError):  # macOS rejects it, and so does a lower hard limit.
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        try:
            header, payload = _OPERATIONS[request["operation"]](data, **request["options"])
        except MediaError as error:
            header, payload = {"error": str(error)}, b""
        except MemoryError:
            header, payload = {"error": _MEMORY_ERROR}, b""
        writer.send_bytes(json.dumps(header).encode())
        writer.send_bytes(payload)
    finally:
        os._exit(0)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # The service has exited.
        serve_requests(Connection(sys.stdin.fileno()))
