"""The console's FastAPI application. It accesses the API only as a client."""

from urllib.parse import urlencode

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from app.backend import Backend
from app.console.client import ApiResponseError, InProcessApiClient
from app.console.impersonation import ImpersonationTokenCache
from app.console.login_sessions import LoginSessionStore
from app.console.pages import (
    accounts,
    agents,
    approvals,
    audit,
    capacity,
    playground,
    runs,
    sign_in,
    tenants,
    usage,
)
from app.console.rendering import render
from app.console.security import add_security_headers, check_csrf
from app.core.background import DATASTORE_ERRORS
from app.core.schemas import format_validation_errors

PAGES = (sign_in, playground, runs, approvals, agents, usage, capacity, tenants, accounts, audit)


def create_console(api: ASGIApp, backend: Backend) -> ASGIApp:
    console = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        dependencies=[Depends(check_csrf)],
        telemetry={"metrics": False, "logs": False, "operation_spans": False},
    )
    console.state.api = InProcessApiClient.from_app(api)
    console.state.settings = backend.settings
    console.state.login_sessions = LoginSessionStore(backend.db, backend.cipher)
    console.state.impersonation_tokens = ImpersonationTokenCache()
    for page in PAGES:
        console.include_router(page.router, prefix="/console")
    console.mount("/console/static", StaticFiles(packages=[("app.console", "static")]))
    for error_type in (
        ApiResponseError,
        HTTPException,
        RequestValidationError,
        *DATASTORE_ERRORS,
        Exception,
    ):
        console.add_exception_handler(error_type, _handle_error)
    return add_security_headers(console)


async def _handle_error(request: Request, error: Exception) -> Response:
    api_error = _convert_error(error)
    if request.method == "POST":  # The form keeps its input, and shows this fragment.
        return await render(request, "parts/error.html", api_error.status, error=api_error)
    if api_error.status == 401:
        current_url = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"/console/sign-in?{urlencode({'next': current_url})}", 303)
    return await render(request, "error.html", api_error.status, error=api_error)


def _convert_error(error: Exception) -> ApiResponseError:
    match error:
        case ApiResponseError():
            return error
        case HTTPException(status_code=404):
            return ApiResponseError(404, "There is no such page. Check the address.")
        case HTTPException():
            return ApiResponseError(error.status_code, error.detail)
        case RequestValidationError():
            errors = [detail | {"loc": detail["loc"][1:]} for detail in error.errors()]
            return ApiResponseError(422, format_validation_errors(errors))
        case _ if isinstance(error, DATASTORE_ERRORS):
            return ApiResponseError(503, "The database is unavailable. Try again shortly.")
    return ApiResponseError(500, "Something went wrong here. The server's log has more.")
