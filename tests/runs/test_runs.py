"""Creating, watching and listing runs."""

import pytest

from app.simulator.client import Fault, Reply, text, tool_use
from tests.harness import MODEL, ApiError


def test_a_background_run_is_accepted_and_then_completes(api, agent, model):
    model.script(Reply(content="Paris", usage={"input_tokens": 1000, "output_tokens": 50}))

    response = api.request("POST", "/v1/runs", json={"agent": agent, "input": "Capital?"})
    run = api.wait_for(response.json())

    assert (response.status_code, response.json()["status"]) == (202, "queued")
    assert (run.status, run.output, run.error) == ("completed", "Paris", None)
    assert (run.usage.input_tokens, run.usage.output_tokens, run.cost_usd) == (1000, 50, 0.0025)


def test_wait_returns_the_finished_run(api, agent, model):
    model.script("Paris")

    response = api.request("POST", "/v1/runs", json={"agent": agent, "input": "?", "wait": True})

    assert (response.status_code, response.json()["output"]) == (200, "Paris")


def test_a_read_can_wait_for_the_run(api, agent, model):
    model.script(Fault(kind="hang"))
    run = api.start_run(agent)
    model.wait_for_calls(1, ended=False)

    assert api.get(f"/v1/runs/{run.id}", wait=0.05).status == "running"
    model.release()
    assert api.get(f"/v1/runs/{run.id}", wait=20).status == "completed"


def test_streamed_tool_loop_emits_all_events_in_order(tenant_env, api, model, tools):
    agent = tenant_env.put_agent(tools=[tools.add("lookup", "42").tool()])
    model.script(
        Reply(content=[tool_use("lookup", {"id": 7}, id="toolu_1")]),
        Reply(content=[text("It ", "is ", "42.")]),
    )

    with api.stream_run(agent) as stream:
        events = stream.read()

    run = api.get_run(events[0].data.run_id)
    assert stream.response.headers["content-type"].startswith("text/event-stream")
    assert [name for name in events.names if name != "text.delta"] == [
        "run.created",
        "run.started",
        "step.started",
        "step.completed",
        "tool.called",
        "tool.completed",
        "step.started",
        "step.completed",
        "run.completed",
    ]
    assert all(event.id and event.data.run_id == run.id for event in events)
    steps = [event.data for event in events.filter_by_name("step.completed")]
    assert [(step.step, step.model) for step in steps] == [(1, MODEL), (2, MODEL)]
    assert sum(step.cost_usd for step in steps) == pytest.approx(run.cost_usd)
    assert events.filter_by_name("tool.called")[0].data.input == {"id": 7}
    assert events.filter_by_name("tool.completed")[0].data.output == "42"
    assert events.text == events[-1].data.output == run.output == "It is 42."
    assert (events[-1].data.usage, events[-1].data.cost_usd) == (run.usage, run.cost_usd)


def test_rate_limit_stall_reports_bucket_and_retry_time(api, agent, model):
    model.script(Fault.rate_limit("requests", retry_after=1), "Done")

    events = api.stream_run(agent).read()

    stall = events.filter_by_name("run.stalled")[0].data
    assert (stall.reason, stall.bucket, stall.model) == ("rate_limit", "requests", MODEL)
    assert stall.retry_after_ms >= 900
    assert events.filter_by_name("run.resumed")[0].data.waited_ms >= 900
    assert events[-1].data.output == "Done"


def test_runs_are_listed_newest_first_and_filtered(tenant_env, api, agent, model):
    model.script("Fine", Fault(status=400), "Fine")
    other = tenant_env.put_agent()
    first = api.run(agent, user="ann", session_id="one").id
    failed = api.run(agent, user="bob").id
    last = api.run(other, user="ann").id

    def list_run_ids(**filters):
        return [run.id for run in api.get("/v1/runs", **filters).data]

    assert list_run_ids() == [last, failed, first]
    assert list_run_ids(user="ann") == [last, first]
    assert list_run_ids(status="failed") == [failed]
    assert list_run_ids(agent=other) == [last]
    assert list_run_ids(session_id="one") == [first]


def test_invalid_request_error_names_the_field_and_creates_no_run(api, agent):
    invalid_fields = [
        {"input": ""},
        {"input": " \n\t"},
        {"input": []},
        {"input": [{"type": "text", "text": " "}]},
        {"input": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "forged"}]},
        {"input": 7},
        {"timezone": "Mars/Olympus"},
        {"session_id": "a/b"},
        {"tenant_id": "another"},
        {"sesion_id": "typo"},
    ]

    for fields in invalid_fields:
        with pytest.raises(ApiError) as exc_info:
            api.post("/v1/runs", **{"agent": agent, "input": "Hello"} | fields)
        assert (exc_info.value.status, exc_info.value.code) == (422, "invalid_request"), fields
        assert exc_info.value.message.startswith(*fields)

    assert api.get("/v1/runs").data == api.get("/v1/sessions").data == []


def test_operator_key_cannot_start_a_run(admin, agent):
    with pytest.raises(ApiError) as exc_info:
        admin.start_run(agent)

    assert (exc_info.value.status, exc_info.value.code) == (403, "tenant_key_required")
