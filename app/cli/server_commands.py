"""Commands that read a deployment's settings and connect directly to its datastores."""

import runpy

import click

from app.cli.errors import CommandError
from app.cli.output import show_spinner
from app.core.formatting import format_count


@click.command()
def migrate() -> None:
    """Bring the database's schema up to date."""
    from app.core import migrations, settings

    migrations.migrate(settings.load_settings(settings.DatabaseSettings).database_url)
    click.echo("The schema is up to date.")


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
def serve(host: str, port: int) -> None:
    """Serve the API."""
    from app import server, startup

    server.serve(startup.initialize_process(), host, port)


@click.command()
def worker() -> None:
    """Run tool loops and periodic jobs."""
    # Use runpy, because `app` must not import `workers`.
    runpy.run_module("workers", run_name="__main__")


@click.command()
def rotate_secrets() -> None:
    """Re-encrypt stored secrets with the current secret key.

    Set WARMLOOP_SECRET_KEY to the new key and WARMLOOP_PREVIOUS_SECRET_KEY to the old one, here and
    on every process of the service, which can keep running.
    """
    from app.core import migrations, settings
    from app.maintenance import key_rotation

    current_settings = settings.load_settings(settings.Settings)
    migrations.require_current_schema(current_settings.database_url)
    with show_spinner("Encrypting"):
        result = key_rotation.rotate_secret_key(current_settings)
    click.echo(f"Re-encrypted {format_count(result.changed_count, 'value')}.")
    if result.unreadable_count:
        raise CommandError(
            f"Neither key decrypts {format_count(result.unreadable_count, 'value')}, "
            "left unchanged. Set "
            "WARMLOOP_PREVIOUS_SECRET_KEY to the key in use at the time, and run this again."
        )
