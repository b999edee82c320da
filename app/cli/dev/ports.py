"""Allocate and probe loopback ports."""

import random
import socket

HOST = "127.0.0.1"

# Below the kernel's ephemeral port range, so that an outgoing connection cannot take a server's
# port while it restarts.
_CANDIDATE_PORTS = range(15_000, 32_000)

# Not the global generator: processes with the same seed would choose the same ports.
_random = random.SystemRandom()
_allocated_ports: set[int] = set()


def check_port_available(port: int) -> None:
    """Raise `OSError` if a server cannot listen on `port`."""
    socket.create_server((HOST, port)).close()


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def find_free_port() -> int:
    """Return a port that is currently free and that this process has not allocated before."""
    for port in _random.sample(_CANDIDATE_PORTS, 1000):
        if port in _allocated_ports:
            continue
        try:
            check_port_available(port)
        except OSError:
            continue
        _allocated_ports.add(port)
        return port
    raise OSError(f"Cannot listen on any port of {HOST}.")
