"""Operator reports separate equal names of different tenants, and omit simulated tenants."""

import csv

from hypothesis import given, settings
from hypothesis import strategies as st

from app.billing.reports.group_names import OTHER, format_name, parse_name
from tests.harness import MODEL


def test_two_tenants_users_and_agents_of_one_name_are_separate_groups(tenant_env, admin, agent):
    tenants = sorted(admin.put_tenant() for _ in range(2))
    for tenant in tenants:
        api = tenant_env.create_client(tenant)
        api.run(agent, user="ann")
        api.put("/v1/prompts/own", text="Help.")
        api.put("/v1/agents/own", prompt="own", models=[MODEL])
        api.run("own", user="ann")
    since = {"from": tenant_env.create_client(tenants[0]).calls()[-1].ended_at}

    def get_groups(by, **params):
        groups = admin.get_usage(group_by=by, **since, **params).groups
        return sorted((group.key, group["keys"].get("tenant"), group.calls) for group in groups)

    assert get_groups("user", agent=agent) == [(f"{t}/ann", t, 1) for t in tenants]
    assert get_groups("user", agent=agent, top=5) == get_groups("user", agent=agent)
    assert get_groups("agent", agent="own") == [(f"{t}/own", t, 1) for t in tenants]
    assert get_groups("version", agent="own") == [(f"{t}/own@1", t, 1) for t in tenants]
    assert get_groups("user,agent", agent="own") == [(f"{t}/ann/own", t, 1) for t in tenants]
    assert get_groups("agent", agent=agent) == [(agent, None, 2)]
    assert get_groups("user", tenant=tenants[0]) == [("ann", None, 2)]
    query = {"group_by": "user", "agent": agent, "format": "csv"}
    rows = csv.DictReader(admin.request("GET", "/v1/usage/summary", params=query).text.splitlines())
    assert sorted((row["tenant"], row["user"]) for row in rows) == [(t, "ann") for t in tenants]


def test_a_user_named_like_a_placeholder_is_escaped(api, agent):
    for user, word_count in {"(other)": 900, "(none)": 600, None: 300, "ann": 1}.items():
        api.run(agent, "word " * word_count, user=user)

    groups = api.get_usage(group_by="user", top=3).groups

    assert [group.key for group in groups] == [r"\(other)", r"\(none)", "(none)", "(other)"]
    users = [[call.user for call in api.calls(user=group.key)] for group in groups[:3]]
    assert users == [["(other)"], ["(none)"], [None]]


@settings(derandomize=True, deadline=None)
@given(st.none() | st.text() | st.from_regex(r"\\*\((none|other|operator)\)", fullmatch=True))
def test_every_name_can_be_used_as_a_filter(value):
    assert parse_name(format_name(value)) == value
    assert format_name(value) != OTHER


def test_simulated_tenant_is_omitted_from_operator_reports(tenant_env, admin, api, agent):
    admin.put_tenant(tenant_env.tenant, simulated=True)
    api.run(agent)
    tenant_env.create_client().run(agent)

    def count_calls(client, **params):
        call_count = client.get_usage(agent=agent, **params).totals.calls
        assert len(client.calls(agent=agent, **params)) == call_count
        return call_count

    assert (
        count_calls(admin) == count_calls(api) == count_calls(admin, tenant=tenant_env.tenant) == 1
    )
    assert count_calls(admin, include_simulated=True) == 2
