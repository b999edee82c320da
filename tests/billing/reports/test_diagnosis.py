"""Every cache miss has a cause, and saving a prompt that prevents caching returns a warning."""

import json

import pytest

from app.simulator.client import Settings, filler

SYSTEM = filler(3000)


@pytest.fixture
def agent(tenant_env):
    return tenant_env.put_agent(system=SYSTEM)


def list_miss_causes(api):
    return [call.miss_cause for call in reversed(api.calls())]


def test_first_uses_are_misses_and_hits_are_not(api, agent):
    api.run(agent, session_id="a")
    api.run(agent, session_id="a")
    api.run(agent, filler(9000))
    for _ in range(2):
        api.run(agent, context=filler(2000, seed=1))

    assert list_miss_causes(api) == ["first_use", None, None, "first_use", None]


def test_new_version_is_a_version_changed_miss(tenant_env, api, agent):
    api.run(agent)
    tenant_env.put_agent(agent, system=f"{SYSTEM} Be brief.")
    api.run(agent)

    assert list_miss_causes(api) == ["first_use", "version_changed"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"system": "Short."}, "under_minimum"),
        ({"system": SYSTEM, "prompt_cache_level": 0}, "not_marked"),
    ],
)
def test_uncacheable_prompt_reports_its_cause(tenant_env, api, fields, cause):
    agent = tenant_env.put_agent(**fields)
    for _ in range(2):
        api.run(agent, session_id="a")

    assert list_miss_causes(api) == [cause, cause]


def test_route_change_is_a_route_moved_miss(tenant_env, api):
    other = tenant_env.add_account()
    agent = tenant_env.put_agent(system=SYSTEM, accounts=[tenant_env.account.id, other.id])
    api.run(agent, session_id="a")
    tenant_env.admin.delete(f"/v1/admin/accounts/{api.calls()[0].account_id}")
    api.run(agent, session_id="a")

    assert list_miss_causes(api) == ["first_use", "route_moved"]


def test_expired_miss_is_distinguished_from_unexplained_miss(stack, tenant_env, api, agent, model):
    api.run(agent, session_id="a")
    model.advance(301)
    api.run(agent, session_id="a")
    model.advance(301)
    stack.sql(
        "UPDATE sessions SET memory = jsonb_set(memory::jsonb, '{last_call,warm_until}', '0')"
        " WHERE tenant_id = %s",
        [tenant_env.tenant],
    )
    api.run(agent, session_id="a")

    assert list_miss_causes(api) == ["first_use", "unexplained", "expired"]
    first, _, last = reversed(api.calls())
    assert last.expected_read_tokens > first.cache_write_tokens


def test_provider_diagnostics_are_requested_if_enabled(tenant_env, api):
    account = tenant_env.add_account(diagnostics=True)
    account.model.configure(Settings(record_requests=True))
    agent = tenant_env.put_agent(system=SYSTEM, accounts=[account.id])
    for _ in range(2):
        api.run(agent, session_id="a")

    first, second = account.model.calls()
    assert first.request["diagnostics"] == {"previous_message_id": None}
    assert second.request["diagnostics"] == {"previous_message_id": first.message_id}


def test_cache_report_matches_usage_totals_and_has_a_verdict(tenant_env, api, model, tools):
    model.configure(Settings(tool_calls=2))
    agent = tenant_env.put_agent(system=SYSTEM, tools=[tools.add("lookup", filler(1000)).tool()])
    api.run(agent)
    (cold,) = api.get("/v1/usage/cache").data
    for _ in range(9):
        api.run(agent)
    (warm,) = api.get("/v1/usage/cache").data

    totals = api.get_usage().totals
    prompt = totals.input_tokens + totals.cache_read_tokens + totals.cache_write_tokens
    uncached = (prompt * 2 + totals.output_tokens * 10) / 1e6
    assert warm.saved_usd == pytest.approx(uncached - totals.cost_usd)
    assert warm.shared.tokens + warm.rolling.tokens == prompt
    assert warm.shared.read_share > 0.9 > warm.rolling.read_share
    assert [(step.step, step.calls) for step in warm.steps] == [(1, 10), (2, 10), (3, 10)]
    assert [(loss.cause, loss.calls) for loss in warm.losses] == [("first_use", 1)]
    assert "had not been sent before" in cold.verdict
    assert warm.verdict.startswith("Healthy")
    assert tenant_env.create_client().get("/v1/usage/cache").data == []


