"""`warmloop demo` on a service whose existing account and agent represent production data."""

import json
import signal

import pytest

from tests.cli.support import Terminal
from tests.harness.api import generate_unique_id
from tests.harness.waiting import wait_until


@pytest.fixture
def prefix():
    return generate_unique_id("demo")


def assert_cleaned_up(admin, prefix):
    agents = [a for a in admin.get("/v1/agents", limit=1000).data if a.id.startswith(prefix)]
    runs = [run for agent in agents for run in admin.get("/v1/runs", agent=agent.id).data]
    assert [agent.archived for agent in agents] == [True] * 3
    assert admin.request("GET", f"/v1/admin/accounts/{prefix}-simulator").status_code == 404
    assert runs
    assert all(run.finished_at for run in runs)


@pytest.mark.slow
def test_demo_can_be_interrupted_and_rerun_without_using_real_accounts(cli, make_stack):
    tenant_env = make_stack().create_tenant_env()
    admin, real_account = tenant_env.admin, tenant_env.add_account(reserved=False)
    unrestricted_agent = tenant_env.put_agent(accounts=None)

    with Terminal(admin, "demo") as terminal:
        terminal.wait_for_text("This service has real accounts")
        terminal.send_line("y")
        terminal.wait_for_text("input tokens free")
        assert "Another demo is running" in cli(admin, "demo", "--yes").stderr
        concurrent_run = tenant_env.api.run(unrestricted_agent)
        wait_until(lambda: terminal.output and admin.get("/v1/runs", status="stalled").data, 60)
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait() == -signal.SIGINT
    assert_cleaned_up(admin, "demo")
    before = admin.get_usage(account="demo-simulator").totals

    result = cli(admin, "demo", "--seconds", 1, "--yes", "--json")

    report, billed = json.loads(result.stdout), admin.get_usage(account="demo-simulator").totals
    totals = report["totals"]
    assert (result.exit_code, totals["failed"], report["rate_limit_errors"]) == (0, 0, 0)
    assert totals["calls"] == billed.calls - before.calls > totals["completed"] > 0
    assert totals["cost_usd"] == pytest.approx(billed.cost_usd - before.cost_usd, abs=1e-5)
    assert totals["cached_share"] > 0.5
    assert "demo-simulator" not in {
        group.key for group in admin.get_usage(group_by="account").groups
    }
    assert report["console"] == f"{admin.url}/console"
    assert_cleaned_up(admin, "demo")
    assert len(real_account.model.calls()) + len(tenant_env.model.calls()) == 1
    assert (concurrent_run.status, tenant_env.api.calls(account="demo-simulator")) == (
        "completed",
        [],
    )


def test_real_accounts_require_confirmation(cli, tenant_env, admin, prefix):
    result = cli(admin, "demo", "--prefix", prefix)

    assert (result.exit_code, "--yes" in result.stderr) == (2, True)
    assert admin.request("GET", f"/v1/admin/tenants/{prefix}-acme").status_code == 404


@pytest.mark.parametrize("resource_type", ["account", "prompt", "agent", "tenant"])
def test_demo_does_not_overwrite_existing_resources(cli, tenant_env, admin, prefix, resource_type):
    {
        "account": lambda: tenant_env.add_account(id=f"{prefix}-simulator"),
        "prompt": lambda: admin.put_prompt(f"{prefix}-support", text="Ours"),
        "agent": lambda: tenant_env.put_agent(f"{prefix}-support", prompt=tenant_env.agent),
        "tenant": lambda: admin.create_key(admin.put_tenant(f"{prefix}-globex")),
    }[resource_type]()

    result = cli(admin, "demo", "--prefix", prefix, "--yes")

    assert (result.exit_code, f"The {resource_type} '{prefix}-" in result.stderr) == (1, True)
    assert admin.request("GET", f"/v1/admin/tenants/{prefix}-acme").status_code == 404


def test_tenant_agent_cannot_shadow_the_demo_agent(cli, tenant_env, admin, prefix):
    """A tenant's agent has no `accounts`, so it would run on a real account."""
    tenant = admin.put_tenant(f"{prefix}-acme")
    impersonating_client = admin.with_key(admin.post(f"/v1/admin/tenants/{tenant}/tokens").token)
    impersonating_client.put(
        f"/v1/agents/{prefix}-support", prompt=tenant_env.agent, models=["claude-sonnet-5-5"]
    )

    result = cli(admin, "demo", "--prefix", prefix, "--yes")

    assert (result.exit_code, f"The tenant '{tenant}'" in result.stderr) == (1, True)
