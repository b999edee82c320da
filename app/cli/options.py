"""Options and arguments shared by commands."""

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from app.cli.client import ApiClient

type Command = Callable[..., Any]

DEFAULT_URL = "http://127.0.0.1:8000"


class _IdParamType(click.ParamType[str]):
    """Validated here because it becomes a path segment, where `..` would select another route."""

    name = "id"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", value):
            self.fail("use letters, digits, '.', '_' and '-', and begin with a letter or digit.")
        return value


ID = _IdParamType()

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def service_options(command: Command) -> Command:
    url_option = click.option(
        "--url",
        envvar="WARMLOOP_URL",
        show_envvar=True,
        help=f"The service. By default, {DEFAULT_URL}.",
    )
    key_option = click.option(
        "--key",
        envvar=["WARMLOOP_KEY", "WARMLOOP_ADMIN_KEY"],
        show_envvar=True,
        help="By default, the admin key of a running `warmloop dev`.",
    )
    return url_option(key_option(command))


def pass_service(command: Command) -> Command:
    """Add `--url` and `--key`, and pass `command` an `ApiClient` as `service` instead."""

    @functools.wraps(command)
    def with_service(url: str | None, key: str | None, **options: Any) -> None:
        command(service=create_client(url, key), **options)

    return service_options(with_service)


def create_client(url: str | None, key: str | None) -> ApiClient:
    """Return a client that is closed when the command exits."""
    from app.cli.client import ApiClient
    from app.cli.dev.discovery import find_running_stack

    if url:
        url = url.rstrip("/")
    if key is None and (running_stack := find_running_stack(url)):
        url, key = running_stack
    if key is None:
        raise click.UsageError("Give a --key, set WARMLOOP_KEY, or start `warmloop dev`.")
    key = key.strip()
    if not re.fullmatch(r"[ -~]+", key):
        raise click.UsageError("The key is empty or is not printable ASCII.")
    return click.get_current_context().with_resource(ApiClient.connect(url or DEFAULT_URL, key))


def omit_none(**values: Any) -> dict[str, Any]:
    """Return `values` without the entries that are None."""
    return {name: value for name, value in values.items() if value is not None}
