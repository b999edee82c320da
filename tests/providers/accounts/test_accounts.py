"""An account's credential is write-only."""

import pytest

from app.core.cipher import Cipher
from app.simulator.client import Fault, Settings
from tests.harness import ApiError


def test_saving_an_account_makes_no_provider_call(tenant_env, model):
    assert model.calls() == []


def test_the_key_is_never_shown_stored_or_logged(stack, tenant_env, admin, api, agent, model):
    path = f"/v1/admin/accounts/{tenant_env.account.id}"
    model.script(Fault(status=400))

    outputs = [
        admin.put(path, api_key=model.key, base_url=model.url),
        admin.request("PUT", path, json={"api_key": model.key, "limits": 7}).text,
        admin.request("PUT", path, json={"api_key": f"{model.key}\né"}).text,
        admin.request("PUT", path, json={"api_key": "k", "base_url": model.key}).text,
        admin.get(path),
        admin.get("/v1/admin/accounts", limit=1000),
        [api.stream_run(agent).read() for _ in range(2)],
        stack.sql("SELECT * FROM accounts"),
        [service.output for service in (*stack.apis, *stack.workers)],
    ]

    assert len(model.calls()) == 2
    assert model.key not in str(outputs)


def test_key_echoed_by_the_provider_is_redacted(api, agent, model):
    model.script(Fault(status=403, message=f"The key {model.key} may not use this model"))

    error = api.run(agent).error

    assert error.code == "model_unavailable"
    assert model.key not in error.message


def test_short_dummy_key_is_redacted_only_as_a_whole_word(stack, admin):
    model = stack.provider.for_key("x")
    tenant_env = stack.create_tenant_env(
        accounts=[admin.put_account(api_key="x", base_url=model.url)]
    )
    model.script(Fault(status=400, message="max_tokens is too high for x"))

    assert "max_tokens is too high for [key]" in tenant_env.api.run(tenant_env.agent).error.message


def test_replacing_the_key_resumes_a_suspended_account(stack, tenant_env, admin, api, agent, model):
    model.configure(Settings(revoked=True))
    assert api.run(agent).status == "failed"
    assert admin.get(f"/v1/admin/accounts/{tenant_env.account.id}").set_aside == "unauthorized"

    new_key_model = stack.provider.for_key()
    admin.put_account(
        tenant_env.account.id, api_key=f" {new_key_model.key}\n", base_url=f"{model.url}/"
    )

    assert api.run(agent).status == "completed"
    assert (len(model.calls()), len(new_key_model.calls())) == (1, 1)


def test_edit_keeps_the_key_but_requires_it_for_another_endpoint(
    tenant_env, admin, api, agent, model
):
    id, aws = tenant_env.account.id, {"region": "us-east-1", "inference_profile": "global"}

    admin.put_account(id, base_url=model.url, limits={"requests": 500})

    for target, fields in [
        (id, {"base_url": f"{model.url}/elsewhere"}),
        (id, {"base_url": model.url, "kind": "bedrock", "aws": aws}),
        (None, {"base_url": model.url}),
    ]:
        with pytest.raises(ApiError, match="Give `api_key`"):
            admin.put_account(target, **fields)
    assert (api.run(agent).status, len(model.calls())) == ("completed", 1)


def test_an_account_serves_only_the_models_it_lists(tenant_env, api):
    haiku_only = tenant_env.add_account(models=["claude-haiku-5-5"])

    run = api.run(tenant_env.put_agent(accounts=[haiku_only.id, tenant_env.account.id]))
    unserved = api.run(tenant_env.put_agent(accounts=[haiku_only.id]))

    assert (run.status, unserved.status, haiku_only.model.calls()) == ("completed", "failed", [])


def test_a_deleted_account_keeps_its_cost_records(tenant_env, admin, api, agent):
    path = f"/v1/admin/accounts/{tenant_env.account.id}"
    api.run(agent)

    admin.delete(path)

    with pytest.raises(ApiError, match="account_not_found"):
        admin.get(path)
    assert (api.run(agent).status, len(api.calls())) == ("failed", 1)


def test_only_the_same_secret_key_decrypts():
    token = Cipher("a" * 32).encrypt("credential")

    assert [Cipher(key * 32).decrypt(token) for key in "ab"] == ["credential", None]
