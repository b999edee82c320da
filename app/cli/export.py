"""The `warmloop export` command."""

from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote

import click

from app.cli.options import ID, pass_service

if TYPE_CHECKING:
    from app.cli.client import ApiClient


@click.command()
@click.argument("user")
@click.option("--tenant", type=ID, help="The user's tenant. Only with the operator's key.")
@click.option(
    "--output",
    type=click.File("wb", lazy=True),
    default="-",
    help="The file to write.  [default: stdout]",
)
@pass_service
def export(service: ApiClient, user: str, tenant: str | None, output: BinaryIO) -> None:
    """Write all data of USER as JSON Lines."""
    if not user:
        raise click.UsageError("USER is empty.")
    if not tenant and service.get("/v1/me")["tenant_id"] is None:
        raise click.UsageError("With the operator's key, give --tenant.")
    prefix = f"/v1/admin/tenants/{tenant}" if tenant else "/v1"
    # Encode dots too, or URL normalization would remove a user named `..` from the path.
    segment = quote(user, safe="", errors="surrogateescape").replace(".", "%2E")
    with service.open("GET", f"{prefix}/users/{segment}/export") as response:
        for chunk in response.iter_bytes():
            output.write(chunk)
