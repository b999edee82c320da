import json

from tests.auth.end_users.support import create_backend_client, request_status
from tests.harness import MODEL, generate_unique_id


def list_audit_entries(client, path, containing=""):
    entries = client.get(path, limit=1000).data
    return [entry for entry in reversed(entries) if containing in entry.path]


def test_operator_changes_are_recorded_without_secrets(admin):
    id = generate_unique_id("audited")
    admin.put_tenant(id, monthly_budget_usd=5)
    key = admin.create_key(id, ["runs:read"])
    admin.put_account(id, api_key="sk-very-secret", base_url="http://127.0.0.1:9", reserved=True)
    admin.delete(f"/v1/admin/accounts/{id}")
    admin.request("PUT", f"/v1/admin/tenants/{id}", json={"weight": -1})

    entries = list_audit_entries(admin, "/v1/admin/audit", id)

    assert [(e.method, e.path.removeprefix("/v1/admin/"), e.status) for e in entries] == [
        ("PUT", f"tenants/{id}", 200),
        ("POST", f"tenants/{id}/keys", 201),
        ("PUT", f"accounts/{id}", 200),
        ("DELETE", f"accounts/{id}", 204),
    ]
    assert (entries[0].result.monthly_budget_usd, entries[1].result.id) == (5, key.id)
    assert key.key not in json.dumps(entries) and "very-secret" not in json.dumps(entries)


def test_tenant_audit_log_has_own_changes_and_omits_runs_and_dry_runs(tenant_env, agent):
    backend = create_backend_client(tenant_env)
    backend.put("/v1/prompts/own", text="One")
    dry_run = backend.put("/v1/prompts/own?dry_run=1", text="Two")
    new_agent = backend.put("/v1/agents/own?dry_run=true", prompt="own", models=[MODEL])
    backend.put("/v1/secrets/token", value="Hidden")
    backend.post("/v1/tokens", user="ada", agents=[agent])
    backend.run(agent)

    entries = list_audit_entries(backend, "/v1/audit")

    key_id = backend.get("/v1/me").key_id
    assert [(e.path, e.key_id) for e in entries] == [
        ("/v1/prompts/own", key_id),
        ("/v1/secrets/token", key_id),
    ]
    assert (dry_run.version, dry_run.diff.splitlines()[-2:]) == (2, ["-One", "+Two"])
    assert "+prompt: own" in new_agent.diff
    assert backend.get("/v1/prompts/own").version == 1
    assert request_status(backend, path="/v1/agents/own") == (404, "agent_not_found")


def test_operator_impersonation_is_scoped_and_audited(tenant_env, admin, agent):
    path = f"/v1/admin/tenants/{tenant_env.tenant}/tokens"
    impersonating_client = admin.with_key(admin.post(path).token)

    run = impersonating_client.run(agent)

    assert (run.status, run.tenant_id) == ("completed", tenant_env.tenant)
    assert request_status(impersonating_client, "POST", "/v1/tokens", json={}) == (
        403,
        "missing_scope",
    )
    assert request_status(impersonating_client, path="/v1/admin/tenants") == (
        403,
        "operator_key_required",
    )
    assert [entry.status for entry in list_audit_entries(admin, "/v1/admin/audit", path)] == [201]
