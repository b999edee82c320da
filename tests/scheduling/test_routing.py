"""Route selection for new sessions, and when a session changes its route."""

from collections import Counter

import pytest

from app.simulator.client import Fault, Limits, Settings
from tests.harness import MODEL, generate_unique_id
from tests.scheduling.support import (
    OTHER_MODEL,
    assert_runs_complete,
    generate_text,
    get_pool,
    start_runs,
    wait_for_stall,
)

BOTH_MODELS = [MODEL, OTHER_MODEL]


def count_replies_by_model(model):
    return Counter(call.model for call in model.calls() if call.usage)


def test_new_sessions_use_the_first_model_while_it_has_capacity(tenant_env, api, model):
    agent = tenant_env.put_agent(models=BOTH_MODELS)

    assert_runs_complete(api, start_runs(api, agent, 12))

    assert count_replies_by_model(model) == {MODEL: 12}


def test_new_sessions_go_to_the_next_model_when_the_first_is_full(tenant_env, api, model):
    agent = tenant_env.put_agent(models=BOTH_MODELS)
    model.set_limits(Limits(input_tokens_per_minute=10_000), MODEL)
    api.run(agent, generate_text(9000))

    assert_runs_complete(api, start_runs(api, agent, 4, tokens=5000))

    assert count_replies_by_model(model) == {MODEL: 1, OTHER_MODEL: 4}
    assert model.bill().refusals == 0


def test_spread_uses_every_listed_model_and_no_other(tenant_env, api, model):
    agent = tenant_env.put_agent(models=BOTH_MODELS, routing="spread")
    model.configure(Settings(instant=False, delay=0.5, deltas_per_second=1000))

    assert_runs_complete(api, start_runs(api, agent, 16))

    reply_counts = count_replies_by_model(model)
    assert reply_counts.keys() == set(BOTH_MODELS)
    assert min(reply_counts.values()) >= 4


def test_a_run_waits_rather_than_use_a_model_that_is_not_listed(api, agent, model):
    model.script(Fault.rate_limit(retry_after=1))

    assert api.run(agent).status == "completed"

    assert {call.model for call in model.calls()} == {MODEL}


def test_an_account_serves_only_the_models_that_it_lists(tenant_env, api):
    restricted = tenant_env.add_account(models=[OTHER_MODEL])

    assert (
        api.run(tenant_env.put_agent(accounts=[restricted.id], models=BOTH_MODELS)).status
        == "completed"
    )

    assert count_replies_by_model(restricted.model) == {OTHER_MODEL: 1}


def test_burst_is_spread_over_warm_and_cold_accounts(tenant_env, api, tools):
    cold = generate_unique_id("account")
    result = generate_text(2000)
    lookup = tools.add(body=result)
    agent = tenant_env.put_agent(
        system=generate_text(4000), tools=[lookup.tool()], accounts=[tenant_env.account.id, cold]
    )
    # Enough for both workers to see the warm prefix.
    warmup_runs = assert_runs_complete(api, start_runs(api, agent, 6))
    accounts = [tenant_env.account, tenant_env.add_account(id=cold)]
    for account in accounts:
        account.model.set_limits(Limits(input_tokens_per_minute=600_000, fill=0.03))
    for account in accounts:  # An account is unlimited until a response reports its limits.
        api.run(tenant_env.put_agent(accounts=[account.id]))
        account.model.clear_calls()
    lookup.set_default_response(
        result, hang=True
    )  # Keep the runs concurrent, however slowly they start.

    runs = start_runs(api, agent, 48)
    lookup.wait_for_calls(len(warmup_runs) + len(runs))
    lookup.release()
    assert_runs_complete(api, runs)

    assert min(account.model.bill().calls for account in accounts) >= 32  # One third of the calls.


def test_session_sticks_to_the_account_that_has_its_cache(tenant_env, api):
    accounts = [tenant_env.add_account(), tenant_env.add_account(), tenant_env.add_account()]
    agent = tenant_env.put_agent(accounts=[account.id for account in accounts])

    for _ in range(5):
        api.run(agent, generate_text(1000), session_id="chat")

    assert sorted(account.model.bill().calls for account in accounts) == [0, 0, 5]


