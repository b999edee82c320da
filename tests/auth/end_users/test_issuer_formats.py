"""The tokens, keys and discovery documents of common issuers, and tenants that share an issuer."""

import socket
import time
from functools import cache

import pytest
from joserfc import jws, jwt
from joserfc.jwk import RSAKey

from tests.auth.end_users.support import create_backend_client, request_status
from tests.harness import generate_unique_id

REJECTED = (401, "invalid_token")
LENIENT_REGISTRY = jws.JWSRegistry(strict_check_header=False)
ENTRA_KEY_FIELDS = {"x5t": "key-1", "x5c": ["MIIC"], "cloud_instance_name": "microsoftonline.com"}

ISSUER_CASES = {
    "cognito access token": {
        "path": "/eu-west-1_AbC",
        "key_fields": {"alg": "RS256", "kid": "Ab+c/d="},
        "claims": {"client_id": "app", "token_use": "access", "cognito:groups": ["staff"]},
        "registration": {"audience_claim": "client_id"},
    },
    "cognito id token": {"claims": {"aud": "app", "token_use": "id", "email_verified": "true"}},
    "clerk": {
        "header": {"cat": "cl_B7d4PD111AAA"},
        "claims": {"azp": "https://app.example.com", "sid": "sess_1", "v": 2},
        "registration": {"audience_claim": "azp", "audience": "https://app.example.com"},
    },
    "entra v1": {
        "path": "/tenant/",
        "key_fields": ENTRA_KEY_FIELDS,
        "header": {"x5t": "key-1"},
        "claims": {"aud": "api://app", "appid": "spa", "ver": "1.0"},
        "registration": {"audience": "api://app"},
    },
    "entra v2": {
        "path": "/tenant/v2.0",
        "key_fields": ENTRA_KEY_FIELDS | {"issuer": "https://login.example.com/{tenantid}/v2.0"},
        "claims": {"aud": "app", "azp": "spa", "ver": "2.0"},
    },
    "b2c": {
        "path": "/tenant/v2.0/",
        "has_discovery": False,
        "key_fields": {"nbf": 1493763266},
        "claims": {"aud": "app", "azp": "app", "tfp": "B2C_1_signin"},
    },
    "auth0": {
        "path": "/",
        "key_fields": {"alg": "RS256", "x5c": ["MIIC"]},
        "header": {"typ": "at+jwt"},
        "claims": {"aud": ["app", "https://example.com/userinfo"], "azp": "spa"},
    },
}


@cache  # Generating an RSA key is slow.
def get_private_key(_owner):
    return RSAKey.generate_key(2048)


class MockIssuer:
    def __init__(self, tools, path="", key_fields=None, *, has_discovery=True, owner="issuer"):
        path = f"/{generate_unique_id('issuer')}{path}"
        self.url = tools.url + path
        self.private_key = get_private_key(owner)
        self.public_key = self.private_key.as_dict(private=False, use="sig", kid="key-1")
        self.public_key |= key_fields or {}
        self.jwks = tools.add("jwks", {"keys": [self.public_key]})
        self.jwks_uri = None if has_discovery else f"{self.jwks.url}?p=b2c_1_signin"
        if has_discovery:
            metadata = {"issuer": self.url, "jwks_uri": self.jwks.url}
            tools.add(body=metadata, path=f"{path.rstrip('/')}/.well-known/openid-configuration")

    def register(self, backend, id="login", **fields):
        defaults = {"issuer": self.url, "audience": "app", "jwks_uri": self.jwks_uri}
        return backend.put(f"/v1/issuers/{id}", **defaults | fields)

    def sign_token(self, header=None, **claims):
        now = int(time.time())
        header = {"alg": "RS256", "kid": self.public_key["kid"], **(header or {})}
        claims = {"iss": self.url, "sub": "ada", "nbf": now, "exp": now + 60} | claims
        return jwt.encode(header, claims, self.private_key, registry=LENIENT_REGISTRY)


@pytest.fixture
def other_tenant(tenant_env):
    return create_backend_client(tenant_env, tenant_env.admin.put_tenant())


def get_tenant_id(api, token):
    return api.with_key(token).get("/v1/me").tenant_id


def get_error_message(api, token):
    return api.with_key(token).request("GET", "/v1/me").json()["error"]["message"]


@pytest.mark.parametrize("case", ISSUER_CASES.values(), ids=ISSUER_CASES)
def test_provider_token_authenticates_its_user(case, tools, tenant_env, backend):
    has_discovery = case.get("has_discovery", True)
    issuer = MockIssuer(
        tools, case.get("path", ""), case.get("key_fields"), has_discovery=has_discovery
    )

    saved = issuer.register(backend, **case.get("registration", {}))
    caller = backend.with_key(issuer.sign_token(case.get("header"), **case["claims"])).get("/v1/me")

    assert saved.warnings == []
    assert (caller.tenant_id, caller.user) == (tenant_env.tenant, "ada")


