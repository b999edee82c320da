"""Limits on the size and rate of requests."""

import pytest

from tests.harness import Stack

MAX_BODY_BYTES = 2048


@pytest.fixture(scope="module")
def stack(databases, tmp_path_factory):
    limits = {"max_body_bytes": MAX_BODY_BYTES, "requests_per_second": 0.5}
    with Stack(
        tmp_path_factory.mktemp("limits"), databases=databases, workers=0, **limits
    ) as stack:
        yield stack


@pytest.mark.parametrize("wrap_body", [bytes, lambda body: iter([body])], ids=["sized", "chunked"])
def test_body_at_the_size_limit_is_accepted_and_larger_is_rejected(admin, wrap_body):
    def put_prompt(size):
        return admin.request(
            "PUT", "/v1/prompts/p", content=wrap_body(b'{"text": "a"}'.ljust(size))
        )

    at_limit, too_large = put_prompt(MAX_BODY_BYTES), put_prompt(MAX_BODY_BYTES + 1)

    assert (at_limit.status_code, too_large.status_code) == (200, 413)
    assert too_large.json()["error"]["code"] == "body_too_large"


def test_the_key_is_checked_before_the_body(stack):
    assert (
        stack.create_client(None).request("POST", "/v1/runs", content=b"[" * 9999).status_code
        == 401
    )


def test_rate_limit_covers_all_keys_of_one_tenant_only(tenant_env, api, admin):
    second_key, other_tenant = (
        tenant_env.create_client(tenant_env.tenant),
        tenant_env.create_client(),
    )

    responses = [api.request("GET", "/v1/me") for _ in range(5)]
    responses += [second_key.request("GET", "/v1/me") for _ in range(5)]

    rejected = next(response for response in responses[5:] if response.is_error)
    assert [response.status_code for response in responses[:5]] == [200] * 5
    assert (rejected.status_code, rejected.json()["error"]["code"]) == (429, "too_many_requests")
    assert int(rejected.headers["Retry-After"]) > 0
    assert other_tenant.get("/v1/me")
    assert all(admin.get("/v1/me") for _ in range(10))
