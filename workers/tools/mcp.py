"""Executes a tool of an MCP server."""

from yarl import URL

from app.outbound.client import OutboundError
from app.tools.credentials import Credentials, describe_error
from app.tools.mcp_client.results import convert_mcp_result
from app.tools.result import ToolResult
from app.tools.specs.mcp import McpTool
from workers.tools.invocation import Invocation
from workers.tools.remote import build_identity_headers, send_authorized

SESSION_REOPENED = (
    "[The session with this server was reopened before this call. Any state that earlier calls "
    "left in it, such as an open page or a sign-in, may be lost.]"
)


async def call_mcp_tool(tool: McpTool, invocation: Invocation) -> ToolResult:
    remote_name = next(
        definition.remote_name
        for definition in tool.snapshot
        if definition.name == invocation.function.name
    )
    last_session_ids = invocation.run.memory.mcp_link_ids
    previous_session_id = last_session_ids.get(tool.name)
    session_ids: list[str] = []

    async def send(credentials: Credentials) -> ToolResult:
        try:
            response = await invocation.mcp_sessions.call_tool(
                invocation.outbound,
                invocation.run.session_pk,
                tool.url,
                build_identity_headers(invocation) | credentials.headers,
                remote_name,
                invocation.input,
                tool.timeout_seconds,
                on_session=session_ids.append,
            )
        except OutboundError as error:
            cause = describe_error(error, credentials)
            raise OutboundError(cause, may_have_arrived=error.may_have_arrived) from None
        return credentials.redact(await convert_mcp_result(response)).truncate(
            tool.max_result_bytes
        )

    result = await send_authorized(tool, invocation, URL(tool.url), send, tool.headers)
    if not session_ids or session_ids[-1] == previous_session_id:
        return result
    last_session_ids[tool.name] = session_ids[-1]
    if previous_session_id is None:
        return result
    return result.model_copy(update={"output": f"{SESSION_REOPENED}\n{result.output}"})
