"""Shared parts of the API's wire format: JSON, ids and errors."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from aiohttp import web
from pydantic import BaseModel, ValidationError

type Json = dict[str, Any]

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class ApiError(Exception):
    """An error that is returned in the provider's error format."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        error_type: str | None = None,
        error_code: str | None = None,
        paths: Sequence[str] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.headers = dict(headers or {})
        self.error: Json = {
            "type": error_type or ERROR_TYPES.get(status, "api_error"),
            "message": message,
        }
        if error_code:
            self.error["details"] = {"error_code": error_code}
        if paths:
            self.error.setdefault("details", {})["paths"] = list(paths)

    def build_body(self, request_id: str) -> Json:
        return {"type": "error", "error": self.error, "request_id": request_id}

    def build_response(self, request_id: str) -> web.Response:
        headers = {"request-id": request_id, **self.headers}
        return build_json_response(self.build_body(request_id), self.status, headers)


def build_invalid_request_error(message: str) -> ApiError:
    return ApiError(400, message)


def generate_id(prefix: str) -> str:
    return f"{prefix}_01{secrets.token_hex(11)}"


def build_json_response(
    body: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    return web.Response(
        body=orjson.dumps(body), status=status, headers=headers, content_type="application/json"
    )


def parse_json(raw: bytes) -> Any:
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        raise build_invalid_request_error(f"The request body is not valid JSON: {error}") from error


def validate_model[Model: BaseModel](
    model_class: type[Model], value: object, path: str = ""
) -> Model:
    """Validate `value`, or raise a 400 that names the invalid field in the provider's format."""
    try:
        return model_class.model_validate(value)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(str(part) for part in (path, *first_error["loc"]) if part != "")
        raise build_invalid_request_error(
            f"{field_path or 'body'}: {first_error['msg']}"
        ) from error
