"""The `warmloop keys` commands."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from app.cli.options import ID, json_option, omit_none, pass_service
from app.cli.output import format_table, format_timestamp, print_json, print_status

if TYPE_CHECKING:
    from app.cli.client import ApiClient, Json

_tenant_argument = click.argument("tenant", type=ID)
_key_id_argument = click.argument("key_id", type=ID)
_expires_option = click.option(
    "--expires",
    "expires_at",
    metavar="TIME",
    help="The new key's expiry, in ISO 8601.  [default: never]",
)


@click.group()
def keys() -> None:
    """List, create, rotate and revoke a tenant's keys."""


@keys.command("list")
@_tenant_argument
@json_option
@pass_service
def list_keys(service: ApiClient, tenant: str, as_json: bool) -> None:
    """List TENANT's keys, including revoked and expired ones."""
    tenant_keys = list(service.paginate(_build_keys_path(tenant)))
    if as_json:
        print_json(tenant_keys)
    elif tenant_keys:
        rows = (
            (key["id"], key["name"] or "", _format_key_state(key), " ".join(key["scopes"]))
            for key in tenant_keys
        )
        click.echo(format_table(dict.fromkeys(["id", "name", "state", "scopes"], "<"), rows))
    else:
        click.echo(f"{tenant} has no keys. Create one with `warmloop keys create {tenant}`.")


@keys.command()
@_tenant_argument
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    default=["runs:write", "runs:read"],
    show_default=True,
    help="Repeat for each scope.",
)
@click.option("--name", help="A label for the key.")
@_expires_option
@json_option
@pass_service
def create(service: ApiClient, tenant: str, as_json: bool, **fields: Any) -> None:
    """Create a key for TENANT and print it to stdout. It is shown only once."""
    _print_new_key(service.send("POST", _build_keys_path(tenant), omit_none(**fields)), as_json)


@keys.command()
@_tenant_argument
@_key_id_argument
@click.option(
    "--overlap",
    "overlap_seconds",
    type=float,
    metavar="SECONDS",
    help="How long the old key remains valid.  [default: 3600]",
)
@_expires_option
@json_option
@pass_service
def rotate(service: ApiClient, tenant: str, key_id: str, as_json: bool, **fields: Any) -> None:
    """Replace a key with one of the same name, scopes and expiry, and print the new key."""
    _print_new_key(
        service.send("POST", f"{_build_keys_path(tenant)}/{key_id}/rotate", omit_none(**fields)),
        as_json,
    )


@keys.command()
@_tenant_argument
@_key_id_argument
@json_option
@pass_service
def revoke(service: ApiClient, tenant: str, key_id: str, as_json: bool) -> None:
    """Revoke a key immediately, with its tokens and open streams."""
    revoked = service.send("DELETE", f"{_build_keys_path(tenant)}/{key_id}")
    if as_json:
        print_json(revoked)
    else:
        click.echo(f"Revoked {key_id}.")


def _build_keys_path(tenant: str) -> str:
    return f"/v1/admin/tenants/{tenant}/keys"


def _print_new_key(key: Json, as_json: bool) -> None:
    if as_json:
        print_json(key)
    else:
        print_status(
            f"Created {key['id']} with {' '.join(key['scopes'])}. It is shown only once:", dim=True
        )
        click.echo(key["key"])


def _format_key_state(key: Json) -> str:
    if key["revoked_at"]:
        return f"revoked {format_timestamp(key['revoked_at'])}"
    if expiry := key["expires_at"]:
        is_expired = datetime.fromisoformat(expiry) <= datetime.now(UTC)
        return f"{'expired' if is_expired else 'expires'} {format_timestamp(expiry)}"
    return "active"
