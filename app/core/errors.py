"""Error types. Each API error has a stable `code` and a `message` that says how to resolve it."""

from typing import ClassVar


class WarmloopError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class RunFailed(WarmloopError):
    """Ends the current run with `run.failed`."""


class ApiError(WarmloopError):
    """Ends the current HTTP request."""

    status: ClassVar[int]
    headers: ClassVar[dict[str, str]] = {}


class Unauthorized(ApiError):
    status = 401
    headers: ClassVar = {"WWW-Authenticate": "Bearer"}


class Forbidden(ApiError):
    status = 403


class NotFound(ApiError):
    status = 404

    def __init__(self, noun: str, id: object, advice: str = "Check the id.") -> None:
        super().__init__(f"{noun}_not_found", f"You have no {noun} '{id}'. {advice}")


class RequestTimeout(ApiError):
    status = 408
    headers: ClassVar = {"Connection": "close"}


class Conflict(ApiError):
    status = 409


class Gone(ApiError):
    status = 410


class PreconditionFailed(ApiError):
    status = 412


class ContentTooLarge(ApiError):
    status = 413


class UnprocessableContent(ApiError):
    status = 422


class TooManyRequests(ApiError):
    status = 429
    headers: ClassVar = {"Retry-After": "2"}


class ServiceUnavailable(ApiError):
    status = 503
    headers: ClassVar = {"Retry-After": "1"}


class StartupError(Exception):
    """Aborts a command with a one-line message for the operator."""
