"""Selects the executor for a tool call."""

from typing import assert_never, cast

from app.tools.result import ToolResult
from app.tools.specs.any_tool import AnyTool
from app.tools.specs.client import ClientTool
from app.tools.specs.clock import ClockTool
from app.tools.specs.files import FilesTool
from app.tools.specs.http import HttpTool
from app.tools.specs.mcp import McpTool
from app.tools.specs.server import ServerTool
from app.tools.specs.subagent import AgentTool
from workers.tools.client import call_client_tool
from workers.tools.clock import call_clock_tool
from workers.tools.files import call_files_tool
from workers.tools.http import call_http_tool
from workers.tools.invocation import Invocation
from workers.tools.mcp import call_mcp_tool
from workers.tools.subagent import call_agent_tool


async def execute_tool(invocation: Invocation) -> ToolResult:
    """Raise `ToolCallDeferred` if the call must wait for a client, connection or sub-agent."""
    match tool := cast(AnyTool, invocation.function.tool):
        case HttpTool():
            return await call_http_tool(tool, invocation)
        case McpTool():
            return await call_mcp_tool(tool, invocation)
        case ClientTool():
            return await call_client_tool(tool, invocation)
        case AgentTool():
            return await call_agent_tool(tool, invocation)
        case FilesTool():
            return await call_files_tool(invocation)
        case ClockTool():
            return await call_clock_tool(invocation)
        case ServerTool():
            raise AssertionError("A server tool has no function for a worker to execute.")
        case _:
            assert_never(tool)