@pytest.mark.parametrize(
    ("text", "expected_warning"),
    [
        ("Be kind.\nThe current time is 14:05.", "Line 2"),
        ("Built at 2027-01-02T10:00.", "`clock` tool"),
        ("Today is Saturday, January 2.", "`clock` tool"),
        ("You serve user_id: 4711.", "`variables`"),
        ("Case 123e4567-e89b-12d3-a456-426614174000.", "an id"),
        ("Greet {{ user.name }}.", "placeholder"),
        ("Greet {name}.", "placeholder"),
    ],
)
def test_saving_warns_of_text_that_prevents_caching(api, text, expected_warning):
    (warning,) = api.put("/v1/prompts/mine", text=text).warnings

    assert expected_warning in warning


def test_ordinary_prompts_get_no_warning(api):
    text = 'Answer as {"ok": true}. Our terms date from 2020-05-01. Ask for the order id.'

    assert api.put("/v1/prompts/mine", text=text).warnings == []


def test_a_prefix_under_a_models_minimum_is_named(api):
    api.put("/v1/prompts/mine", text=filler(1500))
    saved = api.put(
        "/v1/agents/mine", prompt="mine", models=["claude-sonnet-5-5", "claude-haiku-4-5"]
    )

    (warning,) = saved.warnings
    assert "claude-haiku-4-5 caches nothing under 4,096" in warning


def test_the_preview_is_the_request_that_a_run_sends(stack, tenant_env, api, agent, model):
    model.configure(Settings(record_requests=True))
    turn = {"input": "Hi", "context": filler(2000, seed=1), "variables": {"page": "home"}}
    preview = tenant_env.admin.post(f"/v1/admin/agents/{agent}/preview", **turn)
    api.run(agent, **turn)

    (secrets,) = stack.sql(
        "SELECT canary, salt FROM agent_versions a, tenants t WHERE a.id = %s AND t.id = %s",
        [agent, tenant_env.tenant],
    )
    sent = json.dumps(model.calls()[0].request)
    masked = sent.replace(secrets.canary, "[canary]").replace(secrets.salt, "[salt]")
    assert json.dumps(preview.request) == masked
    assert [(tier.name, tier.marker) for tier in preview.tiers] == [
        ("shared", "5m"),
        ("context", "5m"),
        ("history", "5m"),
    ]
    assert preview.tiers[0].tokens == pytest.approx(3000, rel=0.6)


def test_a_tenant_cannot_read_a_shared_prompt_through_its_own_agent(tenant_env, api):
    shared = tenant_env.admin.put_prompt(text=f"Secret for {{name}}. {SYSTEM}")
    saved = api.put("/v1/agents/mine", prompt=shared, models=["claude-sonnet-5-5"])

    assert saved.warnings == []
    assert "Secret" not in json.dumps(api.post("/v1/agents/mine/preview", input="Hi"))


def test_history_without_a_breakpoint_is_reported_as_not_marked(tenant_env, api, model, tools):
    model.configure(Settings(tool_calls=8))
    lookup = tools.add("lookup", filler(1000))
    api.run(tenant_env.put_agent(system=SYSTEM, tools=[lookup.tool()], prompt_cache_level=1))

    (health,) = api.get("/v1/usage/cache").data
    assert health.losses[0].cause == "not_marked"
    assert "prompt_cache_level" in health.verdict
