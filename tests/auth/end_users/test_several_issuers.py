"""Users of different issuers are separate, and the operator can reassign a registration."""

import pytest

from tests.auth.end_users.support import create_backend_client, request_status
from tests.auth.end_users.test_oidc import REJECTED, Issuer

SCOPES = ["files:read", "files:write", "runs:read"]


@pytest.fixture
def first_issuer(tools, backend):
    """An issuer whose user `ada` has a file."""
    issuer = Issuer(tools)
    register_issuer(backend, issuer, "first")
    backend.with_key(issuer.sign_token()).request("PUT", "/v1/files/diary.txt", content=b"private")
    return issuer


def register_issuer(backend, issuer, id, **fields):
    body = {"issuer": issuer.url, "audience": "app", "scopes": SCOPES} | fields
    return backend.put(f"/v1/issuers/{id}", **body)


def get_user(backend, issuer, **claims):
    return backend.with_key(issuer.sign_token(**claims)).get("/v1/me").user


def count_files(backend, issuer):
    return len(backend.with_key(issuer.sign_token()).get("/v1/files").data)


def test_the_same_sub_at_a_second_issuer_is_another_user(first_issuer, backend, tools):
    second_issuer = Issuer(tools)

    saved = register_issuer(backend, second_issuer, "second")

    user = get_user(backend, second_issuer)
    assert (get_user(backend, first_issuer), user) == ("ada", f"{saved.user_prefix}ada")
    assert (count_files(backend, first_issuer), count_files(backend, second_issuer)) == (1, 0)
    assert saved.user_prefix in saved.warnings[0]
    assert [issuer.user_prefix for issuer in backend.get("/v1/issuers").data] == [
        "",
        saved.user_prefix,
    ]
    assert request_status(backend.with_key(first_issuer.sign_token(sub=user))) == REJECTED
    assert request_status(backend.with_key(second_issuer.sign_token(sub="a" * 256))) == REJECTED
    assert get_user(backend, first_issuer, sub="urn:user:ada") == "urn:user:ada"


def test_a_tenant_can_share_or_name_an_issuers_users(first_issuer, backend, tools):
    shared, named = Issuer(tools), Issuer(tools)

    register_issuer(backend, shared, "shared", user_prefix="")
    register_issuer(backend, named, "named", user_prefix="partner:")
    register_issuer(backend, named, "named")
    register_issuer(backend, first_issuer, "mobile", audience="mobile")

    assert count_files(backend, shared) == 1
    assert get_user(backend, named) == "partner:ada"
    assert get_user(backend, first_issuer, aud="mobile") == "ada"


def test_a_replacement_issuer_inherits_no_users_and_the_old_one_keeps_its_own(
    first_issuer, backend, tools
):
    repointed, recreated = Issuer(tools), Issuer(tools)

    register_issuer(backend, repointed, "first")
    assert count_files(backend, repointed) == 0
    backend.delete("/v1/issuers/first")
    register_issuer(backend, recreated, "first")
    register_issuer(backend, first_issuer, "restored")

    assert (count_files(backend, recreated), count_files(backend, first_issuer)) == (0, 1)


def test_correcting_an_unused_issuer_adds_no_prefix(backend, tools):
    issuer = Issuer(tools)
    backend.put("/v1/issuers/login", issuer=f"{issuer.url}/typo", audience="app")

    register_issuer(backend, issuer, "login")

    assert get_user(backend, issuer) == "ada"


def test_an_email_needs_a_true_email_verified_claim(backend, tools):
    def list_statuses(*values):
        tokens = (
            issuer.sign_token(email="ada@example.com", email_verified=value) for value in values
        )
        return [request_status(backend.with_key(token))[0] for token in tokens]

    issuer = Issuer(tools)
    register_issuer(backend, issuer, "login", user_claim="email")
    assert list_statuses(True, "true", None, "False", 0, "") == [200, 200, 401, 401, 401, 401]

    register_issuer(backend, issuer, "login", require_email_verified=False)
    assert list_statuses(True, None, False) == [200, 200, 401]


def test_put_keeps_omitted_restrictions(tenant_env, backend, tools):
    issuer = Issuer(tools)
    required = {"issuer": issuer.url, "audience": "app"}
    before = register_issuer(backend, issuer, "login", agents=["a"], jwks_uri=issuer.jwks.url)
    limited_client = tenant_env.create_client(tenant_env.tenant, ["settings:write", "runs:read"])

    assert backend.put("/v1/issuers/login", **required) == before
    assert request_status(limited_client, "PUT", "/v1/issuers/login", json=required) == (
        403,
        "missing_scope",
    )
    moved = backend.put("/v1/issuers/login", issuer=Issuer(tools).url, audience="app")
    assert (moved.agents, moved.jwks_uri) == (["a"], None)


def test_the_operator_reassigns_an_issuer_without_its_settings_or_data(
    first_issuer, tenant_env, admin, backend, tools
):
    tenant = admin.put_tenant()
    body = {"issuer": first_issuer.url, "audience": "app", "scopes": SCOPES}
    ada, path = (
        backend.with_key(first_issuer.sign_token()),
        f"/v1/admin/tenants/{tenant}/issuers/login",
    )
    register_issuer(backend, first_issuer, "first", jwks_uri=first_issuer.jwks.url)
    assert ada.get("/v1/me").tenant_id == tenant_env.tenant
    assert (
        request_status(create_backend_client(tenant_env, tenant), "PUT", path, json=body)[0] == 403
    )

    saved = admin.put(path, **body)

    assert (saved.jwks_uri, tenant_env.tenant in saved.warnings[0]) == (None, True)
    assert (ada.get("/v1/me").tenant_id, count_files(backend, first_issuer)) == (tenant, 0)
    assert backend.get("/v1/issuers").data == []
    assert request_status(backend, "PUT", "/v1/issuers/first", json=body) == (409, "issuer_taken")
    admin.delete(path)
    assert request_status(ada) == REJECTED
