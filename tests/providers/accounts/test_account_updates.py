"""A PUT changes only the fields in its body."""

import pytest

from tests.auth.end_users.support import request_status
from tests.harness import MODEL, ApiError, generate_unique_id, wait_until

SETTINGS = {
    "models": [MODEL],
    "reserved": True,
    "limits": {"requests": 500},
    "ramp": {"input_tokens": 9000},
    "diagnostics": True,
    "organization": "stated",
}
AWS = {"region": "eu-west-1", "inference_profile": "eu", "model_ids": {MODEL: "custom"}}


@pytest.fixture
def path(admin):
    path = f"/v1/admin/accounts/{generate_unique_id('account')}"
    yield path
    admin.request("DELETE", path)


def test_a_new_key_keeps_every_other_field(admin, model, path):
    before = admin.put(path, api_key="old", base_url=model.url, **SETTINGS)

    after = admin.put(path, api_key="new")

    assert after | {"version": None} == before | {"version": None}


def test_null_restores_a_default(admin, model, path):
    admin.put(path, api_key="old", base_url=model.url, **SETTINGS)

    account = admin.put(path, models=None, limits=None, ramp={}, organization=None)

    assert (account.models, account.limits, account.ramp) == (None, {}, {})
    assert (account.organization, account.reserved, account.base_url) == (None, True, model.url)


def test_discovered_organization_is_cleared_when_the_key_changes(tenant_env, admin, api, agent):
    path = f"/v1/admin/accounts/{tenant_env.account.id}"
    api.run(agent)
    discovered = wait_until(lambda: admin.get(path).organization)

    assert admin.put(path, reserved=True).organization == discovered
    assert admin.put(path, api_key="another").organization is None


def test_bedrock_fields_are_merged_individually(admin, path):
    aws = AWS | {"use_host_credentials": True}
    admin.put(path, kind="bedrock", aws=aws, reserved=True, limits={"tokens": 9000})

    rekeyed = admin.put(path, aws={"access_key_id": "id", "secret_access_key": "secret"})
    moved = admin.put(path, api_key="key", aws={"region": "eu-west-3"})

    assert (rekeyed.aws, rekeyed.limits) == (AWS | {"use_host_credentials": False}, moved.limits)
    assert (moved.aws.inference_profile, moved.limits) == ("eu", {"tokens": 9000})
    assert "eu-west-3" in moved.base_url
    with pytest.raises(ApiError, match="`limits` of this kind"):
        admin.put(path, limits={"input_tokens": 1})


def test_another_kind_keeps_only_the_fields_that_apply_to_it(admin, model, path):
    admin.put(path, api_key="old", base_url=model.url, **SETTINGS)

    with pytest.raises(ApiError, match=r"aws\.inference_profile"):
        admin.put(path, kind="bedrock", api_key="new", aws={"region": "eu-west-1"})
    account = admin.put(path, kind="bedrock", api_key="new", aws=AWS)

    assert (account.reserved, account.models, account.ramp) == (True, [MODEL], {})
    assert "eu-west-1" in account.base_url


def test_if_match_rejects_a_stale_edit(admin, model, path):
    def put_if_match(etag, **fields):
        return request_status(admin, "PUT", path, json=fields, headers={"If-Match": etag})

    fields = {"api_key": "key", "base_url": model.url, "reserved": True}
    assert put_if_match("*", **fields) == (412, "version_conflict")
    etag = admin.request("PUT", path, json=fields).headers["etag"]
    assert admin.request("GET", path).headers["etag"] == etag

    assert put_if_match(etag, limits={"requests": 1}) == (200, None)
    assert put_if_match(etag, limits={"requests": 2}) == (412, "version_conflict")
    assert admin.get(path).limits == {"requests": 1}


def test_a_webhook_keeps_its_events_when_its_url_changes(tenant_env, tools):
    api = tenant_env.create_client(scopes=["settings:write", "runs:read"])
    api.put("/v1/webhooks/hook", url=f"{tools.url}/old", events=["run.failed"])

    assert api.put("/v1/webhooks/hook", url=f"{tools.url}/new").events == ["run.failed"]
