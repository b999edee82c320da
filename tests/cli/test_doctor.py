"""`warmloop doctor`."""

import json

import pytest

from app.simulator.client import Reply, Settings


def get_check_results(result, check):
    return [entry for entry in json.loads(result.stdout)["checks"] if entry["check"] == check]


def parse_statuses(result):
    return [tuple(line.split()[:2]) for line in result.stdout.splitlines() if line[0] != " "]


def test_doctor_reports_unconfigured_healthy_and_degraded_deployments(cli, make_stack):
    stack = make_stack(workers=0)

    unconfigured = cli(stack.admin, "doctor")
    stack.add_worker()
    tenant_env = stack.create_tenant_env()
    healthy = cli(stack.admin, "doctor")
    stack.valkey.stop()
    degraded = cli(stack.admin, "doctor")

    assert (unconfigured.exit_code, healthy.exit_code, degraded.exit_code) == (5, 0, 5)
    assert parse_statuses(unconfigured)[2:] == [("failed", "workers"), ("failed", "accounts")]
    assert "Start `warmloop worker`" in unconfigured.stdout
    assert [status for status, _ in parse_statuses(healthy)] == ["ok", "ok", "ok", "ok", "skipped"]
    assert "cost money" in healthy.stdout
    assert parse_statuses(degraded) == [("ok", "api"), ("failed", "stores")]
    assert tenant_env.model.calls() == []


def test_cache_check_reports_its_cost(cli, tenant_env, admin, model):
    result = cli(admin, "doctor", "--account", tenant_env.account.id, "--json")

    (cache,), bill = get_check_results(result, "cache"), model.bill()
    assert (cache["status"], bill.calls) == ("ok", 2)
    assert cache["cost_usd"] == pytest.approx(float(bill.cost_usd))
    assert f"cost ${cache['cost_usd']:.4f}" in cache["detail"]


def test_an_endpoint_that_does_not_cache_fails_the_check(cli, tenant_env, admin, model):
    model.script(Reply(content="OK", quirks=["no_cache_fields"], times=2))

    result = cli(
        admin, "doctor", "--account", tenant_env.account.id, "--account", "absent", "--json"
    )

    assert result.exit_code == 5
    assert [
        (entry["status"], bool(entry["advice"])) for entry in get_check_results(result, "cache")
    ] == [
        ("failed", True),
        ("failed", True),
    ]


def test_suspended_account_is_reported(cli, tenant_env, admin, api, agent, model):
    model.configure(Settings(revoked=True))
    api.run(agent)

    output = cli(admin, "doctor").stdout

    assert f"{tenant_env.account.id} is suspended: the provider rejects its key" in output


def test_wrong_secret_key_is_reported(cli, make_stack):
    stack = make_stack()
    tenant_env = stack.create_tenant_env()
    replica = stack.add_api(secret_key="another key of more than 32 characters")

    result = cli(stack.admin.with_replica(replica), "doctor")

    assert result.exit_code == 5
    assert f"{tenant_env.account.id} was saved under another WARMLOOP_SECRET_KEY" in result.stdout
