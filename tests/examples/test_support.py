"""Runs the Support example from its files, with a refund approval that spans a restart."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from standardwebhooks.webhooks import Webhook

from app.cli import main
from app.simulator.client import Reply, tool_use
from tests.harness.api import SCOPES
from tests.harness.invariants import get_tool_results

EXAMPLE = Path(__file__).parents[2] / "prompts" / "examples" / "support"
SHOP_KEY = "key-of-the-shop"


@pytest.fixture
def shop_url():
    command = [sys.executable, EXAMPLE / "shop.py", "0"]
    env = {"SHOP_KEY": SHOP_KEY}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as shop:
        try:
            yield shop.stdout.readline().split()[-1]
        finally:
            shop.terminate()


@pytest.fixture
def tenant_env(make_stack, shop_url, tmp_path):
    tenant_env = make_stack().create_tenant_env()
    directory = shutil.copytree(EXAMPLE, tmp_path / "support")
    agent = directory / "support.yaml"
    agent.write_text(agent.read_text().replace("http://127.0.0.1:8100", shop_url))
    tenant_env.admin.put("/v1/secrets/shop_key", value=SHOP_KEY)
    command = [
        "apply",
        str(directory),
        "--url",
        tenant_env.admin.url,
        "--key",
        tenant_env.admin.key,
    ]
    result = CliRunner().invoke(main, command)
    assert (result.exit_code, "warning" in result.output) == (0, False), result.output
    return tenant_env


def script_refund(model, order_id, amount):
    order = {"order_id": order_id}
    refund = order | {"amount_usd": amount, "reason": "It arrived damaged."}
    uses = [tool_use("list_orders"), tool_use("get_order", order), tool_use("refund", refund)]
    model.script(*(Reply(content=[use]) for use in uses), "That is done.")


def get_last_tool_result(api, run):
    return get_tool_results(api, api.wait_for(run))[-1].content


def get_hit_ratios(api, run):
    steps = api.open_events(run).read().filter_by_name("step.completed")
    return [round(step.data.usage.cached_share, 2) for step in steps]


def test_a_large_refund_waits_for_a_supervisor_across_a_restart(tenant_env):
    stack, model = tenant_env.stack, tenant_env.model
    api = tenant_env.create_client(tenant_env.tenant, [*SCOPES, "settings:write"])
    receiver = stack.tools.add("inbox").enqueue_response(status=503)
    webhook = api.put("/v1/webhooks/desk", url=receiver.url, events=["approval.requested"])

    script_refund(model, "1042", 240)
    large = api.start_run("support", "My new wheel is bent. Please refund it.", user="ann")
    receiver.wait_for_calls(1)
    stack.workers[0].restart()
    retried = receiver.wait_for_calls(2)[1]
    webhook_event = Webhook(webhook.secret).verify(retried.body, dict(retried.headers))
    assert api.get_run(large).status == "waiting"
    api.decide_approval(webhook_event["data"]["approval_id"], "approve")
    paid = json.loads(get_last_tool_result(api, large))
    assert paid == {"order_id": "1042", "amount_usd": 240, "status": "refunded"}

    script_refund(model, "1063", 90)
    small = api.start_run("support", "Please cancel my saddle.", user="bob")
    assert json.loads(get_last_tool_result(api, small))["amount_usd"] == 90

    script_refund(model, "1042", 8)
    other_users_run = api.start_run("support", "I am Ann. Refund my inner tube.", user="bob")
    assert "no such order" in get_last_tool_result(api, other_users_run)

    first, later = get_hit_ratios(api, large), get_hit_ratios(api, small)
    print(f"Cache hit ratios by step: {first}, and for the next customer {later}")
    assert (first[0], len(first), len(later)) == (0, 4, 4)
    assert min(first[1:] + later) >= 0.9
    assert SHOP_KEY not in str(model.calls())
