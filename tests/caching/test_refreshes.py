"""Cache refreshes during idle time, simulated with the provider's clock and backdated rows."""

import pytest

from app.simulator.client import Fault, Reply, Settings, filler, tool_use
from tests.harness.waiting import wait_until

HISTORY = filler(20_000, seed=1)
REFRESH_DUE_SECONDS = 281

BACKDATE_SESSIONS_SQL = """
UPDATE sessions SET
    refresh_at = refresh_at - %(seconds)s * interval '1 second',
    refreshed_until = greatest(refreshed_until - %(seconds)s, 0),
    memory = jsonb_set(memory::jsonb, '{last_call}',
        memory::jsonb -> 'last_call' || jsonb_build_object(
        'sent_at', (memory #>> '{last_call,sent_at}')::float - %(seconds)s,
        'warm_until', (memory #>> '{last_call,warm_until}')::float - %(seconds)s))::json
WHERE tenant_id = %(tenant)s
"""
DUE_SOON_QUERY = """
SELECT 1 FROM sessions WHERE tenant_id = %s AND refresh_at < now() + interval '100 seconds'
"""


@pytest.fixture
def agent(tenant_env):
    tenant_env.model.configure(Settings(record_requests=True))
    return tenant_env.put_agent(system=filler(2000))


@pytest.fixture
def advance_time(stack, tenant_env):
    def advance_time(seconds):
        """Advance time by `seconds`, and wait until every due refresh is sent or skipped."""
        tenant_env.model.advance(seconds)
        stack.sql(BACKDATE_SESSIONS_SQL, {"seconds": seconds, "tenant": tenant_env.tenant})
        wait_until(lambda: not stack.sql(DUE_SOON_QUERY, [tenant_env.tenant]))

    return advance_time


def list_refreshes(api):
    return api.calls(purpose="refresh")


def test_named_session_is_kept_warm_while_idle(api, agent, model, advance_time):
    first = api.run(agent, HISTORY, session_id="chat", user="ann")
    advance_time(REFRESH_DUE_SECONDS)
    advance_time(50)
    second = api.run(agent, "And then?", session_id="chat")

    (refresh,) = list_refreshes(api)
    assert (refresh.session_id, refresh.user, refresh.run_id) == ("chat", "ann", None)
    assert (refresh.cache_write_tokens, refresh.output_tokens) == (0, 0)
    assert second.usage.cache_read_tokens == first.usage.cache_write_tokens
    assert api.get_run(first).cost_usd == first.cost_usd
    assert api.get_usage().totals.cost_usd == float(model.bill().cost_usd)


def test_session_without_traffic_history_is_refreshed_at_most_twice(api, agent, advance_time):
    api.run(agent, HISTORY, session_id="chat")
    for _ in range(4):
        advance_time(REFRESH_DUE_SECONDS)

    assert len(list_refreshes(api)) == 2


@pytest.mark.parametrize(
    ("input", "session_id", "fields"),
    [
        (HISTORY, None, {}),
        ("A tail too short to be worth it", "chat", {}),
        (HISTORY, "chat", {"cache_lifetime": "5m"}),
        (HISTORY, "chat", {"prompt_cache_level": 1}),
    ],
    ids=["unnamed", "short tail", "pinned", "history not cached"],
)
def test_ineligible_session_is_not_refreshed(
    tenant_env, api, advance_time, input, session_id, fields
):
    api.run(tenant_env.put_agent(system=filler(2000), **fields), input, session_id=session_id)
    advance_time(REFRESH_DUE_SECONDS)

    assert list_refreshes(api) == []


def test_exhausted_budget_stops_refreshes(tenant_env, api, agent, advance_time):
    api.run(agent, HISTORY, session_id="chat")
    tenant_env.admin.put_tenant(tenant_env.tenant, monthly_budget_usd=0.01)
    advance_time(REFRESH_DUE_SECONDS)

    assert list_refreshes(api) == []


def test_refreshes_count_toward_the_budget(stack, tenant_env, api, agent, advance_time):
    tenant_env.admin.put_tenant(tenant_env.tenant, monthly_budget_usd=100)
    api.run(agent, HISTORY, session_id="chat")
    advance_time(REFRESH_DUE_SECONDS)

    (spent,) = stack.sql("SELECT cost_usd FROM spend WHERE tenant_id = %s", [tenant_env.tenant])
    assert len(list_refreshes(api)) == 1
    assert spent.cost_usd == tenant_env.model.bill().cost_usd


@pytest.mark.parametrize("waits_for", ["a tool", "an approval"])
def test_a_waiting_run_is_kept_warm(tenant_env, api, model, tools, advance_time, waits_for):
    slow = tools.add("slow", hang=waits_for == "a tool")
    tool = slow.tool(approval=waits_for == "an approval")
    agent = tenant_env.put_agent(system=filler(2000), tools=[tool])
    model.script(Reply(content=[tool_use(slow.name)]), "Done")
    run = api.start_run(agent, HISTORY)
    with api.open_events(run) as stream:
        stream.read_until("tool.called")
    for _ in range(3):
        advance_time(REFRESH_DUE_SECONDS)
    slow.release()
    for approval in api.list_approvals():
        api.decide_approval(approval.id, "approve")

    assert api.wait_for(run).usage.cache_read_tokens > 22_000
    assert len(list_refreshes(api)) == 3