def test_only_the_registered_audience_claim_is_accepted(tools, backend):
    issuer = MockIssuer(tools)
    issuer.register(backend)
    message = get_error_message(backend, issuer.sign_token(client_id="app"))
    assert "no `aud` claim" in message
    assert "`audience_claim`" in message

    issuer.register(backend, audience_claim="client_id")
    invalid_claims = [{"aud": "app"}, {"azp": "app"}, {"client_id": ["app"]}, {"client_id": "b"}]

    for claims in invalid_claims:
        assert request_status(backend.with_key(issuer.sign_token(**claims))) == REJECTED
    assert "`client_id` is not" in get_error_message(backend, issuer.sign_token(client_id="b"))
    assert backend.get("/v1/issuers").data[0].audience_claim == "client_id"


def test_saving_warns_of_each_reason_why_keys_cannot_be_fetched(tools, backend):
    issuer, b2c = MockIssuer(tools, "/"), MockIssuer(tools, has_discovery=False)
    symmetric_keys = tools.add(body={"keys": [{"kty": "oct", "k": "AAAA"}, 7, None]})
    too_many_keys = tools.add(body={"keys": [issuer.public_key] * 201})
    cases = [
        ({"issuer": issuer.url.rstrip("/")}, f"`issuer` is '{issuer.url}'"),
        ({"issuer": b2c.url}, "HTTP 404. Set `jwks_uri`"),
        ({"jwks_uri": tools.add(status=500).url}, "HTTP 500"),
        ({"jwks_uri": tools.add(body="<html>").url}, "no usable public key"),
        ({"jwks_uri": symmetric_keys.url}, "no usable public key"),
        ({"jwks_uri": too_many_keys.url}, "more than 200 keys"),
    ]

    for fields, expected in cases:
        (warning,) = issuer.register(backend, **fields).warnings
        assert expected in warning
    assert len(backend.get("/v1/issuers").data) == 1


def test_a_jwks_uri_at_a_private_address_is_not_fetched(tools, backend):
    with socket.create_server(("127.0.0.2", 0)) as listener:  # The stack allows only 127.0.0.1.
        jwks_uri = f"http://127.0.0.2:{listener.getsockname()[1]}/keys"
        (warning,) = MockIssuer(tools).register(backend, jwks_uri=jwks_uri).warnings

    assert "its address is private" in warning


def test_an_unsupported_key_does_not_disable_the_others(tools, backend):
    issuer = MockIssuer(tools)
    unsupported = [{"kty": "EC", "crv": "BP-256", "x": "AA", "y": "AA"}, {"kty": "RSA"}]
    issuer.jwks.set_default_response({"keys": [*unsupported, issuer.public_key]})
    issuer.register(backend)

    assert request_status(backend.with_key(issuer.sign_token(aud="app"))) == (200, None)


def test_a_jwks_uri_supplies_keys_to_its_own_registration_only(
    tools, tenant_env, backend, other_tenant
):
    issuer, impostor = MockIssuer(tools), MockIssuer(tools, owner="impostor", has_discovery=False)
    impostor.url = issuer.url
    issuer.register(backend)
    impostor.register(other_tenant, audience="other")

    # This request caches the impostor's keys.
    assert get_tenant_id(backend, impostor.sign_token(aud="other")) != tenant_env.tenant
    for audience in ("app", ["app", "other"], ["other", "app"]):
        assert request_status(backend.with_key(impostor.sign_token(aud=audience))) == REJECTED
    assert get_tenant_id(backend, issuer.sign_token(aud="app")) == tenant_env.tenant


def test_changing_jwks_uri_invalidates_the_previous_keys(tools, backend):
    issuer, successor = MockIssuer(tools), MockIssuer(tools, owner="impostor")
    issuer.register(backend)
    user = backend.with_key(issuer.sign_token(aud="app"))
    user.get("/v1/me")

    issuer.register(backend, jwks_uri=successor.jwks.url)

    assert request_status(user) == REJECTED


@pytest.mark.parametrize("claim", ["azp", "client_id"])
def test_client_id_registration_cannot_capture_tokens_of_an_audience(
    claim, tools, tenant_env, backend, other_tenant
):
    issuer = MockIssuer(tools)
    issuer.register(backend)
    issuer.register(other_tenant, audience="spa", audience_claim=claim)

    token = issuer.sign_token(aud=["unregistered", "app"], **{claim: "spa"})

    assert get_tenant_id(backend, token) == tenant_env.tenant


def test_audience_registration_cannot_capture_tokens_of_a_client_id(tools, backend, other_tenant):
    issuer = MockIssuer(tools)
    # A later change of `audience_claim` must reset this registration's creation time.
    issuer.register(other_tenant, audience="account", audience_claim="client_id")
    (warning,) = issuer.register(backend, audience="spa", audience_claim="azp").warnings
    issuer.register(other_tenant, audience="account", audience_claim="aud")

    assert "Another tenant" in warning
    assert request_status(backend.with_key(issuer.sign_token(aud="account", azp="spa"))) == REJECTED


def test_audience_has_one_owner_regardless_of_claim(tools, backend, other_tenant):
    issuer = MockIssuer(tools)
    issuer.register(backend)
    body = {"issuer": issuer.url, "audience": "app", "audience_claim": "azp"}

    assert request_status(other_tenant, "PUT", "/v1/issuers/a", json=body) == (409, "issuer_taken")
