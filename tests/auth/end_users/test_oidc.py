"""Only valid JWTs of a registered issuer authenticate as the tenant's users."""

import base64
import hmac
import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey

from tests.auth.end_users.support import create_backend_client, request_status
from tests.harness import generate_unique_id, wait_until

REJECTED = (401, "invalid_token")


class Issuer:
    """A mock OIDC issuer that publishes one key and signs arbitrary claims."""

    def __init__(self, tools):
        path = f"/{generate_unique_id('issuer')}"
        self.url = tools.url + path
        self.rotate_key()
        self.jwks = tools.add("jwks", lambda _: {"keys": [self.key.as_dict(private=False)]})
        self.discovery = tools.add(
            body={"issuer": self.url, "jwks_uri": self.jwks.url},
            path=f"{path}/.well-known/openid-configuration",
        )

    def rotate_key(self):
        self.key = ECKey.generate_key(auto_kid=True)

    def register(self, backend, audience="app", **fields):
        backend.put(f"/v1/issuers/{audience}", issuer=self.url, audience=audience, **fields)

    def build_claims(self, **claims):
        defaults = {"iss": self.url, "aud": "app", "sub": "ada", "exp": time.time() + 600}
        return {name: value for name, value in (defaults | claims).items() if value is not None}

    def sign_token(self, **claims):
        return jwt.encode(
            {"alg": "ES256", "kid": self.key.kid}, self.build_claims(**claims), self.key
        )


@pytest.fixture
def issuer(tools, backend):
    issuer = Issuer(tools)
    issuer.register(backend)
    return issuer


def encode_segment(part):
    raw = part if isinstance(part, bytes) else json.dumps(part).encode()
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def test_a_user_signs_in_at_a_real_server_and_runs_an_agent(login, tenant_env, backend, agent):
    client = login.register("https://app.example.com/back")
    fields = {"issuer": login.url, "audience": client.client_id, "agents": [agent]}
    backend.put("/v1/issuers/login", user_claim="email", require_email_verified=False, **fields)
    ada = backend.with_key(login.sign_in(client, "ada@example.com").id_token)

    run = ada.run(agent)

    assert (run.status, run.tenant_id, run.user) == (
        "completed",
        tenant_env.tenant,
        "ada@example.com",
    )
    assert run.cost_usd is None
    other = {"agent": tenant_env.put_agent(), "input": "Hello"}
    assert request_status(ada, "POST", "/v1/runs", json=other) == (404, "agent_not_found")


def test_issuer_audience_times_and_user_are_checked(issuer, api):
    now = time.time()
    invalid_claims = [
        *({"iss": iss} for iss in (issuer.url + "/", None, 7, [issuer.url], "\0")),
        *({"aud": aud} for aud in ("other", "ap", [], None, [["app"]], {"app": 1})),
        *({"exp": exp} for exp in (now - 60, None, "never", float("nan"), True)),
        *({"sub": sub} for sub in (None, "", "a" * 257, "a\0", ["ada"])),
        {"nbf": now + 600},
    ]

    assert (
        api.with_key(issuer.sign_token(aud=["other", "app"], exp=10**20)).get("/v1/me").user
        == "ada"
    )
    assert [
        claims
        for claims in invalid_claims
        if request_status(api.with_key(issuer.sign_token(**claims))) != REJECTED
    ] == []


def test_unverified_email_is_rejected_as_user_id(issuer, backend):
    issuer.register(backend, user_claim="email")

    token = issuer.sign_token(email="ada@example.com", email_verified=False)

    assert request_status(backend.with_key(token)) == REJECTED


