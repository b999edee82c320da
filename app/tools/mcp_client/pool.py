"""A process's pool of MCP sessions.

Each belongs to one Warmloop session and one set of credentials, so a server's state persists
between steps and is never shared.
"""

import asyncio
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from app.outbound.client import OutboundClient

if TYPE_CHECKING:
    from app.tools.mcp_client.session import McpSession


async def _load_sdk() -> None:
    """Import the SDK on first use, in a thread, as the import takes almost a second."""
    await asyncio.to_thread(import_module, "app.tools.mcp_client.session")


class McpSessionPool:
    def __init__(self) -> None:
        self._sessions: dict[object, McpSession] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def call_tool(
        self,
        outbound: OutboundClient,
        session_pk: int,
        url: str,
        headers: Mapping[str, str],
        name: str,
        arguments: dict[str, Any],
        timeout_seconds: float,
        on_session: Callable[[str], None],
    ) -> dict[str, Any]:
        """`on_session` receives the `McpSession` id of each attempt made in a stateful session."""
        await _load_sdk()
        from app.tools.mcp_client.transport import SessionExpired

        async def attempt_call() -> dict[str, Any]:
            session = self._get_or_open_session(outbound, session_pk, url, headers)
            return await session.call_tool(name, arguments, timeout_seconds, on_session)

        try:
            return await attempt_call()
        except SessionExpired:
            return await attempt_call()

    async def aclose(self) -> None:
        for session in self._sessions.values():
            session.close_when_idle()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)

    def _get_or_open_session(
        self, outbound: OutboundClient, session_pk: int, url: str, headers: Mapping[str, str]
    ) -> McpSession:
        from app.tools.mcp_client.session import McpSession

        key = (outbound, session_pk, url, *headers.items())
        existing = self._sessions.get(key)
        if existing is not None and not existing.task.done() and not existing.is_closing:
            return existing
        session = McpSession(outbound, url, headers)

        def remove_session(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if self._sessions.get(key) is session:
                del self._sessions[key]

        self._sessions[key] = session
        self._tasks.add(session.task)
        session.task.add_done_callback(remove_session)
        return session


async def list_tools(
    outbound: OutboundClient, url: str, headers: Mapping[str, str]
) -> list[dict[str, Any]]:
    await _load_sdk()
    from app.tools.mcp_client import session

    return await session.list_tools(outbound, url, headers)
