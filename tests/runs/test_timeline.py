import time

import pytest

from app.simulator.client import Fault, Reply, tool_use
from tests.auth.end_users.support import create_backend_client, create_user_client, request_status


def test_timeline_breaks_down_duration_and_cost(tenant_env, api, model, tools):
    slow, refund = tools.add("slow", delay=0.4), tools.add("refund")
    agent = tenant_env.put_agent(
        tools=[slow.tool(), refund.tool(approval=True)], system="Help. " * 800
    )
    model.script(
        Fault.rate_limit("output_tokens", 0.5),
        Reply(content=[tool_use("slow")], delay=0.3),
        Reply(content=[tool_use("refund")]),
        "Done.",
    )
    run = api.wait_for(api.start_run(agent), "waiting")
    time.sleep(0.3)  # Simulate the approver's delay.
    unfinished = api.get(f"/v1/runs/{run.id}/timeline")
    api.decide_approval(api.list_approvals()[0].id, "approve")
    run = api.wait_for(run)

    timeline = api.get(f"/v1/runs/{run.id}/timeline")

    assert [(span.kind, span.step) for span in timeline.spans] == [
        *[("queue", None), ("model", 1), ("stall", 1), ("model", 1), ("tool", 1)],
        *[("model", 2), ("tool", 2), ("person", 2), ("model", 3)],
    ]
    assert (timeline.spans[2].label, timeline.spans[2].details.bucket) == (
        "rate_limit",
        "output_tokens",
    )
    min_totals_ms = {"stall": 450, "model": 300, "tool": 400, "person": 300, "other": 0}
    assert all(timeline.totals_ms[kind] >= ms for kind, ms in min_totals_ms.items()), (
        timeline.totals_ms
    )
    assert sum(timeline.totals_ms.values()) == timeline.duration_ms
    assert sum(timeline.costs_usd.values()) == pytest.approx(run.cost_usd)
    assert min(timeline.costs_usd.cache_read, timeline.costs_usd.cache_write) > 0
    assert [call.outcome for call in timeline.calls] == [
        "rate_limit",
        "tool_use",
        "tool_use",
        "end_turn",
    ]
    last = unfinished.spans[-1]
    assert (last.kind, last.start_ms + last.duration_ms) == ("person", unfinished.duration_ms)


def test_timeline_is_restricted_by_the_credentials_scopes(tenant_env, api, agent):
    run = api.run(agent, user="ada")
    path = f"/v1/runs/{run.id}/timeline"

    assert request_status(
        create_user_client(create_backend_client(tenant_env), "ada", agent), path=path
    ) == (403, "user_token")
    assert tenant_env.create_client(tenant_env.tenant, ["runs:read"]).get(path).calls == []
    assert len(tenant_env.admin.get(path).calls) == 1


def test_the_call_in_flight_counts_as_the_models_time(api, agent, model):
    model.script(Reply(content="Slowly now", fault=Fault(kind="hang")))
    with api.stream_run(agent) as stream:
        run_id = stream.read_until("text.delta").data.run_id
        timeline = api.get(f"/v1/runs/{run_id}/timeline")
        model.release()

    last = timeline.spans[-1]
    assert (last.kind, last.details.outcome) == ("model", "open")
    assert last.start_ms + last.duration_ms == timeline.duration_ms
