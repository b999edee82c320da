"""A JSON response that is computed after its route has returned."""

from collections.abc import Awaitable, Callable

from fastapi import Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send


class DeferredResponse(Response):
    """For long polling: the wait holds neither the request's body nor its tenant's slot."""

    def __init__(self, get_result: Callable[[], Awaitable[tuple[int, BaseModel]]]) -> None:
        super().__init__()
        self._get_result = get_result

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, body = await self._get_result()
        response = Response(body.model_dump_json(), status, media_type="application/json")
        await response(scope, receive, send)
