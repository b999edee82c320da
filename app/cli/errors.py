"""Command errors. Each prints one line and has an exit code that scripts can check.

Click exits with 2 for a usage error.
"""

from typing import Self

import click

from app.cli.output import format_single_line

EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


class CommandError(click.ClickException):
    exit_code = 1

    def format_message(self) -> str:
        return format_single_line(self.message)


class ApiResponseError(CommandError):
    """The service returned an error response."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def with_prefix(self, prefix: object) -> Self:
        return type(self)(self.code, f"{prefix}: {self.message}")


class ServiceUnreachableError(CommandError):
    """The service or one of its datastores is unavailable. A retry may succeed."""

    exit_code = 3


class AuthError(ApiResponseError):
    """The key is invalid or lacks permission."""

    exit_code = 4


class FailedResultError(CommandError):
    """The command completed, but the run or check that it reports failed."""

    exit_code = 5
