"""An MCP server that stands in for a browser, on a made-up catalogue of 37 e-bikes."""

import struct
import sys
import zlib

from mcp.server.mcpserver import Image, MCPServer
from mcp.types import ToolAnnotations

WIDTH, HEIGHT = 1024, 640
BIKES = {
    f"/bikes/{n}": (f"Tourer {n}", 40 + n * 23 % 97, 1500 + n * 310 % 2400) for n in range(1, 38)
}

server = MCPServer("browser", log_level="WARNING")
reads = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=reads)
def search(query: str) -> str:
    """Search the catalogue. Returns the path and title of each page found."""
    return "\n".join(f"{path}: {name} e-bike" for path, (name, _, _) in BIKES.items())


@server.tool(annotations=reads, structured_output=False)
def open_page(path: str) -> list[str | Image]:
    """Open a page by its path, such as /bikes/1. Returns its text and a screenshot."""
    if path not in BIKES:
        return [f"There is no page {path}. Search to find the paths."]
    name, km, price = BIKES[path]
    return [f"{name}. Range: {km} km. Price: {price} euros.", Image(data=bar(km), format="png")]


def bar(km: int) -> bytes:
    """A PNG of a bar that is as long as the range."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    blank, filled = (b"\0" + bytes(length).ljust(WIDTH, b"\xff") for length in (0, km * 7))
    rows = b"".join(filled if 280 <= y < 360 else blank for y in range(HEIGHT))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]) if sys.argv[1:] else 8203)