def test_forged_signatures_are_rejected(issuer, api):
    def build_signing_input(algorithm):
        header = encode_segment({"alg": algorithm, "kid": issuer.key.kid})
        return f"{header}.{encode_segment(issuer.build_claims())}"

    hmac_signature = hmac.digest(
        issuer.key.as_pem(False), build_signing_input("HS256").encode(), "sha256"
    )
    own_key = ECKey.generate_key()
    own_header = {"alg": "ES256", "kid": issuer.key.kid, "jwk": own_key.as_dict(private=False)}
    forgeries = [
        f"{build_signing_input('none')}.",
        f"{build_signing_input('HS256')}.{encode_segment(hmac_signature)}",
        f"{build_signing_input('RS256')}.{encode_segment(b'a key of another type')}",
        f"{build_signing_input('ES256')}.{issuer.sign_token(sub='bob').split('.')[2]}",
        jwt.encode(own_header, issuer.build_claims(), own_key),
        *(
            f"{encode_segment(header)}.{encode_segment(issuer.build_claims())}.AA"
            for header in ([], {"alg": []}, 1)
        ),
        "..",
        "a.b.c",
    ]

    assert [request_status(api.with_key(token)) for token in forgeries] == [REJECTED] * len(
        forgeries
    )


def test_only_listed_asymmetric_algorithms_are_accepted(issuer, backend):
    issuer.register(backend, algorithms=["RS256"])
    symmetric = {"issuer": issuer.url, "audience": "app", "algorithms": ["HS256"]}

    assert request_status(backend.with_key(issuer.sign_token())) == REJECTED
    assert request_status(backend, "PUT", "/v1/issuers/app", json=symmetric) == (
        422,
        "invalid_request",
    )


def test_rotated_key_is_fetched_once_and_cached(issuer, api):
    old = api.with_key(issuer.sign_token())
    old.get("/v1/me")
    issuer.rotate_key()

    wait_until(lambda: request_status(api.with_key(issuer.sign_token())) == (200, None))

    assert len(issuer.jwks.calls) == 3  # On saving, and once for each key.
    assert request_status(old) == REJECTED


def test_unreachable_or_mismatched_issuer_returns_503(tools, backend):
    down, mismatched = Issuer(tools), Issuer(tools)
    down.jwks.set_default_response(status=500)
    mismatched.discovery.set_default_response({"issuer": down.url, "jwks_uri": mismatched.jwks.url})

    for issuer in (down, mismatched):
        issuer.register(backend)
        assert request_status(backend.with_key(issuer.sign_token())) == (503, "issuer_unavailable")


def test_issuer_cannot_sign_tokens_for_another_tenant(issuer, tenant_env, tools, api):
    tenant, other_issuer = tenant_env.admin.put_tenant(), Issuer(tools)
    other_issuer.register(create_backend_client(tenant_env, tenant))

    token = other_issuer.sign_token(tenant=tenant_env.tenant, tenant_id=tenant_env.tenant)

    assert api.with_key(token).get("/v1/me").tenant_id == tenant
    assert request_status(api.with_key(other_issuer.sign_token(iss=issuer.url))) == REJECTED


def test_registering_another_tenants_issuer_does_not_affect_its_users(issuer, tenant_env, api):
    other_tenant = tenant_env.create_client(scopes=["settings:write", "runs:read"])
    duplicate = {"issuer": issuer.url, "audience": "app"}

    assert request_status(other_tenant, "PUT", "/v1/issuers/app", json=duplicate) == (
        409,
        "issuer_taken",
    )
    issuer.register(other_tenant, "account")

    assert (
        api.with_key(issuer.sign_token(aud=["app", "account"])).get("/v1/me").tenant_id
        == tenant_env.tenant
    )
    assert request_status(api.with_key(issuer.sign_token(aud=["account", "app"]))) == REJECTED


def test_deleting_an_issuer_invalidates_its_user_and_run_tokens(issuer, backend, agent):
    ada = backend.with_key(issuer.sign_token())
    run_client = ada.with_key(ada.post(f"/v1/runs/{ada.start_run(agent).id}/token").token)

    backend.delete("/v1/issuers/app")

    assert request_status(ada) == request_status(run_client) == REJECTED


def test_issuer_cannot_grant_scopes_that_the_key_lacks(tenant_env, tools):
    settings_client = tenant_env.create_client(scopes=["settings:write"])
    body = {"issuer": Issuer(tools).url, "audience": "app"}

    assert request_status(settings_client, "PUT", "/v1/issuers/app", json=body) == (
        403,
        "missing_scope",
    )
