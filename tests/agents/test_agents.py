"""How an agent's definition and versions affect its runs."""

import pytest

from app.simulator.client import Reply, filler, tool_use
from tests.harness import MODEL, ApiError


def list_sent_prompts(model):
    texts = (block["text"] for call in model.calls() for block in call.request["system"])
    return [text for text in texts if text.startswith("Version")]


def test_edit_applies_to_new_sessions_but_not_existing_ones(tenant_env, api, model):
    agent = tenant_env.put_agent(system=f"Version 1 {filler(1000)}")
    first = api.run(agent, session_id="open")

    tenant_env.put_agent(agent, system="Version 2", tools=[{"type": "clock"}])
    later, new = api.run(agent, session_id="open"), api.run(agent)

    assert (later.agent_version, new.agent_version) == (1, 2)
    assert later.usage.cache_read_tokens == first.usage.cache_write_tokens > 0
    assert list_sent_prompts(model)[-1] == "Version 2"


def test_an_agent_pins_its_prompt_and_a_run_can_pin_its_agent(tenant_env, admin, api, model):
    agent = tenant_env.put_agent(system="Version 1")
    admin.put_prompt(agent, text="Version 2")
    api.run(agent)

    tenant_env.put_agent(agent, prompt=agent)
    api.run(agent)
    api.run(agent, agent_version=1)

    assert list_sent_prompts(model) == ["Version 1", "Version 2", "Version 1"]


def test_a_rollback_is_a_new_version_with_the_old_prompt(tenant_env, admin, api, model):
    agent = tenant_env.put_agent(system="Version 1")
    tenant_env.put_agent(agent, system="Version 2")

    saved = admin.post(f"/v1/admin/agents/{agent}/rollback", version=1)

    assert (saved.version, api.run(agent).agent_version) == (3, 3)
    assert list_sent_prompts(model) == ["Version 1"]


def test_tool_execution_uses_the_current_version(tenant_env, api, model, tools):
    old, new = tools.add("lookup", "Old"), tools.add("lookup", "New")
    agent = tenant_env.put_agent(tools=[old.tool()])
    model.script(*[Reply(content=[tool_use("lookup")]), "Done"] * 3)

    outcomes = []
    for definitions in ([old.tool()], [new.tool(description="Reworded")], []):
        tenant_env.put_agent(agent, tools=definitions)
        events = api.stream_run(agent, session_id="open").read()
        outcomes.append(events.filter_by_name("tool.completed")[0].data)

    assert [outcome.output for outcome in outcomes[:2]] == ["Old", "New"]
    assert (outcomes[2].is_error, len(old.calls), len(new.calls)) == (True, 1, 1)
    assert len({str(call.request["tools"]) for call in model.calls()}) == 1


def test_thinking_effort_and_a_clamped_max_tokens_reach_the_provider(tenant_env, api, model):
    thinking = {"type": "adaptive", "display": "summarized"}

    run = api.run(tenant_env.put_agent(thinking=thinking, effort="low", max_tokens=999_999))

    sent = model.calls()[0].request
    assert (run.status, sent["model"], sent["max_tokens"]) == ("completed", MODEL, 128_000)
    assert (sent["thinking"], sent["output_config"]) == (thinking, {"effort": "low"})


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"models": [MODEL, "claude-unheard-of"]}, "model_not_priced"),
        ({"prompt": "missing"}, "prompt_not_found"),
        ({"system": " \n"}, "invalid_request"),
        ({"temperature": 0}, "invalid_request"),
        ({"tools": [{"type": "clock"}] * 2}, "invalid_request"),
        ({"thinking": {"type": "enabled", "budget_tokens": 20_000}}, "invalid_request"),
    ],
    ids=["unpriced", "no prompt", "blank prompt", "unknown field", "duplicate tools", "budget"],
)
def test_invalid_agent_is_rejected(tenant_env, fields, code):
    with pytest.raises(ApiError) as exc_info:
        tenant_env.put_agent(**fields)

    assert (exc_info.value.status, exc_info.value.code) == (422, code)


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "two words"},
        {"input_schema": {"type": "string"}},
        {"input_schema": {"type": "object", "required": "id"}},
        {"input_schema": {"type": "object", "oneOf": [{"required": ["id"]}]}},
    ],
    ids=["name", "not an object", "not a schema", "top-level oneOf"],
)
def test_invalid_tool_is_rejected(tenant_env, tools, fields):
    with pytest.raises(ApiError, match=r"422.*tools\.0"):
        tenant_env.put_agent(tools=[tools.add().tool(**fields)])


def test_a_schemas_reference_is_never_fetched(tenant_env, tools):
    schema_endpoint = tools.add("schema", {"type": "object"})
    schema = {"type": "object", "$ref": schema_endpoint.url}

    with pytest.raises(ApiError, match="422"):
        tenant_env.put_agent(tools=[tools.add().tool(input_schema=schema)])

    assert schema_endpoint.calls == []


def test_only_the_operator_chooses_accounts(tenant_env, api, agent):
    with pytest.raises(ApiError, match="operator_key_required"):
        api.put("/v1/agents/own", prompt=agent, models=[MODEL], accounts=[tenant_env.account.id])
