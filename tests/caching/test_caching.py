"""Each prompt token is sent uncached only once, as measured by the simulator's cache."""

import json

import pytest

from app.simulator.client import Reply, count_tokens, filler, thinking, tool_use

SYSTEM_TOKENS, CONTEXT_TOKENS, RESULT_TOKENS = 2000, 3000, 1000


@pytest.fixture
def make_agent(tenant_env, tools):
    lookup = tools.add("lookup", filler(RESULT_TOKENS))
    return lambda **fields: tenant_env.put_agent(
        system=filler(SYSTEM_TOKENS), tools=[lookup.tool()], **fields
    )


@pytest.fixture
def agent(make_agent):
    return make_agent()


@pytest.fixture
def model(model):
    model.script(Reply(content="Done", times=None), match="Just answer")
    return model


def run_and_get_usage(api, agent, **fields):
    return api.run(agent, "Just answer", **fields).usage


def count_breakpoints(call):
    return json.dumps(call.request).count('"cache_control"')


def count_prompt_tokens(call):
    return call.rate_limited_tokens + call.cache_read_tokens


def test_the_first_call_writes_and_the_second_reads(api, agent, model):
    first, second = (run_and_get_usage(api, agent, session_id="chat") for _ in range(2))

    assert (first.cache_read_tokens, second.cache_read_tokens) == (0, first.cache_write_tokens)
    assert first.cache_write_tokens > SYSTEM_TOKENS
    assert second.cache_write_tokens + second.input_tokens < 50


def test_other_users_and_tenants_read_the_shared_prefix(tenant_env, api, agent, model):
    run_and_get_usage(api, agent, user="ann", variables={"plan": "gold"})

    other_user = run_and_get_usage(
        api, agent, user="bob", variables={"plan": "tin"}, timezone="Asia/Tokyo"
    )
    other_tenant = run_and_get_usage(tenant_env.create_client(), agent, user="cy")

    assert other_user.cache_read_tokens == other_tenant.cache_read_tokens > SYSTEM_TOKENS
    assert '{"plan":"tin"}' in str(model.calls()[1].request["messages"])


def test_context_is_shared_by_a_users_sessions_but_never_across_tenants(
    tenant_env, api, agent, model
):
    fields = {"user": "ann", "context": filler(CONTEXT_TOKENS)}
    api.run(agent, "Just answer this", **fields)

    same_user = run_and_get_usage(api, agent, **fields)
    other_tenant = run_and_get_usage(tenant_env.create_client(), agent, **fields)

    assert same_user.cache_read_tokens > SYSTEM_TOKENS + CONTEXT_TOKENS
    assert SYSTEM_TOKENS < other_tenant.cache_read_tokens < SYSTEM_TOKENS + CONTEXT_TOKENS
    assert other_tenant.cache_write_tokens > CONTEXT_TOKENS


def test_changed_context_does_not_invalidate_the_cached_history(api, agent, model):
    first = run_and_get_usage(api, agent, session_id="chat", context=filler(CONTEXT_TOKENS))
    second = run_and_get_usage(api, agent, session_id="chat", context="Something else")

    assert second.cache_read_tokens == first.cache_write_tokens


def test_service_adds_fewer_than_100_tokens(api, agent, model):
    run_and_get_usage(api, agent, user="ann", context="Files", variables={"a": 1})

    (turn,) = model.calls()[0].request["messages"]
    assert sum(count_tokens(block["text"]) for block in turn["content"]) < 100


@pytest.mark.parametrize(
    ("level", "breakpoint_count", "min_read_tokens"),
    [
        (0, 0, 0),
        (1, 1, SYSTEM_TOKENS),
        (2, 2, SYSTEM_TOKENS + CONTEXT_TOKENS),
        (3, 4, SYSTEM_TOKENS + CONTEXT_TOKENS + RESULT_TOKENS),
    ],
)
def test_each_level_caches_one_part_more(
    api, make_agent, model, level, breakpoint_count, min_read_tokens
):
    model.script(Reply(content=[tool_use("lookup")], times=2), "Done")

    api.run(make_agent(prompt_cache_level=level), context=filler(CONTEXT_TOKENS))

    last = model.calls()[-1]
    assert count_breakpoints(last) == breakpoint_count
    assert min_read_tokens <= last.cache_read_tokens < min_read_tokens + 800


def test_long_loop_consumes_input_quota_for_its_final_context_only_once(api, agent, model):
    model.script(Reply(content=[thinking("Next"), tool_use("lookup")], times=25), "Done")

    api.run(agent)

    calls = model.calls()
    assert len(calls) == 26
    assert model.bill().rate_limited_tokens <= 1.02 * count_prompt_tokens(calls[-1])


def test_a_step_wider_than_the_look_back_still_reads_the_history(api, agent, model):
    wide = [block for _ in range(15) for block in ("And", tool_use("lookup"))]
    model.script(Reply(content=[tool_use("lookup")]), Reply(content=wide), "Done")

    api.run(agent)

    _, before, after = model.calls()
    assert after.cache_read_tokens == count_prompt_tokens(before) - before.input_tokens


def test_client_breakpoints_are_dropped_so_30_turns_have_at_most_four(api, agent, model):
    cache_control = {"type": "ephemeral", "ttl": "1h"}
    input = [{"type": "text", "text": "Just answer", "cache_control": cache_control}] * 2

    runs = [api.start_run(agent, input, session_id="chat", context=f"{n}") for n in range(30)]
    api.wait_for(runs[-1], timeout=60)

    calls = model.calls()
    assert [call.status for call in calls] == [200] * 30
    assert max(map(count_breakpoints, calls)) == 4
