"""Tenants, keys, accounts and the audit log."""

import re

from app.simulator.client import Fault
from tests.harness import MODEL, generate_unique_id

TENANTS, ACCOUNTS = "/console/tenants", "/console/accounts"


def extract_key(result):
    return re.search(r"wl_[\w-]+", result.text)[0]


def test_tenant_is_created_and_searchable(operator, admin):
    id, page = generate_unique_id("tenant"), operator.get(TENANTS)

    operator.submit(page, TENANTS, id=id, monthly_budget_usd="12.5")

    assert admin.get(f"/v1/admin/tenants/{id}").monthly_budget_usd == 12.5
    assert "0% of $12.50" in operator.get(TENANTS, q=id[-8:]).text
    assert operator.get(f"{TENANTS}/_suggestions", q=id[-8:]).response.json() == [id]
    assert operator.submit(page, TENANTS, id=id).status == 409


def test_a_form_changes_only_what_was_edited(operator, admin, tenant_env):
    admin.put_tenant(tenant_env.tenant, monthly_budget_usd=5)
    path = f"{TENANTS}/{tenant_env.tenant}"
    page = operator.get(path)
    admin.put_tenant(tenant_env.tenant, weight=3)

    operator.submit(page, path, monthly_budget_usd="", user_monthly_budget_usd="0")

    tenant = admin.get(f"/v1/admin/tenants/{tenant_env.tenant}")
    assert (tenant.weight, tenant.monthly_budget_usd, tenant.user_monthly_budget_usd) == (
        3,
        None,
        0,
    )
    assert operator.submit(page, path, weight="-1").text.startswith("weight: ")


def test_a_key_is_shown_once_then_rotated_and_revoked(operator, admin):
    path = f"{TENANTS}/{admin.put_tenant()}"

    def submit_key_action(client, verb, **fields):
        action = f"{path}/keys/{client.get('/v1/me').key_id}/{verb}"
        return operator.submit(operator.get(path), action, **fields)

    old = admin.with_key(
        extract_key(operator.submit(operator.get(path), f"{path}/keys", name="CI"))
    )
    assert old.get("/v1/me").scopes == ["runs:read", "runs:write"]
    assert old.key not in operator.get(path).source

    new = admin.with_key(extract_key(submit_key_action(old, "rotate", overlap_seconds="0")))
    submit_key_action(new, "revoke")

    assert {key_client.request("GET", "/v1/me").status_code for key_client in (old, new)} == {401}
    assert re.search("expired.*revoked", operator.get(path).text)


def test_an_account_is_created_edited_checked_and_deleted(stack, operator, admin):
    id, provider = generate_unique_id("account"), stack.provider.for_key()
    path, secret = f"{ACCOUNTS}/{id}", {"api_key": provider.key, "base_url": provider.url}
    form = operator.get(f"{ACCOUNTS}/_new")

    operator.submit(form, ACCOUNTS, id=id, reserved="True", models=f"{MODEL},", **secret)
    page = operator.get(path)
    operator.submit(page, path, **{"limits.requests": "500"})

    account = admin.get(f"/v1/admin/accounts/{id}")
    assert (account.models, account.limits, account.reserved) == ([MODEL], {"requests": 500}, True)
    assert provider.key not in page.source
    assert operator.submit(page, path, **{"limits.requests": "7"}).status == 412
    operator.submit(operator.get(path), path, models="", **{"limits.requests": ""})
    account = admin.get(f"/v1/admin/accounts/{id}")
    assert (account.models, account.limits, account.reserved) == (None, {}, True)
    assert operator.submit(form, ACCOUNTS, id=id, **secret).status == 409
    assert "read what the first one wrote" in operator.submit(page, f"{path}/check").text
    assert len(provider.calls()) == 2
    operator.submit(page, f"{path}/delete")
    assert operator.get(path).status == 404


def test_bedrock_account_keeps_settings_and_derives_url_from_region(operator, admin):
    id, ids = generate_unique_id("account"), {MODEL: "arn:aws:bedrock:eu-west-1:1:profile/a"}
    aws = {
        "region": "eu-west-1",
        "use_host_credentials": "True",
        "model_ids": f"{MODEL}={ids[MODEL]}",
    }
    fields = {f"aws.{name}": value for name, value in aws.items()} | {"limits.tokens": "9000"}
    path, form = f"{ACCOUNTS}/{id}", operator.get(f"{ACCOUNTS}/_new", kind="bedrock")

    operator.submit(form, ACCOUNTS, id=id, reserved="True", **fields)  # No agent lists it.
    operator.submit(operator.get(path), path, **{"aws.region": "eu-west-3"})

    account = admin.get(f"/v1/admin/accounts/{id}")
    admin.delete(f"/v1/admin/accounts/{id}")
    assert (account.aws.model_ids, account.limits, account.reserved) == (
        ids,
        {"tokens": 9000},
        True,
    )
    assert "eu-west-3" in account.base_url


def test_suspended_account_is_resumed(operator, admin, tenant_env, api, agent, model):
    model.script(Fault.spend_cap())
    api.run(agent)
    path = f"{ACCOUNTS}/{tenant_env.account.id}"
    page = operator.get(path)
    assert "set aside (spend limit)" in page.text

    operator.submit(page, f"{path}/resume")

    assert admin.get(f"/v1/admin/accounts/{tenant_env.account.id}").set_aside is None


def test_console_change_is_in_the_audit_log(open_console, operator, tenant_env):
    console = open_console(tenant_env.create_client(scopes=["agents:write", "settings:write"]).key)
    id = generate_unique_id("prompt")

    console.post("/console/prompts", id=id, text="Hello")

    for reader in (operator, console):
        assert f"PUT /v1/prompts/{id} id: {id} · version: 1" in reader.get("/console/audit").text
    assert tenant_env.tenant not in console.get("/console/audit").text
