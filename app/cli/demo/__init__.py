"""The `warmloop demo` command."""

import signal
import sys
from typing import TYPE_CHECKING

import click

from app.cli.options import ID, json_option, pass_service
from app.cli.output import print_json, print_status, show_live_display

if TYPE_CHECKING:
    from app.cli.client import ApiClient


@click.command()
@click.option(
    "--seconds",
    type=click.IntRange(1, 1800),
    default=60,
    show_default=True,
    help="How long to start new runs.",
)
@click.option(
    "--prefix",
    type=ID,
    default="demo",
    show_default=True,
    help="The id prefix of the demo's tenants, agents and account.",
)
@click.option("--yes", is_flag=True, help="Skip confirmation if the service has real accounts.")
@json_option
@pass_service
def demo(service: ApiClient, seconds: int, prefix: str, yes: bool, as_json: bool) -> None:
    """Watch four tenants share a small simulated quota.

    Requires the operator's key and a service on this machine, such as `warmloop dev`. It costs
    nothing: its agents are restricted to one account, backed by a simulator that it starts.
    """
    from app.cli.demo import dashboard
    from app.cli.demo.environment import DemoEnvironment
    from app.cli.demo.load_generator import LoadGenerator

    environment = DemoEnvironment(service, prefix)
    environment.check_preconditions()
    if not yes and environment.has_real_accounts():
        _confirm_real_accounts(prefix)
    # Handle SIGTERM like SIGINT, so that cleanup runs.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(
        lambda: signal.signal(signal.SIGTERM, previous_handler)
    )
    with environment.provision() as simulator:
        print_status(
            f"Sending {seconds} s of simulated traffic. Watch at {service.url}/console/capacity"
        )
        load_generator = LoadGenerator(service, environment.scenario, seconds)
        with show_live_display(lambda: dashboard.render_dashboard(load_generator)):
            load_generator.generate_load()
        report = dashboard.build_report(load_generator, simulator.bill(), f"{service.url}/console")
    if as_json:
        print_json(report)
    else:
        dashboard.print_report(report)
    load_generator.raise_for_failures()


def _confirm_real_accounts(prefix: str) -> None:
    warning = (
        "This service has real accounts. The demo will not use them, but its tenants "
        f"{prefix}-* will stay, with their runs."
    )
    if not sys.stdin.isatty():
        raise click.UsageError(f"{warning} Pass --yes to continue.")
    if not click.confirm(f"{warning} Continue?", err=True):
        raise click.Abort
