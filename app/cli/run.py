"""The `warmloop run` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.cli.errors import CommandError, FailedResultError
from app.cli.options import ID, omit_none, pass_service
from app.cli.output import print_status

if TYPE_CHECKING:
    from app.cli.client import ApiClient


@click.command()
@click.argument("agent")
@click.argument("input", default="-")
@click.option("--session", "session_id", help="Open or continue the session with this id.")
@click.option("--user", help="The tenant's user for whom it runs.")
@click.option("--context", help="Text that is stable for the user.")
@click.option(
    "--context-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read --context from a file.",
)
@click.option("--timezone", help="The user's IANA zone, for the clock tool.  [default: UTC]")
@click.option("--budget", "budget_usd", metavar="USD", help="Start no call past this cost.")
@click.option(
    "--tenant", type=ID, help="With the operator's key: whose run it is.  [default: demo]"
)
@click.option(
    "--stream/--no-stream",
    default=None,
    help="Print text as it arrives, or each reply when complete.  [default: stream to a terminal]",
)
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
@pass_service
def run(
    service: ApiClient,
    input: str,
    context: str | None,
    context_file: Path | None,
    tenant: str | None,
    stream: bool | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Run AGENT on INPUT, or on stdin.

    The agent's text goes to stdout. Tools, waits and the cost go to stderr. Ctrl-C cancels the run.

    \b
    warmloop run assistant "What date is next Tuesday?"
    git diff | warmloop run reviewer --session pr-12 > review.md
    """
    from app.cli.event_printer import EventPrinter, format_run_summary
    from app.cli.run_stream import RunStream

    if context_file:
        if context is not None:
            raise click.UsageError("Give --context or --context-file, not both.")
        context = _decode_utf8(context_file.read_bytes(), str(context_file))
    tenant = _resolve_impersonated_tenant(service, tenant)
    request = omit_none(input=_read_stdin() if input == "-" else input, context=context, **fields)
    creator = service.impersonate(tenant) if tenant else service
    run_stream = RunStream(service, request, creator=creator, reconnect_timeout_seconds=60)
    stream_text = sys.stdout.isatty() if stream is None else stream
    try:
        with EventPrinter(service, as_json=as_json, stream_text=stream_text) as printer:
            for event in run_stream.iter_events():
                printer.print_event(event)
    except KeyboardInterrupt, click.Abort, BrokenPipeError:
        final_run = run_stream.cancel()
        print_status(format_run_summary(final_run["status"], final_run), dim=True)
        raise
    if event.name == "run.failed":
        raise FailedResultError("{message} ({code})".format(**event.data["error"]))
    if event.name == "run.cancelled":
        raise FailedResultError("The run was cancelled by another client.")


def _resolve_impersonated_tenant(service: ApiClient, requested_tenant: str | None) -> str | None:
    from app.cli.dev.discovery import DEMO_TENANT

    if key_tenant := service.get("/v1/me")["tenant_id"]:
        if requested_tenant not in (None, key_tenant):
            raise click.UsageError(
                f"This key is {key_tenant}'s. --tenant takes the operator's key."
            )
        return None
    if requested_tenant is None and service.get_or_none(f"/v1/admin/tenants/{DEMO_TENANT}") is None:
        raise click.UsageError("This is the operator's key. Pass --tenant to select the tenant.")
    return requested_tenant or DEMO_TENANT


def _read_stdin() -> str:
    if sys.stdin.isatty():
        print_status("Type the input, then Ctrl-D on a line of its own.", dim=True)
    return _decode_utf8(sys.stdin.buffer.read(), "The input")


def _decode_utf8(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise CommandError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
