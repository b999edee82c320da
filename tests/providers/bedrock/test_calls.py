"""Runs on a Bedrock account, through the SDK's client."""

import pytest

from app.simulator.client import Fault, Reply, Settings, filler
from tests.harness import MODEL
from tests.harness.invariants import assert_run_invariants, find_ledger_mismatches, get_cost_records
from tests.providers.bedrock.support import AWS_LOCATION, SECRET, TOKEN, use_bedrock

SEARCH_TOOL = {
    "type": "server",
    "definition": {"type": "web_search_20250305", "name": "web_search"},
}
URL_IMAGE_INPUT = [
    {"type": "image", "source": {"type": "url", "url": "https://example.com/cat.png"}}
]


def test_a_tool_loop_streams_reads_its_cache_and_is_billed_exactly(tenant_env, api, model, tools):
    agent = tenant_env.put_agent(system=filler(3000), tools=[tools.add().tool()])
    # Otherwise the text before the tool call is sent as thinking.
    model.configure(Settings(thinking_tokens=0))

    events = api.stream_run(agent, "Où est 東京?").read()

    first, second = model.calls()
    assert events.text == "Let me check with lookup.The tool returned: ok"
    assert second.cache_read_tokens == first.cache_write_tokens > 3000
    assert [(call.model, call.estimated) for call in api.calls()] == [(MODEL, False)] * 2
    assert find_ledger_mismatches(get_cost_records(tenant_env), [first, second]) == []


@pytest.mark.parametrize(
    ("name", "aws", "response_model", "usd"),
    [
        (MODEL, {}, f"global.anthropic.{MODEL}", 3),
        ("claude-opus-4-6", {"inference_profile": None}, "anthropic.claude-opus-4-6-v1", 8.25),
        ("claude-haiku-4-5", {"inference_profile": "eu"}, "claude-haiku-4-5-20251001", 1.65),
        (
            MODEL,
            {"model_ids": {MODEL: f"arn:aws:bedrock:us-east-1:1:profile/us.anthropic.{MODEL}"}},
            None,
            3.3,
        ),
    ],
    ids=["global", "one region", "a geography", "an ARN"],
)
def test_the_ledger_has_the_bare_id_and_the_profiles_price(
    tenant_env, api, model, name, aws, response_model, usd
):
    use_bedrock(tenant_env, **aws)
    model.script(Reply(usage={"input_tokens": 10**6, "output_tokens": 10**5}, model=response_model))

    api.run(tenant_env.put_agent(models=[name]))

    (call,) = api.calls()
    assert (call.model, call.cost_usd, call.estimated) == (name, usd, False)
    assert float(model.bill().cost_usd) == usd


def test_a_bedrock_api_key_works_until_it_is_revoked(tenant_env, admin, api, agent, model):
    model.configure(Settings(aws_secret_key=None))
    path = f"/v1/admin/accounts/{tenant_env.account.id}"
    admin.put(path, kind="bedrock", api_key=model.key, base_url=model.url, aws=AWS_LOCATION)
    assert api.run(agent).status == "completed"

    model.configure(Settings(revoked=True))

    assert api.run(agent).error.code == "provider_unauthorized"
    assert admin.get(path).set_aside == "unauthorized"


def test_an_edit_keeps_the_keys_and_takes_effect(tenant_env, admin, api, agent, model):
    model.script(Reply(usage={"input_tokens": 10**5, "output_tokens": 0}, times=None))
    before = api.run(agent)

    aws = AWS_LOCATION | {"inference_profile": "us"}
    admin.put_account(tenant_env.account.id, kind="bedrock", base_url=model.url, aws=aws)

    assert (before.cost_usd, api.run(agent).cost_usd) == (0.2, 0.22)
    assert [float(call.cost_usd) for call in model.calls()] == [0.2, 0.22]


def test_the_cache_check_works(tenant_env, admin):
    assert admin.post(f"/v1/admin/accounts/{tenant_env.account.id}/check").problem is None


def test_wrong_secret_key_fails_with_provider_unauthorized(tenant_env, api, agent, model):
    use_bedrock(tenant_env, secret_access_key="another")

    assert api.run(agent).error.code == "provider_unauthorized"
    assert [call.status for call in model.calls()] == [403]


def test_credentials_are_never_shown_stored_or_logged(stack, tenant_env, admin, api, agent, model):
    role = "arn:aws:sts::123456789012:assumed-role/workers"
    model.script(Fault(status=403, message=f"User: {role} with {model.key}, {TOKEN} is denied"))

    error = api.run(agent).error

    assert error.code == "model_unavailable"
    account = admin.get(f"/v1/admin/accounts/{tenant_env.account.id}")
    assert account.aws == AWS_LOCATION | {"model_ids": {}, "use_host_credentials": False}
    logs = [service.output for service in (*stack.apis, *stack.workers)]
    outputs = str([error, account, logs, stack.sql("SELECT * FROM accounts")])
    assert [secret for secret in (model.key, SECRET, TOKEN, role) if secret in outputs] == []


@pytest.mark.parametrize(
    ("step", "reason", "bucket"),
    [
        (Fault.rate_limit("tokens", retry_after=None), "rate_limit", "tokens"),
        (Reply(fault=Fault.overloaded(), fault_after=2), "overloaded", None),
    ],
    ids=["throttled", "unavailable in mid-stream"],
)
def test_failure_emits_a_stall_and_is_retried(tenant_env, api, agent, model, step, reason, bucket):
    model.script(step, "Paris")

    events = api.stream_run(agent).read()

    stalls = [event.data for event in events if event.name == "run.stalled"]
    assert (reason, bucket) in [(stall.reason, stall.bucket) for stall in stalls]
    assert events[-1].data.output == "Paris"
    assert_run_invariants(tenant_env, events[-1].data.run_id)


def test_agent_with_server_tools_is_not_routed_to_bedrock(tenant_env, api, model):
    direct = tenant_env.add_account()

    bedrock_only = api.run(tenant_env.put_agent(tools=[SEARCH_TOOL]))
    with_fallback = api.run(
        tenant_env.put_agent(tools=[SEARCH_TOOL], accounts=[tenant_env.account.id, direct.id])
    )

    assert (bedrock_only.error.code, "server tools" in bedrock_only.error.message) == (
        "no_account",
        True,
    )
    assert (with_fallback.status, model.calls()) == ("completed", [])


def test_url_source_moves_the_session_to_another_account(tenant_env, api, model):
    direct = tenant_env.add_account()
    agent = tenant_env.put_agent(accounts=[tenant_env.account.id, direct.id])
    api.run(agent, 'A text with "type":"url" in it', session_id="chat")

    assert api.run(agent, URL_IMAGE_INPUT, session_id="chat").status == "completed"
    assert (len(model.calls()), len(direct.model.calls())) == (1, 1)


def test_url_source_without_a_fallback_account_fails_only_its_turn(api, agent):
    assert api.run(agent, URL_IMAGE_INPUT, session_id="chat").error.code == "provider_rejected"
    assert api.run(agent, session_id="chat").status == "completed"
