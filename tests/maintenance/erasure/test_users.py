"""Erasing a user leaves neither their content nor their id, and changes no total."""

import re
from urllib.parse import parse_qs, quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.maintenance.audit_paths import split_at_user
from app.maintenance.pseudonyms import PSEUDONYM_PATTERN
from tests.harness import generate_unique_id
from tests.maintenance.erasure.support import erase_user, import_grant, populate_user, put_provider
from tests.maintenance.retention.support import find_text_locations

ADD_ROLLUP = """
INSERT INTO user_rollups (hours, starts_at, tenant_id, user_id, calls, estimated_calls,
    input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, cost_usd)
VALUES (1, '2020-01-01', %s, %s, 1, 0, 1, 0, 0, 1, 0.5)
"""
ADD_BUDGET_DELIVERY = """
INSERT INTO deliveries (id, tenant_id, webhook_id, event, data)
VALUES (%s, %s, 'desk', 'budget.warning', json_build_object('user', %s::text))
"""
SPEND = "SELECT cost_usd FROM spend WHERE tenant_id = %s ORDER BY 1"


@pytest.mark.parametrize("route", ["user", "user, by the operator", "tenant"])
def test_no_table_or_redis_key_keeps_the_id_or_the_content(stack, tenant_env, api, tools, route):
    name, text = generate_unique_id("ada"), generate_unique_id("text")
    user = f"{name}/é ?#&+@example.com"
    provider = tools.add("oauth")
    put_provider(api, provider)
    api.put("/v1/webhooks/desk", url=tools.add(status=500).url, events=["run.completed"])
    populate_user(tenant_env, api, user, text, session_id=f"{name}-chat")
    api.run(tenant_env.agent, user=user, session_id=f"{name}-old")
    api.delete(f"/v1/sessions/{name}-old")
    populate_user(tenant_env, api, user, text, session_id=f"{name}-new")
    api.request("GET", f"/v1/users/{quote(user, safe='')}/export").raise_for_status()
    stack.sql(ADD_ROLLUP, [tenant_env.tenant, user])
    stack.sql(ADD_BUDGET_DELIVERY, [generate_unique_id("msg"), tenant_env.tenant, user])
    locations = find_text_locations(stack, name, text)
    assert locations >= {"calls", "spend", "user_rollups", "audit_entries", "deliveries", "files"}
    assert any(isinstance(location, bytes) for location in locations)
    totals, spend = api.get_usage().totals, stack.sql(SPEND, [tenant_env.tenant])

    if route == "user":
        erased = erase_user(api, user)
    else:
        params = None if route == "tenant" else {"user": user}
        path = f"/v1/admin/tenants/{tenant_env.tenant}/content"
        erased = tenant_env.admin.call("DELETE", path, params=params)

    assert erased == {"sessions": 2}
    assert find_text_locations(stack, name, text) == set()
    assert [parse_qs(call.body.decode())["token"] for call in provider.calls] == [[f"token-{text}"]]
    assert (api.get_usage().totals, stack.sql(SPEND, [tenant_env.tenant])) == (totals, spend)
    (group,) = api.get_usage(group_by="user").groups
    assert re.match(PSEUDONYM_PATTERN, group.key)
    assert len({call.session_id for call in api.calls()}) == 3
    assert f"/v1/connections/crm?user={group.key}" in [e.path for e in api.get("/v1/audit").data]
    assert not stack.sql(
        "SELECT 1 FROM tombstones WHERE tenant_id = %s AND pseudonym_key <> ''", [tenant_env.tenant]
    )


def test_other_users_are_untouched_and_each_erasure_has_a_new_pseudonym(
    tenant_env, api, agent, tools
):
    put_provider(api, tools.add("oauth"))
    import_grant(api, "ann2", "token")
    other_tenant = tenant_env.create_client()
    other_tenant.run(agent, user="ann")
    api.run(agent, user="ann2", session_id="ann2-chat")
    api.delete("/v1/sessions/ann2-chat")

    for _ in range(2):
        api.run(agent, user="ann")
        erase_user(api, "ann")

    users = sorted(group.key for group in api.get_usage(group_by="user").groups)
    assert [user.partition("-")[0] for user in users] == ["ann2", "erased", "erased"]
    assert [call.user for call in other_tenant.calls()] == ["ann"]
    paths = {entry.path for entry in api.get("/v1/audit").data}
    assert paths >= {"/v1/connections/crm?user=ann2", "/v1/sessions/ann2-chat"}


def test_erasure_does_not_reset_the_monthly_budget(tenant_env, api, agent):
    cost_usd = api.run(agent, user="ann").cost_usd
    tenant_env.admin.put_tenant(tenant_env.tenant, user_monthly_budget_usd=cost_usd / 2)

    erase_user(api, "ann")
    erase_user(api, "ann")

    assert api.run(agent, user="ann").error.code == "budget_exceeded"
    assert api.run(agent, user="bob").status == "completed"


def test_failed_revocation_is_reported_and_the_erasure_completes(api, agent, tools):
    put_provider(api, tools.add(status=503), "down")
    put_provider(api, tools.add(drop=True), "broken")
    put_provider(api, tools.add(), "plain", revoke_url=None)
    put_provider(api, tools.add(), "working")
    for provider in ("down", "broken", "plain", "working"):
        import_grant(api, "ann", "token", provider)
    api.run(agent, user="ann")

    erased = erase_user(api, "ann")

    assert [(failure.code, failure.provider, failure.grants) for failure in erased.failures] == [
        ("revocation_failed", provider, 1) for provider in ("broken", "down", "plain")
    ]
    assert "503" in erased.failures[1].message
    assert api.get("/v1/connections", user="ann").data == api.get("/v1/sessions").data == []
    assert api.get("/v1/audit").data[0].result == erased


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1))
def test_the_user_is_found_in_any_audited_path(user):
    assert split_at_user(f"/v1/users/{user}/content") == ("/v1/users/", user, "/content")
    assert split_at_user(f"/v1/connections/a?user={quote_plus(user)}&b=c") == (
        "/v1/connections/a?user=",
        user,
        "&b=c",
    )
