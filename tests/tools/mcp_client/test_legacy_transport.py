"""The legacy HTTP+SSE transport reports a failed POST with the SDK's private `PerRequestError`."""

import asyncio
import json
from contextlib import aclosing

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from app.outbound.address_policy import AddressPolicy
from app.outbound.client import OutboundClient, OutboundError
from app.tools.mcp_client.session import McpSession

RESULTS_BY_METHOD = {
    "initialize": {
        "protocolVersion": "2024-11-05",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "legacy", "version": "1"},
    },
    "tools/list": {"tools": []},
    "tools/call": {"content": [{"type": "text", "text": "done"}]},
}


def create_legacy_server():
    replies = asyncio.Queue()

    async def stream_replies(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"event: endpoint\ndata: /messages\n\n")
        while True:
            await response.write(f"event: message\ndata: {await replies.get()}\n\n".encode())

    async def receive_message(request):
        message = await request.json()
        if (message.get("params") or {}).get("name") == "fail":
            return web.Response(status=500)
        if "id" in message:
            result = RESULTS_BY_METHOD[message["method"]]
            replies.put_nowait(
                json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
            )
        return web.Response(status=202)

    application = web.Application()
    application.add_routes(
        [web.get("/sse", stream_replies), web.post("/messages", receive_message)]
    )
    return TestServer(application)


def test_a_rejected_post_fails_only_its_own_call():
    async def scenario():
        async with (
            create_legacy_server() as server,
            aclosing(OutboundClient(AddressPolicy(server.host))) as outbound,
        ):
            session = McpSession(outbound, str(server.make_url("/sse")), {})
            try:
                with pytest.raises(OutboundError, match="HTTP 500"):
                    await session.call_tool("fail", {}, 5, lambda _: None)
                result = await session.call_tool("succeed", {}, 5, lambda _: None)
                assert result == RESULTS_BY_METHOD["tools/call"]
            finally:
                session.close_when_idle()
                await session.task

    asyncio.run(scenario())
