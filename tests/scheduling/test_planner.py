import json

import pytest
from click.testing import CliRunner

from app.cli import main
from app.simulator.client import Limits, Settings, filler
from tests.harness import ApiError, wait_until

LONG_SESSION = (
    "--prefix-tokens 12000 --tokens-per-call 2500 --calls 40 --output-tokens 700 "
    "--seconds-per-call 6 --rpm 1000 --itpm 2000000 --otpm 400000"
)


def invoke_plan(arguments):
    return CliRunner().invoke(main, f"plan {arguments}")


def test_a_long_session_is_bound_by_input_uncached_and_by_output_cached():
    (route,) = json.loads(invoke_plan(f"{LONG_SESSION} --json").output)["routes"]

    assert (route["uncached"]["sessions"], route["uncached"]["binding"]) == (3, "input_tokens")
    assert (route["cached"]["sessions"], route["cached"]["binding"]) == (57, "output_tokens")
    assert route["uncached"]["usd_per_session"] == (2_430_000 * 2 + 28_000 * 10) / 1e6


def test_default_output_is_a_table():
    last_line = invoke_plan(LONG_SESSION).output.splitlines()[-1]

    assert last_line.split()[:5] == ["claude-sonnet-5-5", "on", "57", "571.4", "output_tokens"]


def test_missing_option_is_named_in_the_error():
    result = invoke_plan(LONG_SESSION.replace("--calls 40", ""))

    assert result.exit_code == 2
    assert "calls: Field required" in result.output


def test_plan_from_recorded_runs_uses_each_accounts_discovered_limits(
    tenant_env, api, model, tools
):
    model.configure(Settings(tool_calls=3, output_tokens=200))
    model.set_limits(Limits(output_tokens_per_minute=100_000))
    agent = tenant_env.put_agent(
        system=filler(4000), tools=[tools.add("lookup", filler(800)).tool()]
    )
    with pytest.raises(ApiError, match="no_traffic"):
        tenant_env.admin.post("/v1/admin/plan", agent=agent)
    *_, warm_run = (api.run(agent, f"Question {index}") for index in range(2))

    result = json.loads(
        invoke_plan(f"--agent {agent} --url {api.url} --key {tenant_env.admin.key} --json").output
    )

    (route,) = result["routes"]
    assert (result["workload"]["calls"], result["workload"]["output_tokens"]) == (4, 200)
    assert result["workload"]["tokens_per_call"] == pytest.approx(1000, rel=0.1)
    assert (route["account"], route["limits"]["output_tokens"]) == (tenant_env.account.id, 100_000)
    assert (route["cached"]["binding"], route["cached"]["calls_per_minute"]) == (
        "output_tokens",
        500,
    )
    assert route["cached"]["usd_per_session"] == pytest.approx(warm_run.cost_usd, rel=0.05)


def test_options_override_only_their_fields_of_a_recorded_workload(tenant_env, api):
    def get_workload(options):
        connection_options = f"--url {api.url} --key {tenant_env.admin.key} --json"
        return json.loads(
            invoke_plan(f"--agent {tenant_env.agent} {options} {connection_options}").output
        )["workload"]

    sizes = "--prefix-tokens 5 --tokens-per-call 5 --output-tokens 5 --seconds-per-call 5"
    assert get_workload(f"{sizes} --calls 7")["calls"] == 7  # The agent has no traffic yet.
    api.run(tenant_env.agent)

    assert get_workload("--calls 80") == get_workload("") | {"calls": 80}


def test_a_plan_finds_the_limits_of_an_account_that_lists_a_dated_model(tenant_env, api):
    models = ["claude-haiku-4-5-20251001"]
    account = tenant_env.add_account(models=models)
    account.model.set_limits(Limits(output_tokens_per_minute=100_000))
    agent = tenant_env.put_agent(models=models, accounts=[account.id])
    api.run(agent)

    def get_limits():
        (route,) = tenant_env.admin.post("/v1/admin/plan", agent=agent).routes
        return route.limits

    # Workers report limits shortly after a call.
    assert wait_until(get_limits)["output_tokens"] == 100_000
