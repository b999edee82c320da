"""Exception handlers that render every error as `{error: {code, message}}`."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from app.api.body import InvalidBodyError
from app.core.background import DATASTORE_ERRORS
from app.core.errors import ApiError, ServiceUnavailable
from app.core.schemas import Problem, ResponseModel, format_validation_errors

log = logging.getLogger(__name__)


class ErrorBody(ResponseModel):
    error: Problem


def add_exception_handlers(app: FastAPI) -> None:
    for error_type in (
        ApiError,
        HTTPException,
        RequestValidationError,
        *DATASTORE_ERRORS,
        Exception,
    ):
        app.add_exception_handler(error_type, _handle_error)


async def _handle_error(request: Request, error: Exception) -> JSONResponse:
    match error:
        case InvalidBodyError():
            return await _handle_error(request, error.error)
        case ApiError():
            return _build_error_response(error.status, error.code, error.message, error.headers)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            message = f"{error.detail}. See /docs for the routes."
            return _build_error_response(error.status_code, code, message, error.headers)
        case RequestValidationError():
            errors = [
                detail | {"loc": detail["loc"][1:] or detail["loc"]}
                for detail in error.errors()[:5]
            ]
            return _build_error_response(422, "invalid_request", format_validation_errors(errors))
        case _ if isinstance(error, DATASTORE_ERRORS):
            log.warning("Postgres or Redis is unavailable: %s", error)
            message = "A datastore is unavailable. Try again shortly."
            return await _handle_error(request, ServiceUnavailable("unavailable", message))
    message = "Internal server error. See the server's log for details."
    return _build_error_response(500, "internal_error", message, {"Connection": "close"})


def _build_error_response(
    status: int, code: str, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    return JSONResponse({"error": {"code": code, "message": message}}, status, headers)
