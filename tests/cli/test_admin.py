"""`warmloop tenants`, `keys` and `usage`."""

import json

from tests.harness.api import generate_unique_id


def parse_rows(result):
    return [line.split() for line in result.stdout.splitlines()]


def test_setting_a_tenant_changes_only_what_is_given(cli, admin):
    tenant = generate_unique_id("tenant")
    cli(admin, "tenants", "set", tenant, "--weight", 2.5, "--budget", 500, "--user-budget", 20)

    changed = json.loads(cli(admin, "tenants", "set", tenant, "--budget", "none", "--json").stdout)

    assert changed == admin.get(f"/v1/admin/tenants/{tenant}")
    assert [tenant, "2.5", "none", "$20.00", "5,000"] in parse_rows(cli(admin, "tenants", "list"))


def test_key_is_created_rotated_and_revoked(cli, admin):
    tenant = admin.put_tenant()
    created = cli(admin, "keys", "create", tenant, "--scope", "usage:read", "--name", "[b]\x1b[2J")
    old = admin.with_key(created.stdout.strip())
    me = old.get("/v1/me")

    rotated = cli(admin, "keys", "rotate", tenant, me.key_id, "--overlap", 0, "--json")
    new = json.loads(rotated.stdout)
    assert admin.with_key(new["key"]).get("/v1/me").scopes == me.scopes == ["usage:read"]
    cli(admin, "keys", "revoke", tenant, new["id"])

    assert [row[:3] for row in parse_rows(cli(admin, "keys", "list", tenant))[1:]] == [
        [me.key_id, "[b]\ufffd[2J", "expired"],
        [new["id"], "[b]\ufffd[2J", "revoked"],
    ]


def test_list_fetches_all_pages(cli, admin, stack):
    tenant = admin.put_tenant()
    stack.sql(
        "INSERT INTO keys (id, tenant_id, digest, scopes, created_at) "
        "SELECT %(tenant)s || n, %(tenant)s, %(tenant)s || n, '[]', now() "
        "FROM generate_series(1, 2001) n",
        {"tenant": tenant},
    )

    keys = json.loads(cli(admin, "keys", "list", tenant, "--json").stdout)

    assert len({key["id"] for key in keys}) == 2001


def test_usage_output_matches_the_api(cli, tenant_env, api, admin, agent):
    assert cli(api, "usage").stdout.startswith("No calls from ")
    ann, bob = (api.run(agent, user=user) for user in ("ann", "[b]bob\n"))

    by_user = parse_rows(cli(api, "usage", "--by", "user", "--window", "1h"))
    summary = json.loads(cli(admin, "usage", "--tenant", tenant_env.tenant, "--json").stdout)

    assert sorted((row[0], row[1], row[-1]) for row in by_user[3:]) == [
        ("[b]bob", "1", f"${bob.cost_usd:.4f}"),
        ("ann", "1", f"${ann.cost_usd:.4f}"),
        ("total", "2", f"${api.get_usage().totals.cost_usd:.4f}"),
    ]
    assert [(group["key"], group["calls"]) for group in summary["groups"]] == [
        (tenant_env.tenant, 2)
    ]


def test_usage_separates_same_user_id_across_tenants(cli, tenant_env, api, admin, agent):
    for client in (api, tenant_env.create_client()):
        client.run(agent, user="ann")

    summary = json.loads(cli(admin, "usage", "--by", "user", "--agent", agent, "--json").stdout)

    assert [(group["keys"]["user"], group["calls"]) for group in summary["groups"]] == [
        ("ann", 1)
    ] * 2
