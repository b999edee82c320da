"""The `warmloop doctor` command."""

from typing import TYPE_CHECKING

import click

from app.cli.errors import FailedResultError
from app.cli.options import ID, json_option, pass_service
from app.cli.output import format_single_line, print_json, show_spinner
from app.core.formatting import format_count

if TYPE_CHECKING:
    from app.cli.client import ApiClient
    from app.cli.doctor_checks import CheckResult

_STATUS_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


@click.command()
@click.option(
    "--account",
    "accounts",
    type=ID,
    multiple=True,
    help="Also check that this account caches. This costs money: it makes two small calls.",
)
@click.option(
    "--model", help="The model for the cache check.  [default: the account's first, or Haiku]"
)
@json_option
@pass_service
def doctor(service: ApiClient, accounts: tuple[str, ...], model: str | None, as_json: bool) -> None:
    """Check the API, the datastores, the workers and the accounts.

    Requires the operator's key. Each failed check includes a remedy.
    """
    from app.cli.doctor_checks import run_checks

    if model and not accounts:
        raise click.UsageError("--model is for the cache check. Also pass --account.")
    results: list[CheckResult] = []
    pending_checks = run_checks(service, accounts, model)
    while True:
        with show_spinner("Checking"):
            result = next(pending_checks, None)
        if result is None:
            break
        results.append(result)
        if not as_json:
            _print_result(result)
    failed_count = sum(result.status == "failed" for result in results)
    if as_json:
        print_json({"ok": not failed_count, "checks": [result._asdict() for result in results]})
    if failed_count:
        raise FailedResultError(f"{format_count(failed_count, 'check')} failed.")


def _print_result(result: CheckResult) -> None:
    status = click.style(f"{result.status:8}", fg=_STATUS_COLOURS[result.status])
    click.echo(f"{status} {result.check:9} {format_single_line(result.detail)}")
    if result.advice:
        click.echo(f"{'':18} {format_single_line(result.advice)}")
