"""The event types describe what streams carry, in the OpenAPI document and for end users."""

from dataclasses import MISSING, fields

import jsonschema_rs

from app.runs.events.types import EVENT_TYPES, RunEvent, get_public_fields, parse_event
from app.simulator.client import Fault, Reply, tool_use
from tests.harness.replies import build_tool_use_reply


def test_every_streamed_event_has_exactly_the_fields_of_its_schema(tenant_env, api, model, tools):
    refund = tools.add("refund")
    child = tenant_env.put_agent(tools=[refund.tool(approval=True)])
    agent = tenant_env.put_agent(tools=[{"type": "agent", "name": "delegate", "agent": child}])
    delegate = Reply(content=[tool_use("delegate", {"task": "Refund"})])
    model.script(Fault.overloaded(), delegate, build_tool_use_reply(refund), "Refunded", "Done")
    stream = api.stream_run(agent)
    api.decide_approval(stream.read_until("agent.waiting").data.approval_id, "approve")

    events = stream.read()

    components = api.get("/openapi.json")["components"]
    schema = {"$ref": "#/components/schemas/RunEvents", "components": components}
    assert len(set(events.names)) >= 12
    for event in events:
        jsonschema_rs.validate(schema, {event.name: dict(event.data)})
        assert event.data.keys() == vars(parse_event(event.name, event.data)).keys()


def test_an_event_can_be_parsed_from_its_public_fields_alone():
    for event_type in EVENT_TYPES:
        required = {field.name for field in fields(event_type) if field.default is MISSING}
        assert required <= get_public_fields(event_type), event_type


def test_an_unknown_event_has_only_its_run_id_public():
    event = parse_event("later.release", {"run_id": "run_1", "cost_usd": 1})

    assert (event, get_public_fields(type(event))) == (RunEvent(run_id="run_1"), {"run_id"})
