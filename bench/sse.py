"""A low-overhead SSE reader, because the client shares CPU cores with the system under test."""

from collections.abc import AsyncIterator

from aiohttp import ClientResponse, ClientSession, ClientTimeout, TCPConnector


def connect(url: str) -> ClientSession:
    """Return the load client, which is the same for every system."""
    connector = TCPConnector(limit=0, keepalive_timeout=2)
    return ClientSession(url, connector=connector, timeout=ClientTimeout(), raise_for_status=True)


async def read_events(response: ClientResponse) -> AsyncIterator[tuple[bytes, bytes]]:
    """Yield each event's name and undecoded data."""
    partial_line = b""
    name = b"message"
    async for chunk in response.content.iter_any():
        *lines, partial_line = (partial_line + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"event:"):
                name = line[6:].strip()
            elif line.startswith(b"data:"):
                yield name, line[5:]
                name = b"message"
