"""The `warmloop dev` command."""

import click


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option("--simulate", is_flag=True, help="Use the simulator even with ANTHROPIC_API_KEY set.")
def dev(port: int, simulate: bool) -> None:
    """Run the complete service on this machine, until Ctrl-C.

    Starts a private Postgres and Redis, unless WARMLOOP_DATABASE_URL or WARMLOOP_REDIS_URL is set,
    then the API and a worker. Agents run on Claude if ANTHROPIC_API_KEY is set, and on the
    simulator otherwise. Each mode has its own data directory, under WARMLOOP_DEV_DIR if that is
    set.
    """
    from app.cli.dev.supervisor import run_stack

    try:
        run_stack(port, simulate=simulate)
    except OSError as error:
        raise click.ClickException(str(error)) from error
