"""Keys are hashed and scoped, and can expire, be rotated and be revoked."""

import pytest

from app.core import clock
from tests.auth.end_users.support import request_status
from tests.harness import ApiError, wait_until


def test_a_key_works_in_either_header(tenant_env, admin, stack):
    new_key = admin.create_key(tenant_env.tenant, ["runs:read"])
    me = {
        "tenant_id": tenant_env.tenant,
        "key_id": new_key.id,
        "user": None,
        "scopes": ["runs:read"],
    }

    for header in ({"Authorization": f"bearer {new_key.key}"}, {"X-API-Key": new_key.key}):
        assert stack.create_client(None).call("GET", "/v1/me", headers=header) == me


def test_a_key_is_shown_once_and_never_stored(tenant_env, admin, stack):
    new_key = admin.create_key(tenant_env.tenant, name="backend")

    keys = admin.get(f"/v1/admin/tenants/{tenant_env.tenant}/keys").data

    assert (new_key.id, "backend") in [(key.id, key.name) for key in keys]
    assert new_key.key not in str([keys, stack.sql("SELECT * FROM keys")])


def test_revocation_is_immediate_and_affects_only_that_key(tenant_env, admin, api, stack):
    new_key = admin.create_key(tenant_env.tenant)
    stack.create_client(new_key.key).get("/v1/me")

    admin.delete(f"/v1/admin/tenants/{tenant_env.tenant}/keys/{new_key.id}")

    with pytest.raises(ApiError) as error:
        stack.create_client(new_key.key).get("/v1/me")
    assert (error.value.status, error.value.code) == (401, "invalid_key")
    assert api.get("/v1/me").tenant_id == tenant_env.tenant


def test_expired_key_is_rejected(tenant_env, admin, api):
    def create_expiring_client(ttl_seconds):
        new_key = admin.create_key(
            tenant_env.tenant, expires_at=clock.get_time_after(ttl_seconds).isoformat()
        )
        return api.with_key(new_key.key)

    short_lived, long_lived = create_expiring_client(0.5), create_expiring_client(600)

    wait_until(lambda: request_status(short_lived) == (401, "credential_expired"))
    assert request_status(long_lived) == (200, None)


def test_rotation_overlap_is_never_extended(tenant_env, admin, api):
    me = api.get("/v1/me")
    path = f"/v1/admin/tenants/{tenant_env.tenant}/keys/{me.key_id}"

    new_key = api.with_key(admin.call("POST", f"{path}/rotate").key)
    assert (api.get("/v1/me"), new_key.get("/v1/me").scopes) == (me, me.scopes)

    admin.post(f"{path}/rotate", overlap_seconds=0)
    admin.post(f"{path}/rotate", overlap_seconds=600)
    assert (request_status(api), request_status(new_key)) == (
        (401, "credential_expired"),
        (200, None),
    )

    admin.delete(path)
    assert request_status(admin, "POST", f"{path}/rotate") == (409, "key_revoked")


def test_successor_key_inherits_the_expiry_but_not_the_overlap(tenant_env, admin):
    keys = f"/v1/admin/tenants/{tenant_env.tenant}/keys"
    for expires_at in ("2900-01-01T00:00:00Z", None):
        old_key = admin.create_key(tenant_env.tenant, expires_at=expires_at)
        path = f"{keys}/{old_key.id}/rotate"

        successors = [admin.call("POST", path), admin.post(path, overlap_seconds=0)]
        successors += [admin.post(path), admin.post(f"{keys}/{successors[0].id}/rotate")]

        assert [key.expires_at for key in successors] == [old_key.expires_at] * 4
        assert admin.post(path, expires_at=None).expires_at is None
        assert admin.post(path, expires_at="2800-06-01T00:00:00Z").expires_at.startswith("2800")


def test_rotating_an_expired_key_needs_a_new_expiry(stack, tenant_env, admin):
    old_key = admin.create_key(tenant_env.tenant)
    stack.sql(f"UPDATE keys SET expires_at = now() - interval '1 day' WHERE id = '{old_key.id}'")
    path = f"/v1/admin/tenants/{tenant_env.tenant}/keys/{old_key.id}/rotate"

    assert request_status(admin, "POST", path) == (409, "key_expired")
    assert request_status(admin, "POST", path, json={"expires_at": None}) == (201, None)


def test_a_key_is_revoked_only_under_its_own_tenant(admin, api):
    key_id = api.get("/v1/me").key_id

    response = admin.request("DELETE", f"/v1/admin/tenants/{admin.put_tenant()}/keys/{key_id}")

    assert (response.status_code, api.get("/v1/me").key_id) == (404, key_id)


def test_a_key_needs_a_tenant_and_known_scopes(tenant_env, admin):
    def get_create_status(tenant, scopes):
        path = f"/v1/admin/tenants/{tenant}/keys"
        return admin.request("POST", path, json={"scopes": scopes}).status_code

    assert get_create_status("nobody", ["runs:read"]) == 404
    assert (
        get_create_status(tenant_env.tenant, ["admin"])
        == get_create_status(tenant_env.tenant, [])
        == 422
    )


def test_malformed_credential_returns_401(stack, api):
    for value in ("Bearer", f"Basic {api.key}", api.key, f"Bearer {api.key}x", b"Bearer \xff\xfe"):
        response = stack.create_client(None).request(
            "GET", "/v1/me", headers={"Authorization": value}
        )

        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
