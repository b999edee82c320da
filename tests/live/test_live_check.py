"""`make test-live`, against the simulator."""

import json
import re
import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import pytest
from click.testing import CliRunner

from app.providers.accounts.schemas import AccountSettings
from app.simulator.client import Fault, Reply, Settings
from tests.docs.pages import DOCS, ROOT, read
from tests.harness import MODEL
from tests.harness.environment import build_clean_environment
from tests.live.command import create_provider, main
from tests.live.runner import CHECKS, UNTESTABLE, Context, run_checks

LONG_CHECKS = {"refresh-renews-ttl", "1h-marker-on-5m-entry"}


@pytest.fixture
def model(stack):
    return stack.provider.for_key()


@pytest.fixture
def run_on_stack(stack, model, capsys):
    """Run checks on the shared stack, and return the exit status and the output."""

    def run(*names, account=None, model_id=MODEL, cap_usd="0.99", sleep=model.advance):
        account = AccountSettings(base_url=model.url, **account or {"api_key": model.key})
        provider = create_provider(account, model_id, Decimal(cap_usd))
        context = Context(provider, allows_long_waits=True, stack=stack, sleep=sleep)
        with closing(provider), context:
            return run_checks(context, names), capsys.readouterr().out

    return run


def invoke_command(model, *arguments, key=None):
    arguments = ["--api-key-file", "-", "--base-url", model.url, *arguments]
    return CliRunner().invoke(main, arguments, input=model.key if key is None else key)


def find_names(output, result):
    return set(re.findall(rf"^{result} +([\w-]+):", output, re.MULTILINE))


def assert_spend_matches_bill(output, model):
    assert f"Spent ${model.bill().cost_usd:.4f} of" in output


def test_the_command_tests_only_the_account_that_it_is_given(stack, model, monkeypatch):
    other = stack.provider.for_key()
    monkeypatch.setenv("ANTHROPIC_API_KEY", other.key)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", other.url)

    result = invoke_command(model, key=f"{model.key}\n")

    assert result.exit_code == 0, result.output
    assert find_names(result.output, "holds") == CHECKS.keys() - LONG_CHECKS
    assert find_names(result.output, "not tested") == UNTESTABLE.keys() | LONG_CHECKS
    assert_spend_matches_bill(result.output, model)
    assert other.calls() == []


def test_every_check_holds_on_bedrock_with_access_keys(run_on_stack, model):
    model.configure(Settings(aws_secret_key="aws-secret"))
    keys = {"access_key_id": model.key, "secret_access_key": "aws-secret"}
    aws = {"region": "eu-west-1", "inference_profile": "eu", **keys}

    status, output = run_on_stack(account={"kind": "bedrock", "aws": aws})

    assert status == 0, output
    assert find_names(output, "holds") == CHECKS.keys() - {"look-back-over-tools"}
    assert_spend_matches_bill(output, model)


def test_bedrock_takes_an_api_key_or_a_file_of_access_keys(model, tmp_path):
    keys_file = tmp_path / "keys.json"
    keys_file.write_text(json.dumps({"access_key_id": model.key, "secret_access_key": "secret"}))
    options = ["--aws-region", "us-east-1", "--inference-profile", "global", "--only", "refresh"]

    with_api_key = invoke_command(model, *options)
    model.configure(Settings(aws_secret_key="secret"))
    options += ["--aws-keys-file", str(keys_file), "--base-url", model.url]
    with_access_keys = CliRunner().invoke(main, options)

    assert (with_api_key.exit_code, with_access_keys.exit_code, model.bill().calls) == (0, 0, 6)


def test_a_gateway_without_a_cache_or_headers_is_reported(run_on_stack, model):
    model.configure(Settings(rate_limit_headers=False))
    model.script(Reply(quirks=["no_cache_fields"], times=None))
    violated = {"cache-read", "rate-limit-headers", "session-cache", "direct-connection"}

    status, output = run_on_stack(*violated, "tool-loop", "ledger")

    assert status == 1
    assert find_names(output, "does not hold") == violated
    assert find_names(output, "holds") == {"tool-loop", "ledger"}
    assert "Observed: on first use, 0 tokens were read and 0 written" in output


