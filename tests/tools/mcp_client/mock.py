"""A mock MCP server with sessions. It shuffles its tool list and injects faults on request."""

import asyncio
import random
import uuid

from aiohttp import web

from tests.harness import ToolServer
from tests.harness.records import Record


def build_tool_definition(name, **fields):
    return {
        "name": name,
        "description": f"Does {name}.",
        "inputSchema": {"type": "object"},
    } | fields


class MockServer(ToolServer):
    def __init__(self):
        super().__init__()
        self.tools = [
            build_tool_definition(name) for name in ("act", "bake", "count", "dig", "echo")
        ]
        self.has_sessions = True
        self.sessions = set()
        self.requests = []  # Requests that passed the credential and session checks.
        self.unknown_session_status = 404
        self.rejected_credentials = set()  # Authorization values that get a 401.
        self.is_released = False
        self.redirect_url = None  # The target of the "redirect" fault.
        self.pages = None  # Tool names and the next cursor, by cursor.

    def tool(self, **fields):
        return {"type": "mcp", "name": "mock", "url": f"{self.url}/mcp", **fields}

    def get_requests(self, method):
        return [request for request in self.requests if request.method == method]

    async def _route_request(self, request):
        session = request.headers.get("Mcp-Session-Id")
        if request.path == "/moved":
            return web.Response(status=301, headers={"Location": "/mcp"})
        if request.method == "DELETE":
            self.sessions.discard(session)
            return web.Response()
        if request.method == "GET":
            return web.Response(status=405)
        message = await request.json()
        method, params = message["method"], message.get("params") or {}

        def reply(status=200, headers=None, **payload):
            body = {"jsonrpc": "2.0", "id": message.get("id"), **payload}
            return web.json_response(body, status=status, headers=headers)

        if request.headers.get("Authorization") in self.rejected_credentials:
            return web.Response(status=401)
        if self.has_sessions and method != "initialize" and session not in self.sessions:
            status = self.unknown_session_status if session else 400
            return reply(status, error={"code": -32000, "message": "No valid session ID"})
        self.requests.append(Record(method=method, headers=request.headers, params=params))
        match method:
            case "initialize":
                session = uuid.uuid4().hex
                self.sessions.add(session)
                result = {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "mock", "version": "1"},
                }
                headers = {"Mcp-Session-Id": session} if self.has_sessions else None
                return reply(headers=headers, result=result)
            case "tools/list" if self.pages:
                if params.get("cursor") not in self.pages:
                    return reply(error={"code": -32602, "message": "Invalid cursor"})
                names, cursor = self.pages[params.get("cursor")]
                return reply(
                    result={"tools": list(map(build_tool_definition, names)), "nextCursor": cursor}
                )
            case "tools/list":
                half = self.tools[1::2] if params.get("cursor") else self.tools[::2]
                pagination = {} if params.get("cursor") else {"nextCursor": "rest"}
                return reply(result={"tools": random.sample(half, len(half)), **pagination})
            case "tools/call":
                return await self._handle_tool_call(request, reply, **params["arguments"])
        return web.Response(status=202)

    async def _handle_tool_call(
        self, request, reply, fault=None, result=None, status=200, error=None, **_
    ):
        if error:
            return reply(status, error=error)
        if status != 200:
            return web.Response(status=status, text="Slow down", headers={"Retry-After": "7"})
        match fault:
            case "500":
                return web.Response(status=500)
            case "drop":
                request.transport.abort()
            case "garbage":
                return web.Response(text="{oops", content_type="application/json")
            case "surrogate":
                result = {"content": [{"type": "text", "text": "😀 \\ud83d \ud83d"}]}
            case "redirect":
                return web.Response(status=307, headers={"Location": self.redirect_url})
            case "quote":
                error_message = f"Bad input from {request.headers.get('Authorization')}"
                return reply(400, error={"code": -32602, "message": error_message})
            case "hang":
                while not self.is_released:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        return reply(result=result or {"content": [{"type": "text", "text": "done"}]})
