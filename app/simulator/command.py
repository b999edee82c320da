"""The simulator's command line. Its flags are the defaults for every API key."""

from typing import Any

import click

POSITIVE = click.IntRange(min=1)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8100, show_default=True, help="0 picks a free port.")
@click.option("--instant", is_flag=True, help="Reply without any delay.")
@click.option("--delay", type=click.FloatRange(min=0), help="Seconds before a reply begins.")
@click.option("--deltas-per-second", type=POSITIVE, help="The streaming rate of a reply.")
@click.option("--output-tokens", type=POSITIVE, help="The size of every reply.")
@click.option("--tool-calls", type=click.IntRange(min=0), help="Tool steps per user turn.")
@click.option("--tier", type=click.Choice(["start", "build", "scale"]), help="[default: scale]")
@click.option("--rpm", "requests_per_minute", type=POSITIVE, help="Requests a minute.")
@click.option("--itpm", "input_tokens_per_minute", type=POSITIVE, help="Input tokens a minute.")
@click.option("--otpm", "output_tokens_per_minute", type=POSITIVE, help="Output tokens a minute.")
def simulator(host: str, port: int, **flags: Any) -> None:
    """Serve a simulated Claude API, for free tests."""
    from app.simulator.server import serve
    from app.simulator.settings import Limits, Settings

    options = {name: value for name, value in flags.items() if value is not None}
    limits = {name: options.pop(name) for name in Limits.model_fields if name in options}
    try:
        serve(host, port, Settings(**options), Limits(**limits))
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {host}:{port}: {error.strerror}") from error