def get_written_ttls(call):
    return {"5m": call.cache_write_5m_tokens > 0, "1h": call.cache_write_1h_tokens > 0}


def test_agent_can_pin_the_1h_ttl(tenant_env, api, model):
    api.run(tenant_env.put_agent(system=filler(2000), cache_lifetime="1h"))

    assert get_written_ttls(model.calls()[0]) == {"5m": False, "1h": True}


def test_uses_1h_ttl_when_thinking_budget_prevents_refresh(tenant_env, api, model):
    thinking = {"type": "enabled", "budget_tokens": 1024}
    agent = tenant_env.put_agent(
        system=filler(2000), models=["claude-sonnet-4-6"], thinking=thinking
    )
    api.run(agent, HISTORY, session_id="chat")
    api.run(agent, filler(20_000, seed=2))

    named, unnamed = map(get_written_ttls, model.calls())
    assert (named, unnamed) == ({"5m": False, "1h": True}, {"5m": True, "1h": False})


def test_uses_1h_ttl_after_an_endpoint_rejects_a_refresh(api, agent, model, advance_time):
    api.run(agent, HISTORY, session_id="one")
    model.script(Fault(status=400, message="max_tokens: must be at least 1"))
    advance_time(REFRESH_DUE_SECONDS)
    api.run(agent, filler(20_000, seed=2), session_id="two")

    assert [call.outcome for call in list_refreshes(api)] == ["invalid"]
    assert get_written_ttls(model.calls()[-1]) == {"5m": False, "1h": True}


@pytest.fixture
def make_agent_with_history(stack, tenant_env, api, agent):
    def make(count, minutes_apart):
        """Return an agent with `count` past one-call runs, which no worker has sampled yet."""
        for _ in range(count):
            api.run(agent, "Hi")
        new_agent = tenant_env.put_agent(system=filler(2000, seed=3))
        stack.sql(
            """UPDATE runs SET agent = %(heir)s, created_at = at, finished_at = at
               FROM (SELECT id, now() - row_number() OVER (ORDER BY id DESC) * %(gap)s::interval
                     FROM runs WHERE agent = %(agent)s) past(id, at) WHERE runs.id = past.id""",
            {"heir": new_agent, "agent": agent, "gap": f"{minutes_apart} minutes"},
        )
        return new_agent

    return make


def test_a_rarely_used_one_call_agent_pays_no_write_premium(api, make_agent_with_history):
    usage = api.run(make_agent_with_history(6, minutes_apart=3000), HISTORY).usage

    assert usage.cache_write_tokens == 0
    assert usage.input_tokens > 22_000


def test_a_shared_prefix_is_refreshed_at_the_operators_cost(
    stack, tenant_env, api, model, make_agent_with_history
):
    agent = make_agent_with_history(3, minutes_apart=7)
    api.run(agent, "Hi")
    account_filter = "WHERE account_id = %s"
    wait_until(
        lambda: stack.sql(f"SELECT 1 FROM warm_prefixes {account_filter}", [tenant_env.account.id])
    )
    model.advance(REFRESH_DUE_SECONDS)
    stack.sql(
        f"UPDATE warm_prefixes SET refresh_at = now() {account_filter}", [tenant_env.account.id]
    )

    (refresh,) = wait_until(lambda: tenant_env.admin.calls(agent=agent, purpose="refresh"))
    model.advance(140)
    assert api.run(agent, "Hi").usage.cache_read_tokens == refresh.cache_read_tokens > 2000
    assert list_refreshes(api) == []
    groups = tenant_env.admin.get_usage(agent=agent, group_by="tenant").groups
    assert {group.key for group in groups} == {tenant_env.tenant, "(operator)"}


@pytest.mark.parametrize("change", ["account withdrawn", "agent archived"])
def test_session_with_removed_account_or_archived_agent_is_not_refreshed(
    tenant_env, api, agent, advance_time, change
):
    api.run(agent, HISTORY, session_id="chat")
    if change == "agent archived":
        tenant_env.admin.post(f"/v1/admin/agents/{agent}/archive")
    else:
        tenant_env.put_agent(agent, system=filler(2000), accounts=[tenant_env.add_account().id])
    advance_time(REFRESH_DUE_SECONDS)

    assert list_refreshes(api) == []


def test_uses_1h_ttl_for_long_waits_when_refresh_is_impossible(
    stack, tenant_env, api, model, tools, advance_time
):
    approval_tool = tools.add("ask")
    fields = {
        "system": filler(2000),
        "tools": [approval_tool.tool(approval=True)],
        "output_schema": {"type": "object"},
    }
    agent, new_agent = tenant_env.put_agent(**fields), tenant_env.put_agent(**fields)
    model.script(
        *[Reply(content=[tool_use(approval_tool.name)])] * 3, Reply(content="{}", times=None)
    )
    runs = [api.wait_for(api.start_run(agent, HISTORY), "waiting") for _ in range(3)]
    advance_time(600)
    for approval in api.list_approvals():
        api.decide_approval(approval.id, "approve")
    assert {api.wait_for(run).status for run in runs} == {"completed"}
    stack.sql("UPDATE runs SET agent = %s WHERE agent = %s", [new_agent, agent])  # Not sampled yet.
    api.run(new_agent, HISTORY)

    assert get_written_ttls(model.calls()[-1]) == {"5m": False, "1h": True}
