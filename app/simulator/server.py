"""The HTTP server."""

import asyncio
import gc
import signal

import uvloop
from aiohttp import web
from aiohttp.typedefs import Handler

from app.simulator import api, control
from app.simulator.accounts import Accounts
from app.simulator.settings import Limits, Settings
from app.simulator.state import STATE, State
from app.simulator.wire import ApiError, generate_id

MAX_BODY_BYTES = 128 * 1024 * 1024


def create_app(settings: Settings, limits: Limits) -> web.Application:
    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_convert_errors_to_json])
    app[STATE] = State(Accounts(settings, limits))
    app.add_routes([*api.routes, *control.routes])
    return app


def serve(host: str, port: int, settings: Settings, limits: Limits) -> None:
    """Print the address, then serve until SIGINT or SIGTERM."""
    # Pending replies hold many small objects, which frequent garbage collections would rescan.
    gc.freeze()
    gc.set_threshold(50_000)
    uvloop.run(_serve(create_app(settings, limits), host, port))


async def _serve(app: web.Application, host: str, port: int) -> None:
    stop = asyncio.Event()
    for signum in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    # Handler cancellation notifies a call immediately when its client disconnects.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=4096).start()
        address = f"[{host}]" if ":" in host else host
        print(f"Simulated Claude API on http://{address}:{runner.addresses[0][1]}", flush=True)
        await stop.wait()
    finally:
        await runner.cleanup()


@web.middleware
async def _convert_errors_to_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return error.build_response(generate_id("req"))
    except web.HTTPClientError as error:
        return ApiError(error.status, error.reason).build_response(generate_id("req"))
