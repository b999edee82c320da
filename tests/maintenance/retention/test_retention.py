"""Content is deleted on expiry or on request. Billing records are kept."""

import pytest

from app.simulator.client import Reply, tool_use
from tests.harness import ApiError, generate_unique_id, wait_until
from tests.harness.api import SCOPES
from tests.harness.invariants import find_ledger_mismatches, get_cost_records
from tests.harness.replies import start_paused_run
from tests.maintenance.retention.support import find_text_locations

STACK = {"event_retention_days": 7, "transcript_retention_days": 30}


def get_status(api, path):
    return api.request("GET", path).status_code


def get_billing_snapshot(api):
    usage = api.get_usage(group_by="user")
    calls = [call | {"user": None, "session_id": None} for call in api.calls()]
    return usage.totals, [group.cost_usd for group in usage.groups], calls


def store_sensitive_text(tenant_env, secret, **fields):
    """Return a finished run with `secret` in its input, model output and tool data."""
    note = tenant_env.stack.tools.add("note", secret)
    agent = tenant_env.put_agent(tools=[note.tool(approval=True)])
    tenant_env.model.script(Reply(content=[secret, tool_use("note", {"text": secret})]), secret)
    run = tenant_env.api.start_run(agent, secret, context=secret, variables={"a": secret}, **fields)
    approval = tenant_env.api.open_events(run).read_until("approval.requested")
    tenant_env.api.decide_approval(approval.data.approval_id, "approve")
    return tenant_env.api.wait_for(run)


def backdate_rows(stack, run, days):
    params = {"run": run.id, "session": run.session_id, "days": days}
    offset = "- %(days)s * interval '1 day'"
    stack.sql(f"UPDATE runs SET finished_at = finished_at {offset} WHERE id = %(run)s", params)
    stack.sql(
        f"UPDATE sessions SET updated_at = updated_at {offset} WHERE id = %(session)s", params
    )


def test_events_and_transcripts_expire_after_their_retention_periods(stack, tenant_env, tools):
    api, secret = tenant_env.api, generate_unique_id("secret")
    fresh, week_old = api.run(tenant_env.agent), api.run(tenant_env.agent)
    month_old = store_sensitive_text(tenant_env, secret)
    approval_agent = tenant_env.put_agent(tools=[tools.add().tool(approval=True)])
    unfinished = api.wait_for(api.start_run(approval_agent), "waiting")
    for run, days in [(fresh, 6), (week_old, 8), (month_old, 31), (unfinished, 31)]:
        backdate_rows(stack, run, days)
    before = get_billing_snapshot(api)

    stack.add_worker()  # A worker deletes expired content on startup.

    wait_until(lambda: get_status(api, f"/v1/runs/{month_old.id}") == 404)
    assert find_text_locations(stack, secret) == set()
    with pytest.raises(ApiError) as error:
        api.open_events(week_old)
    assert (error.value.status, error.value.code) == (410, "events_expired")
    assert api.get_run(week_old).output == week_old.output
    assert api.open_events(fresh).read().names[-1] == "run.completed"
    assert api.open_events(unfinished).read_until("approval.requested")
    assert get_billing_snapshot(api) == before
    assert api.run(tenant_env.agent, session_id=week_old.session_id).status == "completed"


@pytest.mark.parametrize("scope", ["session", "user", "user, by the operator", "tenant"])
def test_erasure_deletes_content_and_keeps_billing_records(stack, tenant_env, scope):
    secret, other_tenant = generate_unique_id("secret"), tenant_env.create_client()
    run = store_sensitive_text(tenant_env, secret, user="ada/1", session_id="diary")
    other_user_run = tenant_env.api.run(tenant_env.agent, user="bob")
    other_tenant_run = other_tenant.run(tenant_env.agent, user="ada/1", session_id="diary")
    assert find_text_locations(stack, secret) >= {"messages", "events", "runs", "approvals"}
    before = get_billing_snapshot(tenant_env.api)
    erase_client = tenant_env.create_client(tenant_env.tenant, [*SCOPES, "content:erase"])
    api, path = {
        "session": (erase_client, "/v1/sessions/diary"),
        "user": (erase_client, "/v1/users/ada%2F1/content"),
        "user, by the operator": (
            tenant_env.admin,
            f"/v1/admin/tenants/{tenant_env.tenant}/content?user=ada/1",
        ),
        "tenant": (tenant_env.admin, f"/v1/admin/tenants/{tenant_env.tenant}/content"),
    }[scope]

    erased = api.delete(path)

    assert erased == {"sessions": 2 if scope == "tenant" else 1}
    assert find_text_locations(stack, secret) == set()
    assert get_status(tenant_env.api, f"/v1/runs/{run.id}") == 404
    assert get_status(tenant_env.api, f"/v1/runs/{other_user_run.id}") == (
        404 if scope == "tenant" else 200
    )
    assert other_tenant.get_run(other_tenant_run) == other_tenant_run
    assert get_billing_snapshot(tenant_env.api) == before
    assert tenant_env.api.run(tenant_env.agent, session_id="diary").status == "completed"


@pytest.mark.parametrize("worker", ["awake", "frozen"])
def test_erasure_cancels_in_flight_runs_and_bills_their_calls(stack, tenant_env, worker):
    secret = generate_unique_id("secret")
    run, stream = start_paused_run(tenant_env, secret, input=secret)
    tenant_env.api.start_run(tenant_env.agent, secret, session_id=run.session_id)
    if worker == "frozen":
        stack.workers[0].freeze()

    tenant_env.admin.delete(f"/v1/admin/tenants/{tenant_env.tenant}/content")
    stack.workers[0].thaw()

    assert stream.read(timeout=10).names[-1] == "run.cancelled"
    wait_until(lambda: tenant_env.model.calls()[0].disconnected)
    assert find_text_locations(stack, secret) == set()
    assert find_ledger_mismatches(get_cost_records(tenant_env), tenant_env.model.calls()) == []
    assert tenant_env.api.get_usage().totals.cost_usd > 0
