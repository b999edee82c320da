"""The ledger and its reports."""

from decimal import Decimal

import pytest

from app.simulator.client import Fault, Reply, filler, tool_use
from tests.harness import MODEL

HAIKU = "claude-haiku-5-5"
TOKEN_FIELDS = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"]


def build_reply(input_tokens, **reply):
    return Reply(content="Done", usage={"input_tokens": input_tokens, "output_tokens": 0}, **reply)


def test_the_ledger_equals_the_providers_bill(stack, tenant_env, api, model, tools):
    shared = {"system": filler(1500), "tools": [tools.add("lookup", filler(700)).tool()]}
    agents = [
        tenant_env.put_agent(models=[id], **shared) for id in (MODEL, HAIKU, "claude-fable-5-2")
    ]
    model.script(Fault.overloaded().model_copy(update={"retry_after": 0}))

    started = [api.start_run(agent, context=filler(900)) for agent in agents * 3]
    runs = [api.wait_for(run) for run in started]

    bill, totals = model.bill(), api.get_usage().totals
    assert {run.status for run in runs} == {"completed"}
    assert [totals[kind] for kind in TOKEN_FIELDS] == [getattr(bill, kind) for kind in TOKEN_FIELDS]
    assert (totals.cost_usd, totals.estimated_calls) == (float(bill.cost_usd), 0)
    assert sum(Decimal(str(run.cost_usd)) for run in runs) == bill.cost_usd
    rows = stack.sql("SELECT * FROM calls WHERE tenant_id = %s", [tenant_env.tenant])
    assert {row.request_id: row.cost_usd for row in rows} == {
        call.request_id: call.cost_usd for call in model.calls()
    }


def test_many_small_costs_sum_without_rounding_error(stack, tenant_env, admin, api, model, tools):
    admin.put_tenant(tenant_env.tenant, monthly_budget_usd=100)
    agent = tenant_env.put_agent(models=[HAIKU], tools=[{"type": "clock"}])
    tiny = {"input_tokens": 1, "output_tokens": 0, "cache_read_input_tokens": 0}
    tiny["cache_creation_input_tokens"] = 0
    model.script(Reply(content=[tool_use("current_time")], usage=tiny, times=59))
    model.script(Reply(content="Done", usage=tiny))

    run = api.run(agent)

    counters = "SELECT s.cost_usd, hold_usd FROM spend s JOIN runs USING (tenant_id) WHERE id = %s"
    assert run.cost_usd == api.get_usage().totals.cost_usd == 0.000006
    assert stack.sql(counters, [run.id]) == [{"cost_usd": Decimal("0.000006"), "hold_usd": 0}]


def test_groups_split_the_totals(tenant_env, api, agent, model):
    cheap = tenant_env.put_agent(models=[HAIKU])
    model.script(build_reply(3000), build_reply(2000), build_reply(1000))
    api.run(agent, user="ann")
    api.run(agent)
    api.run(cheap, user="ann")

    def get_groups(by, **filters):
        return [(g.key, g.calls, g.cost_usd) for g in api.get_usage(group_by=by, **filters).groups]

    assert get_groups("tenant") == [(tenant_env.tenant, 3, 0.0101)]
    assert get_groups("user") == [("ann", 2, 0.0061), ("(none)", 1, 0.004)]
    assert get_groups("model") == [(MODEL, 2, 0.01), (HAIKU, 1, 0.0001)]
    assert get_groups("agent") == [(agent, 2, 0.01), (cheap, 1, 0.0001)]
    assert get_groups("model", user="ann", agent=agent) == [(MODEL, 1, 0.006)]


def test_unversioned_alias_returns_json_numbers(stack, api, agent, model):
    model.script(Reply(content="Done", usage={"input_tokens": 100, "cache_read_input_tokens": 300}))
    api.run(agent)

    summary = stack.create_client(None).call(
        "GET", "/usage/summary?window=7d&group_by=model", headers={"X-API-Key": api.key}
    )

    (group,) = summary.groups
    assert (group.key, group.input_tokens, group.cached_share) == (MODEL, 100, 0.75)
    for row in (summary.totals, group):
        assert {type(row[name]) for name in ["calls", "cost_usd", *TOKEN_FIELDS]} == {int, float}
    assert api.get("/usage/calls").data == api.calls()


def test_empty_usage_returns_zero_totals(api):
    summary = api.get_usage(group_by="model")

    assert (set(summary.totals.values()), summary.groups) == ({0}, [])


def test_calls_are_listed_by_time_or_by_cost(api, agent, model):
    model.script(build_reply(2000), build_reply(3000), build_reply(1000))
    medium, expensive, cheap = (api.run(agent) for _ in range(3))

    assert [call.run_id for call in api.calls()] == [cheap.id, expensive.id, medium.id]
    assert [call.run_id for call in api.calls(order="cost")] == [expensive.id, medium.id, cheap.id]
    (call,) = api.calls(session_id=expensive.session_id)
    assert (call.step, call.model, call.purpose, call.estimated) == (1, MODEL, "step", False)


def test_a_period_includes_its_start_and_not_its_end(api, agent):
    api.run(agent)
    api.run(agent)
    second, first = api.calls()

    period = {"from": first.ended_at, "to": second.ended_at}

    assert (api.calls(**period), api.get_usage(**period).totals.calls) == ([first], 1)


def test_tenant_sees_only_its_usage_and_operator_sees_all(tenant_env, admin, api, agent):
    other = tenant_env.create_client()
    api.run(agent)
    other.run(agent)
    other.run(agent)

    assert [client.get_usage(agent=agent).totals.calls for client in (api, other, admin)] == [
        1,
        2,
        3,
    ]
    assert len(admin.get_usage(agent=agent, group_by="tenant").groups) == 2


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("window=week", 422),
        ("window=1h&from=2027-01-01", 422),
        ("from=2027-01-02&to=2027-01-01", 422),
        ("group_by=colour", 422),
        ("from=0001-01-01", 422),
        ("from=2027-01-01", 200),
        ("from=2027-01-01T00:00:00-23:59", 200),
        ("to=1970-01-01&window=9999w", 200),
    ],
)
def test_query_parameters_are_validated(admin, query, status):
    assert admin.request("GET", f"/v1/usage/summary?{query}").status_code == status


def test_groups_outside_the_top_n_are_summed_as_other(api, agent):
    for user, word_count in {"a": 10, "b": 3000, None: 1000, "c": 20}.items():
        api.run(agent, "word " * word_count, user=user)

    all_groups = api.get_usage(group_by="user")
    top = api.get_usage(group_by="user,version", top=2)
    series = api.get_usage(group_by="user", top=1, interval="minute", window="1h")

    assert [(g.key.split("/")[0], g.calls) for g in top.groups] == [
        ("b", 1),
        ("(none)", 1),
        ("(other)", 2),
    ]
    assert top.totals == series.totals == all_groups.totals
    assert {group.key for group in series.groups} == {"b", "(other)"}
