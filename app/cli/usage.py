"""The `warmloop usage` command."""

from typing import TYPE_CHECKING, Any

import click

from app.cli.options import json_option, omit_none, pass_service
from app.cli.output import (
    format_dollars,
    format_table,
    format_timestamp,
    print_json,
    print_status,
    show_spinner,
)
from app.core.formatting import format_count, format_percent

if TYPE_CHECKING:
    from app.cli.client import ApiClient, Json

_GROUPINGS = ("tenant", "user", "agent", "version", "model", "key", "account", "purpose")
_FIELD_BY_COLUMN = {
    "calls": "calls",
    "fresh": "input_tokens",
    "written": "cache_write_tokens",
    "read": "cache_read_tokens",
    "output": "output_tokens",
}


@click.command()
@click.option("--window", help="Such as 30m, 7d or 4w.  [default: 24h]")
@click.option("--from", "since", metavar="TIME", help="ISO 8601, in UTC unless it has an offset.")
@click.option("--to", "until", metavar="TIME", help="The exclusive end time.")
@click.option(
    "--by",
    type=click.Choice(_GROUPINGS),
    multiple=True,
    help="Once or twice.  [default: tenant for the operator, else agent]",
)
@click.option("--interval", type=click.Choice(["hour", "day"]), help="One row per UTC interval.")
@click.option("--tenant", help="Only this tenant's calls.")
@click.option("--user", help="Only this user's.")
@click.option("--agent", help="Only this agent's.")
@click.option("--model", help="Only those to this model.")
@click.option("--account", help="Only those on this account.")
@click.option(
    "--include-simulated", is_flag=True, default=None, help="Also the tenants of `warmloop demo`."
)
@json_option
@pass_service
def usage(
    service: ApiClient,
    since: str | None,
    until: str | None,
    by: tuple[str, ...],
    as_json: bool,
    **filters: Any,
) -> None:
    """Show tokens, cache hit ratio and cost.

    Input is fresh, written to the cache, or read from it. The operator's key sees all tenants.
    """
    is_operator = service.get("/v1/me")["tenant_id"] is None
    by = tuple(dict.fromkeys(by)) or ("tenant" if is_operator else "agent",)
    query = omit_none(**filters, **{"from": since, "to": until})
    with show_spinner("Aggregating usage"):
        summary = service.get("/v1/usage/summary", group_by=",".join(by), **query)
    if as_json:
        print_json(summary)
    else:
        has_tenants = "tenant" not in by and any(
            "tenant" in group["keys"] for group in summary["groups"]
        )
        labels = ["tenant", *by] if has_tenants else [*by]
        _print_summary(summary, ["start", *labels] if filters["interval"] else labels)


def _print_summary(summary: Json, labels: list[str]) -> None:
    period = f"from {format_timestamp(summary['from'])} to {format_timestamp(summary['to'])} UTC"
    if not summary["groups"]:
        click.echo(f"No calls {period}.")
        return
    rows = []
    for group in summary["groups"]:
        cells = {"start": format_timestamp(group["start"]), "tenant": "(any)"} | group["keys"]
        rows.append([*map(cells.get, labels), *_format_totals(group)])
    rows.append(["total", *[""] * (len(labels) - 1), *_format_totals(summary["totals"])])
    click.echo(f"Calls {period}\n")
    click.echo(
        format_table(
            dict.fromkeys(labels, "<") | dict.fromkeys([*_FIELD_BY_COLUMN, "cached", "cost"], ">"),
            rows,
        )
    )
    if estimated_count := summary["totals"]["estimated_calls"]:
        print_status(
            f"The cost of {format_count(estimated_count, 'call')} is an estimate.", dim=True
        )


def _format_totals(totals: Json) -> list[str]:
    counts = (f"{totals[field]:,}" for field in _FIELD_BY_COLUMN.values())
    return [*counts, format_percent(totals["cached_share"]), format_dollars(totals["cost_usd"])]
