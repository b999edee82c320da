import pytest

from app.simulator.client import Fault, Limits, Reply
from tests.harness import MODEL


def check_account(tenant_env, **body):
    return tenant_env.admin.post(f"/v1/admin/accounts/{tenant_env.account.id}/check", **body)


def test_a_check_writes_then_reads_and_bills_the_operator(tenant_env, model, admin):
    model.set_limits(Limits(input_tokens_per_minute=900_000))

    first, second = check_account(tenant_env), check_account(tenant_env, model="claude-haiku-4-5")

    for result in (first, second):
        write, read = result.calls
        assert (result.ok, result.problem, result.limits.input_tokens) == (True, None, 900_000)
        assert (write.cache_read_tokens, read.cache_write_tokens) == (0, 0)
        assert read.cache_read_tokens == write.cache_write_tokens > 4096
    billed = admin.get_usage(account=tenant_env.account.id, group_by="tenant,purpose").groups
    assert [(group.key, group.calls) for group in billed] == [("(operator)/check", 4)]
    assert billed[0].cost_usd == pytest.approx(float(model.bill().cost_usd))


def test_check_reports_the_problem(tenant_env, model):
    model.script(Reply(quirks=["no_cache_fields"], usage={"cache_read_input_tokens": 0}, times=2))
    uncached = check_account(tenant_env, model=MODEL)
    model.script(Fault(status=401))
    rejected = check_account(tenant_env)

    assert (uncached.ok, "Nothing was cached" in uncached.problem) == (False, True)
    assert (rejected.ok, rejected.calls, "unauthorized" in rejected.problem) == (False, [], True)
