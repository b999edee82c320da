"""A loopback proxy between the service and the provider.

It puts the service's calls under the spending cap, and records the usage that the provider reports
without relying on the service's parser. Bodies pass unchanged.
"""

import asyncio
import secrets

from aiohttp import web

from tests.harness import ToolServer
from tests.live.results import Incomplete

_REQUEST_HEADERS = ("content-type", "accept", "anthropic-", "x-amzn-bedrock-")
_RESPONSE_HEADERS = ("content-type", "anthropic-", "request-id", "retry-after", "x-")


class MeteringProxy(ToolServer):
    def __init__(self, provider):
        super().__init__()
        self.api_key = secrets.token_hex(24)  # Stops other local users spending the budget.
        self.failure = None
        self._provider = provider

    async def _route_request(self, request):
        if request.headers.get("authorization") != f"Bearer {self.api_key}":
            raise web.HTTPUnauthorized
        headers = _select_headers(request.headers, _REQUEST_HEADERS)
        arguments = request.raw_path, headers, await request.read()
        try:
            response = await asyncio.to_thread(self._provider.send, *arguments)
        except Incomplete as failure:
            self.failure = failure
            error = {"type": "invalid_request_error", "message": str(failure)}
            return web.json_response({"type": "error", "error": error}, status=400)
        headers = _select_headers(response.headers, _RESPONSE_HEADERS)
        return web.Response(status=response.status_code, headers=headers, body=response.content)


def _select_headers(headers, prefixes):
    return {name: value for name, value in headers.items() if name.lower().startswith(prefixes)}
