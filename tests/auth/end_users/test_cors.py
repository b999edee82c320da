"""CORS allows an origin only if it is in the authenticated tenant's `cors_origins`."""

import pytest

from tests.auth.end_users.support import create_user_client
from tests.harness import generate_unique_id

ALLOW_ORIGIN_HEADER = "Access-Control-Allow-Origin"


@pytest.fixture
def origin(backend):
    origin = f"https://{generate_unique_id('app')}.example.com"
    backend.put("/v1/settings", cors_origins=[origin])
    return origin


def get_allowed_origin(client, origin, method="GET", path="/v1/me"):
    return client.request(method, path, headers={"Origin": origin}).headers.get(ALLOW_ORIGIN_HEADER)


def test_a_listed_origin_passes_the_preflight(stack, origin):
    response = stack.create_client(None).request("OPTIONS", "/v1/runs", headers={"Origin": origin})

    assert (response.status_code, response.headers[ALLOW_ORIGIN_HEADER]) == (204, origin)
    assert "Authorization" in response.headers["Access-Control-Allow-Headers"]
    assert "Access-Control-Allow-Credentials" not in response.headers


def test_listed_origin_can_read_responses_streams_and_errors(backend, agent, origin):
    ada = create_user_client(backend, "ada", agent)

    for path in ("/v1/me", f"/v1/runs/{ada.start_run(agent).id}/events", "/v1/runs/none"):
        assert get_allowed_origin(ada, origin, path=path) == origin
    assert get_allowed_origin(ada.with_key("wlt_stale"), origin) == origin


def test_no_other_origin_or_tenant_is_allowed(tenant_env, backend, origin):
    for other in ("null", origin + ".example.org", origin + ":444", origin.replace("s:", ":")):
        assert (
            get_allowed_origin(backend, other)
            is get_allowed_origin(backend, other, "OPTIONS")
            is None
        )
    assert (
        get_allowed_origin(tenant_env.create_client(), origin)
        is get_allowed_origin(tenant_env.admin, origin)
        is None
    )


def test_cors_origins_are_changed_only_by_tenant_settings(tenant_env, backend, origin):
    tenant_env.admin.put_tenant(tenant_env.tenant, weight=2)
    assert backend.get("/v1/settings").cors_origins == [origin]

    backend.put("/v1/settings", cors_origins=[])
    assert get_allowed_origin(backend, origin) is None
