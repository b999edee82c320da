"""A `read` tool can reuse a result, for the same caller and input."""

import pytest

from app.simulator.client import Reply, tool_use
from tests.harness import wait_until


@pytest.fixture
def lookup(tools):
    lookup = tools.add()
    return lookup.set_default_response(lambda _: f"call {len(lookup.calls)}")


def test_a_result_is_reused_only_for_the_same_tenant_user_and_input(tenant_env, api, model, lookup):
    agent = tenant_env.put_agent(tools=[lookup.tool(effect="read", cache_seconds=600)])

    def get_tool_output(api, user, id):
        model.script(Reply(content=[tool_use("lookup", {"id": id})]), "Done")
        return (
            api.stream_run(agent, user=user).read().filter_by_name("tool.completed")[0].data.output
        )

    cases = [
        (api, "ann", 1),
        (api, "ann", 2),
        (api, "bob", 1),
        (tenant_env.create_client(), "ann", 1),
    ]

    assert [get_tool_output(*case) for case in [*cases, cases[0]]] == [
        f"call {n}" for n in (1, 2, 3, 4, 1)
    ]


def test_cached_result_expires(run_tool, lookup):
    tool = lookup.tool(effect="read", cache_seconds=1)

    wait_until(lambda: run_tool(tool)[0]["content"] == "call 2", interval=0.4)


def test_error_is_not_cached(run_tool, lookup):
    tool = lookup.enqueue_response(status=503).tool(effect="read", cache_seconds=600)

    assert [run_tool(tool)[0]["content"] for _ in range(2)] == ["HTTP 503: ok", "call 2"]
