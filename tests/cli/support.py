"""A pseudo-terminal for CLI commands, and a TCP proxy that drops connections."""

import os
import pty
import select
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from app.cli.dev.ports import HOST
from app.cli.dev.process import build_warmloop_command
from tests.harness.environment import build_clean_environment
from tests.harness.waiting import wait_until


def build_cli_environment(client):
    return build_clean_environment() | {"WARMLOOP_URL": client.url, "WARMLOOP_KEY": client.key}


class Terminal:
    """Runs a CLI command in a subprocess attached to a pseudo-terminal."""

    def __init__(self, client, *arguments):
        self._controller_fd, terminal_fd = pty.openpty()
        self._output = b""
        self.process = subprocess.Popen(
            build_warmloop_command(*arguments),
            env=build_cli_environment(client) | {"TERM": "xterm", "COLUMNS": "100"},
            stdin=terminal_fd,
            stdout=terminal_fd,
            stderr=terminal_fd,
        )
        os.close(terminal_fd)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._controller_fd)

    @property
    def output(self):
        with suppress(OSError):  # Raised after the command exits.
            while select.select([self._controller_fd], [], [], 0)[0]:
                chunk = os.read(self._controller_fd, 65536)
                if not chunk:
                    break
                self._output += chunk
        return self._output.decode(errors="replace")

    def wait_for_text(self, text):
        wait_until(lambda: text in self.output, describe=lambda: f"no {text!r} in {self.output!r}")

    def send_line(self, line):
        os.write(self._controller_fd, f"{line}\n".encode())

    def wait(self):
        wait_until(lambda: self.output and self.process.poll() is not None, 60)
        return self.process.returncode


@contextmanager
def start_dropping_proxy(url, drop_patterns):
    """Yield the URL of a proxy to `url`.

    When response data contains the first of `drop_patterns`, the proxy discards that data, closes
    the connection and removes the pattern from the list.
    """
    target = urlsplit(url)

    def forward_data(source, sink, drop_patterns):
        with suppress(OSError):
            while data := source.recv(65536):
                if drop_patterns and drop_patterns[0] in data:
                    drop_patterns.pop(0)
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept_connections():
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                service = socket.create_connection((target.hostname, target.port))
                for direction in (client, service, []), (service, client, drop_patterns):
                    threading.Thread(target=forward_data, args=direction, daemon=True).start()

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=accept_connections, daemon=True).start()
        yield f"http://{HOST}:{listener.getsockname()[1]}"
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
