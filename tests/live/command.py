"""The options of `make test-live`. None has an environment variable."""

import json
import sys
from contextlib import closing
from decimal import Decimal

import click
from pydantic import ValidationError

from app.billing.price_table import PriceTable, load_builtin_prices
from app.core import clock
from app.providers.accounts.schemas import AccountSettings
from tests.harness import MODEL
from tests.live.budget import Budget
from tests.live.prompts import create_turn
from tests.live.provider import CLAUDE_API_URL, Provider, Rejected
from tests.live.results import Incomplete
from tests.live.runner import CHECKS, EXIT_INCOMPLETE, Context, run_checks

AWS_KEY_NAMES = {"access_key_id", "secret_access_key", "session_token"}


@click.command(no_args_is_help=True)
@click.option("--api-key-file", type=click.File(), help="A file with the API key; - is stdin.")
@click.option("--ask-key", is_flag=True, help="Prompt for the API key.")
@click.option("--aws-keys-file", type=click.File(), help="A JSON file with AWS access keys.")
@click.option("--aws-region", help="Use Bedrock, in this region.")
@click.option("--inference-profile", help="For Bedrock: global, a geography such as eu, or none.")
@click.option("--base-url", help=f"[default: {CLAUDE_API_URL}, or the region's]")
@click.option("--model", default=MODEL, show_default=True)
@click.option("--max-usd", type=click.FloatRange(0, 100), default=0.99, show_default=True)
@click.option("--long-waits", is_flag=True, help="Also test cache expiry, for 14 minutes.")
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(CHECKS),
    metavar="CHECK",
    help="Run one check. Repeatable.",
)
def main(model, max_usd, long_waits, only, **account_options):
    """Test Warmloop's assumptions about the provider on one account, at that account's cost.

    \b
    For example: make test-live ARGS="--api-key-file key.txt"
    See docs/live-check.md.
    """
    provider = create_provider(read_account(**account_options), model, Decimal(str(max_usd)))
    with closing(provider), Context(provider, allows_long_waits=long_waits) as context:
        print(f"Testing {model} at {provider.url}\n", flush=True)
        try:
            provider.create_message([create_turn("Say OK.")])
        except (Rejected, Incomplete) as error:
            print(f"Nothing was tested, as the first call failed: {error}", file=sys.stderr)
            sys.exit(EXIT_INCOMPLETE)
        sys.exit(run_checks(context, only))


def create_provider(account, model, cap_usd):
    premium = account.aws.get_premium(model) if account.aws else None
    prices = PriceTable(load_builtin_prices()).with_premium(premium)
    if (price := prices.find(model, clock.now())) is None:
        raise click.UsageError(f"--model {model} has no built-in price, so --max-usd cannot hold.")
    return Provider(account, model, Budget(cap_usd, price))


def read_account(api_key_file, ask_key, aws_keys_file, aws_region, inference_profile, base_url):
    if sum(map(bool, [api_key_file, ask_key, aws_keys_file])) != 1:
        raise click.UsageError("Give one of --api-key-file, --ask-key and --aws-keys-file.")
    if (aws_region or inference_profile or aws_keys_file) and not (
        aws_region and inference_profile
    ):
        raise click.UsageError("Bedrock needs both --aws-region and --inference-profile.")

    fields = {"base_url": base_url}
    if aws_region:
        profile = None if inference_profile == "none" else inference_profile
        keys = read_aws_keys(aws_keys_file) if aws_keys_file else {}
        fields |= {
            "kind": "bedrock",
            "aws": {"region": aws_region, "inference_profile": profile} | keys,
        }
    if not aws_keys_file:
        key = api_key_file.read() if api_key_file else click.prompt("API key", hide_input=True)
        if not key.strip():
            raise click.UsageError("The API key is empty.")
        fields["api_key"] = key.strip()
    try:
        return AccountSettings.model_validate(fields)
    except ValidationError as error:  # Its own text would quote the key.
        messages = (f"{'.'.join(detail['loc'])}: {detail['msg']}" for detail in error.errors())
        raise click.UsageError("; ".join(messages)) from None


def read_aws_keys(file):
    try:
        keys = json.load(file)
    except ValueError:
        keys = None
    if not (
        isinstance(keys, dict) and keys and all(keys.values()) and keys.keys() <= AWS_KEY_NAMES
    ):
        raise click.UsageError(
            "--aws-keys-file must be a JSON object with access_key_id, secret_access_key and, "
            "for temporary keys, session_token."
        )
    return keys
