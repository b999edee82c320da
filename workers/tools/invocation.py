"""One tool call, with the dependencies that its executor needs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote

from app.backend import Backend
from app.core import clock
from app.outbound.client import OutboundClient
from app.runs.events.types import ToolWaitEvent
from app.runs.journal import Journal
from app.runs.state import RunState, ToolCallState
from app.tools.mcp_client.pool import McpSessionPool
from app.tools.specs.base import ToolFunction


class ToolCallDeferred(Exception):
    """The call has not run. The run is suspended until it is woken, or until `until`."""

    def __init__(self, until: datetime) -> None:
        self.until = until


@dataclass(frozen=True)
class Invocation:
    backend: Backend
    mcp_sessions: McpSessionPool
    journal: Journal
    function: ToolFunction
    tool_call: ToolCallState

    @property
    def run(self) -> RunState:
        return self.journal.run

    @property
    def outbound(self) -> OutboundClient:
        return self.backend.get_tool_outbound(self.run.agent_owner)

    @property
    def input(self) -> dict[str, Any]:
        return self.tool_call.input or {}

    @property
    def idempotency_key(self) -> str:
        """Identical for every attempt of this tool call."""
        return f"{self.run.id}.{self.run.progress.step - 1}.{quote(self.tool_call.id)}"

    def defer(self, timeout_seconds: float, event_type: type[ToolWaitEvent], **fields: Any) -> None:
        """Raise `ToolCallDeferred` until `timeout_seconds` have passed since the first call.

        The first call emits an `event_type` event with `fields`.
        """
        tool_call = self.tool_call
        if tool_call.waits_until is None:
            tool_call.waits_until = clock.get_time_after(timeout_seconds)
            event = event_type(
                tool_use_id=tool_call.id,
                name=tool_call.name,
                expires_at=tool_call.waits_until,
                **fields,
            )
            tool_call.waits_for = event.event_name
            self.journal.emit(event)
        if clock.now() < tool_call.waits_until:
            raise ToolCallDeferred(tool_call.waits_until)
