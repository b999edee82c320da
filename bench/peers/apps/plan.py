"""The agents that a peer serves, and their tool. This directory runs in the peer's environment."""

import json
import os
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

import aiohttp

PLAN = json.loads(Path(os.environ["BENCH_PLAN"]).read_text())
RETRIES = 100


def build_tool(url: str) -> Callable[[str], Awaitable[str]]:
    async def lookup(query: str) -> str:
        async with _get_http_session().post(url, json={"query": query}) as response:
            return await response.text()

    return lookup


@cache
def _get_http_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)
