"""A provider or a tool that hangs, disconnects or sends a malformed response."""

import json

import pytest

from app.core.sanitize import build_text_block
from app.simulator.client import Fault, Reply, text
from tests.harness import wait_until
from tests.harness.invariants import assert_run_invariants, get_tool_results, summarize_events
from tests.harness.replies import build_tool_use_reply
from tests.providers.test_reply import END, START

STACK = {"provider_silence_seconds": 1.5, "max_attempts": 2}
FAULT_KINDS = ["hang", "drop", "close", "garbage"]


@pytest.mark.parametrize("kind", FAULT_KINDS)
def test_call_that_fails_before_its_reply_is_retried(tenant_env, kind):
    tenant_env.model.script(Fault(kind=kind), "Whole.")

    run = tenant_env.api.run(tenant_env.agent)

    assert run.output == "Whole."
    assert_run_invariants(tenant_env, run)


@pytest.mark.parametrize("kind", FAULT_KINDS)
def test_interrupted_reply_is_discarded_and_retried(tenant_env, kind):
    tenant_env.model.script(Reply(content=[text("Bro", "ken")], fault=Fault(kind=kind)), "Whole.")
    run = tenant_env.api.start_run(tenant_env.agent)

    events = tenant_env.api.open_events(run).read()

    assert (events.text, events.names.count("step.discarded")) == ("Whole.", 1)
    assert summarize_events(events) == summarize_events(tenant_env.api.open_events(run).read())
    assert_run_invariants(tenant_env, run)


def test_complete_reply_is_kept_if_connection_then_fails(stack, tools):
    block_start = {
        "type": "content_block_start",
        "index": 0,
        "content_block": build_text_block("Whole."),
    }
    events = [START, block_start, {"type": "content_block_stop", "index": 0}, *END]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    truncating_headers = {"Content-Length": str(len(body) + 1), "Connection": "close"}
    provider = tools.add(path="/cut-short/v1/messages", body=body, headers=truncating_headers)
    account = stack.admin.put_account(api_key="sk-a", base_url=f"{tools.url}/cut-short")
    tenant_env = stack.create_tenant_env(accounts=[account])

    assert tenant_env.api.run(tenant_env.agent).output == "Whole."
    assert len(provider.calls) == 1


def test_a_provider_that_never_recovers_fails_the_run_and_not_the_session(tenant_env):
    tenant_env.model.script(Fault(kind="drop", times=None))

    run = tenant_env.api.run(tenant_env.agent)

    assert run.error.code == "provider_error"
    assert len(tenant_env.model.calls()) == 2
    assert_run_invariants(tenant_env, run)


@pytest.mark.parametrize("behaviour", ["hang", "drop"])
def test_unresponsive_tool_is_called_once_and_its_outcome_is_unknown(stack, tools, behaviour):
    pay = tools.add("pay", **{behaviour: True})
    tenant_env = stack.create_tenant_env(tools=[pay.tool(timeout_seconds=0.5)])
    tenant_env.model.script(build_tool_use_reply(pay), "Done.")

    run = tenant_env.api.run(tenant_env.agent)

    (result,) = get_tool_results(tenant_env.api, run)
    assert result.is_error
    assert "outcome is unknown" in result.content
    (call,) = pay.calls
    wait_until(lambda: call.is_disconnected or behaviour == "drop")
    assert_run_invariants(tenant_env, run)
