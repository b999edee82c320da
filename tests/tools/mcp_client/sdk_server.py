"""A server on the `mcp` package. Its arguments are the transport and the port."""

import sys
from typing import Annotated

from mcp.server import MCPServer
from pydantic import BaseModel, Field

server = MCPServer("sdk")


class Order(BaseModel):
    id: int
    note: str | None = None


@server.tool()
def get_order(id: Annotated[int, Field(json_schema_extra={"x-mcp-header": "Order"})]) -> Order:
    return Order(id=id)


@server.tool()
def sort_tags(tags: list[str]) -> list[str]:
    return sorted(tags)


@server.tool()
def raise_error() -> str:
    raise ValueError("out of stock")


if __name__ == "__main__":
    server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]))
