"""The `warmloop plan` command."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from app.cli.errors import ApiResponseError
from app.cli.options import create_client, json_option, omit_none, service_options
from app.cli.output import format_table, print_json

if TYPE_CHECKING:
    from app.cli.client import ApiClient, Json

_WORKLOAD_FIELDS = (
    "prefix_tokens",
    "opening_tokens",
    "tokens_per_call",
    "calls",
    "output_tokens",
    "seconds_per_call",
    "max_tokens",
)
_COLUMNS = {
    "route": "<",
    "cache": "<",
    "sessions": ">",
    "calls/min": ">",
    "bound by": "<",
    "$/session": ">",
}


@click.command()
@click.option("--agent", help="Plan from this agent's recorded runs, on the running service.")
@click.option("--tenant", help="The agent's owner, if it is not a shared one.")
@click.option("--model", help="[default: the agent's, or claude-sonnet-5-5]")
@click.option("--prefix-tokens", type=int, help="Tools and system prompt.")
@click.option("--opening-tokens", type=int, help="Tokens that the first call adds.")
@click.option("--tokens-per-call", type=int, help="Tokens that each later call adds.")
@click.option("--calls", type=int, help="Calls per session.")
@click.option("--output-tokens", type=int, help="Output tokens per call.")
@click.option("--seconds-per-call", type=float, help="The interval between call starts.")
@click.option("--max-tokens", type=int, help="Each call's max_tokens, reserved against --tpm.")
@click.option("--rpm", type=click.IntRange(1), help="Requests a minute.")
@click.option("--itpm", type=click.IntRange(1), help="Input tokens a minute.")
@click.option("--otpm", type=click.IntRange(1), help="Output tokens a minute.")
@click.option("--tpm", type=click.IntRange(1), help="Tokens a minute, as Bedrock counts them.")
@json_option
@service_options
def plan(url: str | None, key: str | None, as_json: bool, **options: Any) -> None:
    """Estimate how many sessions a quota supports.

    Also estimates their cost. With workload and limit options, it needs no service. Otherwise it
    queries one, with the operator's key.

    \b
    warmloop plan --prefix-tokens 12000 --tokens-per-call 2500 --calls 40 \\
        --output-tokens 700 --seconds-per-call 6 --rpm 1000 --itpm 2000000 --otpm 400000
    """
    workload = omit_none(**{name: options[name] for name in _WORKLOAD_FIELDS})
    limits = omit_none(
        requests=options["rpm"],
        input_tokens=options["itpm"],
        output_tokens=options["otpm"],
        tokens=options["tpm"],
    )
    model = options["model"] or (None if options["agent"] else "claude-sonnet-5-5")
    if not workload and not options["agent"]:
        raise click.UsageError("Pass workload options, or --agent.")
    if limits and not options["agent"]:
        result = _plan_locally(workload, limits, str(model))
    else:
        body = omit_none(
            agent=options["agent"],
            tenant=options["tenant"],
            models=[model] if model else None,
            limits=limits or None,
        )
        result = _plan_remotely(create_client(url, key), body, workload)
    if as_json:
        print_json(result)
    else:
        _print_plan(result)


def _plan_remotely(service: ApiClient, body: Json, workload_fields: Json) -> Any:
    """Request a plan from the service. `workload_fields` override the agent's recorded workload."""
    request_plan = partial(service.send, "POST", "/v1/admin/plan")
    if not workload_fields:
        return request_plan(body)
    try:
        recorded = request_plan(body)["workload"] if "agent" in body else {}
    except ApiResponseError as error:
        if error.code != "no_traffic":
            raise
        recorded = {}
    return request_plan(body | {"workload": recorded | workload_fields})


def _plan_locally(
    workload_fields: dict[str, Any], limits: dict[Any, int], model: str
) -> dict[str, Any]:
    from pydantic import ValidationError

    from app.billing.price_table import PriceTable, load_builtin_prices
    from app.core import clock
    from app.core.schemas import format_validation_errors
    from app.scheduling import planner

    if (price := PriceTable(load_builtin_prices()).find(model, clock.now())) is None:
        raise click.UsageError(f"There is no built-in price for {model}.")
    try:
        workload = planner.Workload(**workload_fields)
    except ValidationError as error:
        raise click.UsageError(format_validation_errors(error.errors()).replace("_", "-")) from None
    capacity = planner.plan_capacity(workload, limits, price).model_dump(mode="json")
    route = {"account": None, "model": model, "limits": limits, **capacity}
    return {"workload": workload.model_dump(), "routes": [route]}


def _print_plan(result: dict[str, Any]) -> None:
    workload = omit_none(**result["workload"])
    click.echo(", ".join(f"{name} {value:,}" for name, value in workload.items()) + "\n")
    # Only a combined token limit reserves `max_tokens`, which limits bursts below the average.
    has_burst = any("tokens" in route["limits"] for route in result["routes"])
    rows = []
    for route in result["routes"]:
        name = "/".join(filter(None, [route["account"], route["model"]]))
        for label, estimate in (("off", route["uncached"]), ("on", route["cached"])):
            values = (estimate["sessions"], estimate["calls_per_minute"], estimate["binding"])
            burst = ["?" if estimate["burst"] is None else estimate["burst"]] if has_burst else []
            cells = ["?" if value is None else value for value in values]
            rows.append([name, label, *cells, f"{estimate['usd_per_session']:.4f}", *burst])
    click.echo(format_table(_COLUMNS | ({"burst": ">"} if has_burst else {}), rows))
