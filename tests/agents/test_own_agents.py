"""Agents that a tenant defines. Any account may serve them, so this stack has only one.

Tenant tools may call `localhost`. Only the operator's tools may call `127.0.0.1`.
"""

import pytest

from app.simulator.client import Reply, filler, tool_use
from tests.harness import MODEL, ApiError, Stack
from tests.tools.mcp_client.mock import MockServer


@pytest.fixture(scope="module")
def tenant_env(databases, tmp_path_factory):
    directory = tmp_path_factory.mktemp("own-agents")
    hosts = {"allowed_private_hosts": "localhost", "operator_private_hosts": "127.0.0.1"}
    with Stack(directory, databases=databases, **hosts) as stack:
        yield stack.create_tenant_env()


@pytest.fixture
def tools(tenant_env):
    return tenant_env.stack.tools


def put_tenant_agent(api, id="own", system="You are ours.", **fields):
    api.put(f"/v1/prompts/{id}", text=system)
    return api.put(f"/v1/agents/{id}", prompt=id, models=[MODEL], **fields).id


def call_tenant_tool(api, model, tool):
    return call_tool(api, model, put_tenant_agent(api, tools=[tool]), tool["name"])


def call_tool(api, model, agent, name):
    model.script(Reply(content=[tool_use(name)]), "Done")
    (outcome,) = api.stream_run(agent).read().filter_by_name("tool.completed")
    return outcome.data


def get_localhost_url(endpoint):
    return endpoint.url.replace("127.0.0.1", "localhost")


def test_cache_report_separates_agents_with_the_same_id(tenant_env):
    agent = tenant_env.put_agent()
    first_api, second_api = tenant_env.create_client(), tenant_env.create_client()
    tenant_env.model.script(Reply(content="Done", times=5))
    for api in (first_api, second_api):
        api.run(agent)
        api.run(put_tenant_agent(api, agent))
    first_api.run(agent)
    first_tenant, second_tenant = (api.get("/v1/me").tenant_id for api in (first_api, second_api))

    def count_calls_by_owner(api):
        report = api.get("/v1/usage/cache", agent=agent).data
        return {version.agent_owner: version.calls for version in report}

    assert count_calls_by_owner(tenant_env.admin) == {None: 2, first_tenant: 2, second_tenant: 1}
    assert count_calls_by_owner(first_api) == {None: 1, first_tenant: 2}


def test_agent_with_the_same_id_does_not_reopen_sessions_of_an_archived_agent(tenant_env):
    agent = tenant_env.put_agent()
    api = tenant_env.create_client()
    tenant_env.model.script("Done", "Done")
    api.run(agent, session_id="old")
    tenant_env.admin.post(f"/v1/admin/agents/{agent}/archive")
    put_tenant_agent(api, agent)

    with pytest.raises(ApiError, match="agent_archived"):
        api.run(agent, session_id="old")
    assert api.run(agent, session_id="new").status == "completed"


def test_identical_agents_of_two_tenants_share_no_cache(tenant_env):
    first_api, second_api = tenant_env.create_client(), tenant_env.create_client()
    for api in (first_api, second_api):
        put_tenant_agent(api, system=filler(1000), tools=[{"type": "clock"}])
    tenant_env.model.script(Reply(content="Done", times=3))

    reads = [
        api.run("own").usage.cache_read_tokens > 0 for api in (first_api, first_api, second_api)
    ]

    assert reads == [False, True, False]


def test_tenant_agent_shadows_a_shared_agent_only_for_its_tenant(tenant_env, model):
    first_api, second_api = tenant_env.create_client(), tenant_env.create_client()
    put_tenant_agent(first_api, tenant_env.agent, system="You are ours.")

    for api in (first_api, second_api):
        api.run(tenant_env.agent)

    assert ["You are ours." in str(call.request) for call in model.calls()[-2:]] == [True, False]


@pytest.mark.parametrize("host", ["127.0.0.1", "[::ffff:127.0.0.1]"])
def test_a_tool_cannot_reach_a_private_address(api, model, tools, host):
    private = tools.add()

    outcome = call_tenant_tool(api, model, private.tool(url=private.url.replace("127.0.0.1", host)))

    assert (outcome.is_error, private.calls) == (True, [])
    assert "WARMLOOP_ALLOWED_PRIVATE_HOSTS" in outcome.output


def test_allowed_host_cannot_redirect_to_a_private_address(api, model, tools):
    private = tools.add()
    allowed = tools.add(redirect=private.url)

    outcome = call_tenant_tool(api, model, allowed.tool(url=get_localhost_url(allowed)))

    assert (outcome.is_error, len(allowed.calls), private.calls) == (True, 1, [])


def test_operator_host_is_blocked_for_a_tenant_copy_of_its_tool(tenant_env, model, tools):
    api = tenant_env.create_client()
    private = tools.add()
    redirecting = tools.add(redirect=private.url)
    cached = private.tool(effect="read", cache_seconds=60)

    for tool in (cached, redirecting.tool(url=get_localhost_url(redirecting))):
        shared_agent, own_agent = (
            tenant_env.put_agent(tools=[tool]),
            put_tenant_agent(api, tools=[tool]),
        )
        # In this order, so that the operator's connection is open and its result is cached.
        outcomes = [call_tool(api, model, id, tool["name"]) for id in (shared_agent, own_agent)]
        assert [outcome.is_error for outcome in outcomes] == [False, True]

    assert len(private.calls) == 2


def test_operator_mcp_server_is_blocked_for_a_tenant_agent(tenant_env, model):
    api = tenant_env.create_client()
    with MockServer() as server:
        shared_agent = tenant_env.put_agent(tools=[server.tool()])
        assert call_tool(api, model, shared_agent, "mock_act").output == "done"
        initialize_count = len(server.get_requests("initialize"))

        with pytest.raises(ApiError, match="its address is private"):
            put_tenant_agent(api, tools=[server.tool()])

        assert len(server.get_requests("initialize")) == initialize_count


def test_a_tool_is_sent_no_credential_and_no_other_tenants_cookie(tenant_env, model, tools):
    lookup = tools.add(headers={"Set-Cookie": "session=ours; Path=/"})
    tool = lookup.tool(url=f"{get_localhost_url(lookup)}?key=$WARMLOOP_ADMIN_KEY")

    outcomes = [call_tenant_tool(tenant_env.create_client(), model, tool) for _ in range(2)]

    call = lookup.calls[1]
    assert [outcome.output for outcome in outcomes] == ["ok", "ok"]
    assert call.query == {"key": "$WARMLOOP_ADMIN_KEY"}
    assert not {"Cookie", "Authorization", "X-API-Key"} & set(call.headers)


@pytest.mark.parametrize("kind", ["secret", "tenant_secret"])
def test_tool_cannot_reference_operator_or_other_tenant_secrets(
    tenant_env, api, model, tools, kind
):
    for owner in (tenant_env.admin, tenant_env.create_client(scopes=["settings:write"])):
        owner.put("/v1/secrets/shop", value="hunter2")
    lookup = tools.add()
    tool = lookup.tool(url=get_localhost_url(lookup), headers={"X-Key": f"{{{kind}.shop}}"})

    outcome = call_tenant_tool(api, model, tool)

    assert ("is not set" in outcome.output, lookup.calls) == (True, [])