def test_a_rejected_refresh_is_reported_without_the_key(run_on_stack, model):
    rejection = Fault(status=400, message=f"max_tokens must be positive for {model.key}")
    model.script(rejection, match='"max_tokens": 0')

    status, output = run_on_stack("refresh")

    assert (status, find_names(output, "does not hold")) == (1, {"refresh"})
    assert "max_tokens must be positive for [key]" in output


def test_a_cache_that_expires_early_is_reported(run_on_stack, model):
    status, output = run_on_stack("refresh-renews-ttl", sleep=lambda _: model.advance(301))

    assert status == 1
    assert "Observed: 210 s after a refresh, 0 tokens were read" in output


def test_no_call_is_made_that_could_exceed_the_cap(run_on_stack, model):
    status, output = run_on_stack(cap_usd="0.05")

    assert status == 3, output
    assert find_names(output, "does not hold") == set()
    assert {"direct-connection", "tool-loop"} <= find_names(output, "not tested")
    assert "--max-usd leaves" in output
    assert 0 < model.bill().cost_usd <= Decimal("0.05")
    assert_spend_matches_bill(output, model)


def test_a_call_without_usage_keeps_its_reservation(run_on_stack, model):
    model.script(Fault(kind="garbage"))

    status, output = run_on_stack("cache-read")

    assert status == 3
    assert "no usable usage report" in output
    assert Decimal(re.search(r"Spent \$(\S+)", output)[1]) > Decimal("0.03")


def test_a_provider_error_is_retried_and_is_no_violation(run_on_stack, model):
    model.script(Fault(status=529, retry_after=0, times=4))

    status, output = run_on_stack("empty-text", "refresh", "cache-read")

    assert status == 3
    assert find_names(output, "not tested") == {"cache-read"}
    assert find_names(output, "holds") == {"empty-text", "refresh"}


def test_rejected_key_ends_the_command_after_one_call(model):
    model.configure(Settings(revoked=True))

    result = invoke_command(model)

    assert (result.exit_code, len(model.calls())) == (3, 1)
    assert "the provider returned 401" in result.output


def test_the_key_can_be_typed_at_a_prompt(model):
    options = ["--ask-key", "--base-url", model.url, "--only", "empty-text"]

    result = CliRunner().invoke(main, options, input=f"{model.key}\n")

    assert (result.exit_code, model.bill().calls) == (0, 1)
    assert model.key not in result.output


def test_command_without_an_account_prints_usage_and_makes_no_call(model):
    env = build_clean_environment() | {
        "ANTHROPIC_API_KEY": model.key,
        "ANTHROPIC_BASE_URL": model.url,
    }
    command = [sys.executable, "-m", "tests.live"]

    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    with_only_a_url = CliRunner().invoke(main, ["--base-url", model.url], env=env)

    assert (result.returncode, with_only_a_url.exit_code, model.calls()) == (2, 2, [])
    assert "--api-key-file" in result.stderr
    assert "Give one of --api-key-file" in with_only_a_url.output


@pytest.mark.parametrize(
    ("arguments", "key", "expected"),
    [
        (["--model", "unpriced"], None, "has no built-in price"),
        (["--aws-region", "us-east-1"], None, "--inference-profile"),
        (["--ask-key"], None, "Give one of"),
        ([], "\n", "is empty"),
        ([], "first-secret\nsecond-secret", "api_key: "),
    ],
)
def test_invalid_options_are_reported(model, arguments, key, expected):
    result = invoke_command(model, *arguments, key=key)

    assert (result.exit_code, model.calls()) == (2, [])
    assert expected in result.output
    assert "-secret" not in result.output


def test_docs_list_every_check():
    page = read(DOCS / "live-check.md")

    assert [name for name in [*CHECKS, *UNTESTABLE] if f"`{name}`" not in page] == []
