"""The `warmloop tenants` commands."""

from typing import TYPE_CHECKING, Any

import click

from app.cli.options import ID, json_option, omit_none, pass_service
from app.cli.output import format_table, print_json

if TYPE_CHECKING:
    from app.cli.client import ApiClient, Json


@click.group()
def tenants() -> None:
    """List, create and change tenants."""


@tenants.command("list")
@json_option
@pass_service
def list_tenants(service: ApiClient, as_json: bool) -> None:
    """List all tenants."""
    tenant_list = list(service.paginate("/v1/admin/tenants"))
    if as_json:
        print_json(tenant_list)
    elif tenant_list:
        _print_tenants(tenant_list)
    else:
        click.echo("There are no tenants. Create one with `warmloop tenants set ID`.")


@tenants.command("set")
@click.argument("tenant", type=ID)
@click.option("--weight", type=float, help="Its share of a contended quota. Initially 1.")
@click.option("--budget", "monthly_budget_usd", metavar="USD", help="Monthly budget, or `none`.")
@click.option("--user-budget", "user_monthly_budget_usd", metavar="USD", help="Monthly, per user.")
@click.option("--max-unfinished-runs", type=int, help="Initially 5,000.")
@json_option
@pass_service
def set_tenant(service: ApiClient, tenant: str, as_json: bool, **fields: Any) -> None:
    """Create or update TENANT. Omitted options keep their values."""
    body = {name: None if value == "none" else value for name, value in omit_none(**fields).items()}
    saved = service.send("PUT", f"/v1/admin/tenants/{tenant}", body)
    if as_json:
        print_json(saved)
    else:
        _print_tenants([saved])


def _print_tenants(tenant_list: list[Json]) -> None:
    numeric_columns = dict.fromkeys(["weight", "budget", "user budget", "max unfinished runs"], ">")
    rows = (
        (
            tenant["id"],
            f"{tenant['weight']:g}",
            _format_budget(tenant["monthly_budget_usd"]),
            _format_budget(tenant["user_monthly_budget_usd"]),
            f"{tenant['max_unfinished_runs']:,}",
        )
        for tenant in tenant_list
    )
    click.echo(format_table({"tenant": "<"} | numeric_columns, rows))


def _format_budget(usd: float | None) -> str:
    return "none" if usd is None else f"${usd:,.2f}"
