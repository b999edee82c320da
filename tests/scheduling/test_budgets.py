"""Spend exceeds a budget by at most one call, and a sufficient budget blocks no run."""

from collections import Counter

import pytest

from app.simulator.client import Fault, Reply, Settings
from tests.scheduling.support import (
    Gate,
    assert_runs_complete,
    get_outcome,
    start_runs,
    wait_for_runs,
    wait_for_stall,
)

CALL_USD = 0.01
ONE_CENT_REPLY = Reply(
    usage={"input_tokens": 5, "output_tokens": 999},
    quirks=["no_cache_fields"],
    delay=0.1,
    times=None,
)


@pytest.fixture(autouse=True)
def discover_limits(tenant_env):
    """Calls are serialized until the limits are discovered, which would hide races."""
    tenant_env.create_client().run(tenant_env.agent)
    tenant_env.model.clear_calls()


def create_tenant_client(tenant_env, **budgets):
    return tenant_env.create_client(tenant_env.admin.put_tenant(**budgets))


@pytest.mark.parametrize("max_tokens", [1000, 16_384], ids=["tight holds", "loose holds"])
def test_20_concurrent_runs_exceed_a_tenant_budget_by_at_most_one_call(
    tenant_env, model, max_tokens
):
    api = create_tenant_client(tenant_env, monthly_budget_usd=3.5 * CALL_USD)
    model.script(ONE_CENT_REPLY)

    runs = wait_for_runs(api, start_runs(api, tenant_env.put_agent(max_tokens=max_tokens), 20))

    assert Counter(map(get_outcome, runs)) == {"completed": 4, "budget_exceeded": 16}
    assert api.get_usage().totals.cost_usd == float(model.bill().cost_usd) == 4 * CALL_USD


def test_each_user_has_a_separate_budget(tenant_env, agent, model):
    api = create_tenant_client(tenant_env, user_monthly_budget_usd=1.5 * CALL_USD)
    model.script(ONE_CENT_REPLY)

    runs = wait_for_runs(
        api, [run for user in "ab" for run in start_runs(api, agent, 8, user=user)]
    )

    assert Counter(run.user for run in runs if run.status == "completed") == {"a": 2, "b": 2}
    assert {get_outcome(run) for run in runs} == {"completed", "budget_exceeded"}


def test_run_stops_at_its_budget_and_its_session_continues(tenant_env, api, model, tools):
    agent = tenant_env.put_agent(tools=[tools.add().tool()])
    model.configure(Settings(tool_calls=10))
    model.script(ONE_CENT_REPLY)

    run = api.run(agent, budget_usd=2.5 * CALL_USD, session_id="chat")

    assert (get_outcome(run), run.cost_usd) == ("budget_exceeded", pytest.approx(3 * CALL_USD))
    model.configure(Settings(tool_calls=0))
    assert api.run(agent, session_id="chat").status == "completed"


def test_multi_step_runs_respect_a_shared_budget(tenant_env, model, tools):
    api = create_tenant_client(tenant_env, monthly_budget_usd=9.5 * CALL_USD)
    agent = tenant_env.put_agent(tools=[tools.add().tool()], max_tokens=1000)
    model.configure(Settings(tool_calls=20))
    model.script(ONE_CENT_REPLY)

    runs = wait_for_runs(api, start_runs(api, agent, 6))

    assert {get_outcome(run) for run in runs} == {"budget_exceeded"}
    assert model.bill().calls == 10


def test_call_blocked_only_by_budget_holds_waits_for_their_release(tenant_env, agent, model):
    api = create_tenant_client(tenant_env, monthly_budget_usd=0.05)
    model.script(Fault(kind="hang"))
    holder = api.start_run(agent)
    model.wait_for_calls(1, ended=False)

    blocked = api.start_run(agent)

    assert wait_for_stall(api, blocked).reason == "budget_hold"
    model.release()
    assert_runs_complete(api, [holder, blocked])


def test_a_cancelled_calls_hold_is_released(tenant_env, agent, model):
    api = create_tenant_client(tenant_env, monthly_budget_usd=0.05)
    model.script(Fault(kind="hang"))
    holder = api.start_run(agent)
    model.wait_for_calls(1, ended=False)

    api.cancel(holder)

    assert api.run(agent).status == "completed"


def test_large_budget_blocks_no_run_even_with_very_large_max_tokens(tenant_env, model):
    api = create_tenant_client(tenant_env, monthly_budget_usd=100)
    model.script(Fault(kind="hang", times=20))

    runs = start_runs(api, tenant_env.put_agent(max_tokens=1_000_000), 20)

    model.wait_for_calls(20, ended=False)
    model.release()
    assert_runs_complete(api, runs)


def test_queued_backlog_does_not_reserve_budget_ahead_of_interactive_runs(tenant_env, agent):
    gate = Gate(tenant_env)
    api = create_tenant_client(tenant_env, monthly_budget_usd=1)  # Enough for 5,000 calls.
    for run in start_runs(api, agent, 16, "background", priority="background"):
        wait_for_stall(api, run)

    stall = wait_for_stall(api, api.start_run(agent, "interactive"))

    assert stall.reason == "queued"
    gate.open(600, queue_length=17)
    assert "interactive" in gate.get_call_order(3)


def test_exhausted_budget_fails_a_run_without_queueing(tenant_env, agent):
    Gate(tenant_env)
    api = create_tenant_client(tenant_env, monthly_budget_usd=0)

    assert get_outcome(api.wait_for(api.start_run(agent), timeout=10)) == "budget_exceeded"


def test_raising_a_budget_admits_runs_again(tenant_env, agent, model):
    tenant = tenant_env.admin.put_tenant(monthly_budget_usd=0)
    api = tenant_env.create_client(tenant)
    assert (get_outcome(api.run(agent)), model.calls()) == ("budget_exceeded", [])

    tenant_env.admin.put_tenant(tenant, monthly_budget_usd=1)

    assert api.run(agent).status == "completed"
