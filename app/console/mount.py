"""Serves the console outside the API's middleware, and loads it on the first request."""

import asyncio
from functools import cache

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send


def mount_console(api: FastAPI) -> ASGIApp:
    @cache
    def load_console() -> ASGIApp:
        from app.console.application import create_console

        return create_console(api, api.state.backend)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        is_console = scope["type"] == "http" and f"{scope['path']}/".startswith("/console/")
        # In a thread, so that the first request's imports do not block streams.
        app = await asyncio.to_thread(load_console) if is_console else api
        await app(scope, receive, send)

    return dispatch
