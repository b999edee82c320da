"""Signed webhook events are delivered to the tenant's backend, and retried while it is down."""

import asyncio

import pytest
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from app.core.db import Database
from app.simulator.client import Reply, tool_use
from app.webhooks.outbox import enqueue_budget_events
from tests.harness import ApiError, wait_until
from tests.harness.api import SCOPES

WEBHOOK_PATH = "/v1/webhooks/main"


@pytest.fixture
def api(tenant_env):
    return tenant_env.create_client(tenant_env.tenant, [*SCOPES, "settings:write"])


@pytest.fixture
def receiver(tools):
    return tools.add("receiver")


def wait_for_failed_delivery(api, attempts):
    """Wait until a pending delivery has failed `attempts` times, and return it."""

    def find_delivery():
        deliveries = api.get(f"{WEBHOOK_PATH}/deliveries").data
        return next((d for d in deliveries if d.attempts >= attempts and d.last_error), None)

    return wait_until(find_delivery, interval=0.05)


def check_budgets(tenant_env):
    """Enqueue budget events, as a worker does every few seconds."""

    async def enqueue_events():
        async with Database(tenant_env.stack.database_url, 1) as db:
            await enqueue_budget_events(db)

    asyncio.run(enqueue_events())


def test_delivery_is_signed_and_contains_the_event_data(api, agent, model, receiver):
    secret = api.put(WEBHOOK_PATH, url=receiver.url).secret
    model.script("Voilà")

    terminal_event = api.stream_run(agent).read()[-1]

    (call,) = receiver.wait_for_calls()
    payload = Webhook(secret).verify(call.body, dict(call.headers))
    assert (payload["type"], payload["data"]) == ("run.completed", terminal_event.data)
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(call.body.replace(b"Voil", b"Viol"), dict(call.headers))
    wait_until(lambda: not api.get(f"{WEBHOOK_PATH}/deliveries").data)
    assert secret not in str([api.put(WEBHOOK_PATH, url=receiver.url), api.get("/v1/webhooks")])


def test_only_the_tenants_subscribed_events_are_sent(tenant_env, api, model, tools, receiver):
    api.put(WEBHOOK_PATH, url=receiver.url, events=["approval.requested", "run.cancelled"])
    agent = tenant_env.put_agent(tools=[tools.add().tool(approval=True)])
    api.run(tenant_env.agent)
    model.script(Reply(content=[tool_use("lookup")], times=2))
    for client in (tenant_env.create_client(), api):
        run = client.cancel(client.wait_for(client.start_run(agent), "waiting"))

    wait_until(lambda: not api.get(f"{WEBHOOK_PATH}/deliveries").data)

    payloads = sorted((call.json.type, call.json.data.run_id) for call in receiver.calls)
    assert payloads == [("approval.requested", run.id), ("run.cancelled", run.id)]


def test_a_webhook_that_hangs_delays_no_other_of_its_tenant(api, agent, tools, receiver):
    stuck = tools.add("stuck", hang=True)
    api.put("/v1/webhooks/stuck", url=stuck.url)
    api.put(WEBHOOK_PATH, url=receiver.url)
    for _ in range(20):
        api.run(agent)
    stuck.wait_for_calls(20)

    api.run(agent)

    assert len(receiver.wait_for_calls(21, timeout=5)) == 21
    stuck.set_default_response().release()


def test_sub_agent_event_includes_parent_id(tenant_env, api, model, receiver):
    api.put(WEBHOOK_PATH, url=receiver.url)
    tool = {"type": "agent", "name": "check", "agent": tenant_env.agent}

    run = api.run(tenant_env.put_agent(tools=[tool]))

    assert {call.json.data.parent_id for call in receiver.wait_for_calls(2)} == {run.id, None}


def test_delivery_with_exhausted_attempts_can_be_retried(
    stack, tenant_env, api, agent, tools, receiver
):
    redirect_target = tools.add()
    api.put(WEBHOOK_PATH, url=receiver.set_default_response(redirect=redirect_target.url).url)
    api.run(agent)
    assert (
        wait_for_failed_delivery(api, attempts=1).last_error == "the server responded with HTTP 307"
    )
    last_attempt_sql = """
    UPDATE deliveries SET attempts = 9, last_error = NULL, next_attempt_at = now()
    WHERE tenant_id = %s
    """
    stack.sql(last_attempt_sql, [tenant_env.tenant])
    assert wait_for_failed_delivery(api, attempts=10).next_attempt_at is None

    receiver.set_default_response()
    api.post(f"{WEBHOOK_PATH}/retry")

    wait_until(lambda: not api.get(f"{WEBHOOK_PATH}/deliveries").data)
    assert len({(call.headers["webhook-id"], call.body) for call in receiver.calls}) == 1
    assert redirect_target.calls == []


def test_each_budget_event_is_sent_once(tenant_env, admin, api, agent, model, receiver):
    admin.put_tenant(tenant_env.tenant, monthly_budget_usd=1.2, user_monthly_budget_usd=1)
    api.put(WEBHOOK_PATH, url=receiver.url, events=["budget.warning", "budget.exceeded"])
    model.script(Reply(content="A dollar's worth", usage={"output_tokens": 100_000}))

    run = api.run(agent, user="ann")

    payloads = {call.json.type: call.json.data for call in receiver.wait_for_calls(2)}
    assert {
        name: (data.user, data.budget_usd, data.spent_usd) for name, data in payloads.items()
    } == {
        "budget.warning": (None, 1.2, run.cost_usd),
        "budget.exceeded": ("ann", 1, run.cost_usd),
    }

    check_budgets(tenant_env)
    wait_until(lambda: not api.get(f"{WEBHOOK_PATH}/deliveries").data)
    assert len(receiver.calls) == 2


def test_budget_changed_to_the_last_notified_threshold_sends_an_event(
    tenant_env, admin, api, agent, model, receiver
):
    admin.put_tenant(tenant_env.tenant, monthly_budget_usd=1.25)
    api.put(WEBHOOK_PATH, url=receiver.url, events=["budget.warning", "budget.exceeded"])
    model.script(Reply(content="A dollar's worth", usage={"output_tokens": 100_000}))
    api.run(agent)

    for count, budget in enumerate([1, 1.25], 1):  # 80% of 1.25 equals 100% of 1.
        check_budgets(tenant_env)
        receiver.wait_for_calls(count)
        admin.put_tenant(tenant_env.tenant, monthly_budget_usd=budget)
    check_budgets(tenant_env)

    assert [(call.json.type, call.json.data.budget_usd) for call in receiver.wait_for_calls(3)] == [
        ("budget.warning", 1.25),
        ("budget.exceeded", 1),
        ("budget.warning", 1.25),
    ]


def test_a_tenant_has_ten_webhooks_at_most(api, receiver):
    for index in range(10):
        api.put(f"{WEBHOOK_PATH}{index}", url=receiver.url)

    with pytest.raises(ApiError, match="10 webhooks"):
        api.put(WEBHOOK_PATH, url=receiver.url)
    api.put(f"{WEBHOOK_PATH}0", url=receiver.url, events=["run.failed"])
