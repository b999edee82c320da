"""Each model is sent only the options that it accepts."""

import pytest

from app.simulator.catalog import MODELS
from app.simulator.client import Settings
from tests.harness import MODEL, ApiError, generate_unique_id

OPTIONS = [
    {"thinking": {"type": "adaptive", "display": "summarized"}, "effort": "xhigh"},
    {"thinking": {"type": "enabled", "budget_tokens": 70_000}, "max_tokens": 100_000},
    {"thinking": {"type": "disabled"}, "effort": "max"},
    {"thinking": {"type": "between_tools"}, "effort": "low"},
]


def save_agent(tenant_env, **fields):
    return tenant_env.admin.put(
        f"/v1/admin/agents/{generate_unique_id('agent')}", prompt=tenant_env.agent, **fields
    )


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: options["thinking"]["type"])
def test_every_model_accepts_what_it_is_sent(tenant_env, api, model, options):
    agents = [
        tenant_env.put_agent(prompt=tenant_env.agent, models=[name], **options) for name in MODELS
    ]

    runs = [api.wait_for(run) for run in [api.start_run(agent) for agent in agents]]

    assert [run.error for run in runs] == [None] * len(MODELS)
    assert model.bill().errors == 0


def test_supported_options_are_sent_as_written(tenant_env, api, model):
    model.configure(Settings(record_requests=True))

    api.run(tenant_env.put_agent(**OPTIONS[0]))

    request = model.calls()[0].request
    assert request["thinking"] == OPTIONS[0]["thinking"]
    assert request["output_config"] == {"effort": "xhigh"}


def test_saving_warns_of_adapted_options_and_of_retirement(tenant_env):
    saved = save_agent(
        tenant_env, models=[MODEL, "claude-haiku-4-5", "claude-opus-4-5"], effort="low"
    )

    (effort,) = [warning for warning in saved.warnings if "`effort`" in warning]
    assert effort.startswith("claude-haiku-4-5")
    assert any("claude-opus-4-5 on 2027-01-22" in warning for warning in saved.warnings)


def test_a_server_tool_that_a_fallback_model_cannot_run_is_rejected(tenant_env):
    definition = {"type": "web_search_20260209", "name": "web_search"}
    models = [MODEL, "claude-haiku-4-5"]

    with pytest.raises(ApiError, match="allowed_callers"):
        save_agent(tenant_env, models=models, tools=[{"type": "server", "definition": definition}])
    definition["allowed_callers"] = ["direct"]
    assert save_agent(
        tenant_env, models=models, tools=[{"type": "server", "definition": definition}]
    )