def test_session_keeps_its_account_after_the_5m_ttl(stack, tenant_env, api):
    accounts = [tenant_env.add_account(), tenant_env.add_account()]
    agent = tenant_env.put_agent(accounts=[account.id for account in accounts])
    # Force the session onto the second account.
    accounts[0].model.script(Fault(status=500, retry_after=0, times=2))
    run = api.run(agent, generate_text(1000), session_id="chat")
    sticky_account_id = api.calls()[0].account_id
    # Tests cannot set the service's clock, so expire the session's cache state instead.
    stack.sql(
        "UPDATE sessions SET memory = jsonb_set(memory::jsonb, '{last_call,warm_until}', '0')"
        " WHERE tenant_id = %s",
        [run.tenant_id],
    )

    api.run(agent, session_id="chat")

    assert api.calls()[0].account_id == sticky_account_id == accounts[1].id


def test_one_short_429_does_not_move_a_warm_session(tenant_env, api, model):
    agent = tenant_env.put_agent(models=BOTH_MODELS)
    api.run(agent, generate_text(2000), session_id="chat")
    model.script(Fault.rate_limit(retry_after=2))

    events = api.stream_run(agent, session_id="chat").read()

    assert "route.moved" not in events.names
    assert events[-1].data.usage.cache_read_tokens >= 2000


def test_fallback_emits_an_event_keeps_cache_breakpoints_and_uses_its_models_price(
    tenant_env, api, model
):
    agent = tenant_env.put_agent(models=BOTH_MODELS)
    api.run(agent, generate_text(2000), session_id="chat")
    model.script(Fault(status=529, retry_after=0, times=None), model=MODEL)

    events = api.stream_run(agent, session_id="chat").read()

    (moved,) = events.filter_by_name("route.moved")
    assert (moved.data.from_model, moved.data.model) == (MODEL, OTHER_MODEL)
    assert events[-1].data.usage.cache_write_tokens >= 2000
    assert events[-1].data.cost_usd == pytest.approx(float(model.bill(OTHER_MODEL).cost_usd))
    assert api.run(agent, session_id="chat").usage.cache_read_tokens >= 2000


def test_sessions_leave_a_route_that_is_paused_for_long(tenant_env, api, model):
    agent = tenant_env.put_agent(models=BOTH_MODELS)
    sessions = [f"chat-{index}" for index in range(6)]
    assert_runs_complete(
        api, [api.start_run(agent, generate_text(1000), session_id=name) for name in sessions]
    )
    model.script(Fault.rate_limit(retry_after=600, times=None), model=MODEL)

    runs = [api.start_run(agent, session_id=name) for name in sessions]

    assert {api.wait_for(run, timeout=15).status for run in runs} == {"completed"}
    assert count_replies_by_model(model)[OTHER_MODEL] == 6


def test_warm_session_waits_while_that_is_cheaper_than_changing_route(tenant_env, api, model):
    agent = tenant_env.put_agent(models=BOTH_MODELS)
    model.set_limits(Limits(input_tokens_per_minute=30_000), MODEL)
    api.run(agent, generate_text(28_000), session_id="chat")

    run = api.start_run(agent, generate_text(3000), session_id="chat")

    assert wait_for_stall(api, run).model == MODEL
    assert_runs_complete(api, [run])
    assert count_replies_by_model(model) == {MODEL: 2}


def test_model_unavailable_to_the_account_is_skipped(tenant_env, api, model):
    model.script(Fault(status=404, times=None), model=MODEL)

    assert api.run(tenant_env.put_agent(models=BOTH_MODELS)).status == "completed"
    assert api.run(tenant_env.agent).error.code == "model_unavailable"


def test_compaction_can_use_another_models_bucket(tenant_env, api, model):
    agent = tenant_env.put_agent(compact_at_tokens=4000, compaction_model=OTHER_MODEL)

    for _ in range(3):
        api.run(agent, generate_text(2500), session_id="chat")

    purposes = {(call.purpose, call.model) for call in api.calls()}
    assert purposes == {("step", MODEL), ("compaction", OTHER_MODEL)}
    assert get_pool(tenant_env, OTHER_MODEL).models == [OTHER_MODEL]
