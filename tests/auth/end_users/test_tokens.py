"""Browser tokens: authorization, redaction, and use with `EventSource`."""

from app.simulator.client import Reply, tool_use
from tests.auth.end_users.support import create_user_client, request_status
from tests.harness import MODEL, wait_until
from tests.harness.replies import build_paused_reply, build_tool_use_reply


def test_a_token_runs_only_its_agents_and_only_as_its_user(tenant_env, backend, agent):
    ada = create_user_client(backend, "ada", agent)

    def start_run(**fields):
        return request_status(
            ada, "POST", "/v1/runs", json={"agent": agent, "input": "Hello"} | fields
        )

    assert ada.run(agent).user == "ada"
    assert start_run(agent=tenant_env.put_agent()) == (404, "agent_not_found")
    assert start_run(user="bob") == start_run(agent_version=1) == (403, "user_token")


def test_token_accesses_only_its_users_sessions_with_its_agents(tenant_env, backend, agent):
    ada = create_user_client(backend, "ada", agent)
    own = backend.start_run(agent, user="ada")
    others = [backend.start_run(agent, user="bob"), backend.start_run(agent)]
    others.append(backend.start_run(tenant_env.put_agent(), user="ada"))

    assert [run.id for run in ada.get("/v1/runs").data] == [own.id]
    assert [session.id for session in ada.get("/v1/sessions").data] == [own.session_id]
    for run in others:
        turn = {"agent": agent, "input": "Hello", "session_id": run.session_id}
        assert request_status(ada, path=f"/v1/runs/{run.id}") == (404, "run_not_found")
        assert ada.request("POST", "/v1/runs", json=turn).status_code in (404, 409)


def test_users_do_not_share_idempotency_keys(backend, agent):
    users = [create_user_client(backend, name, agent) for name in ("ada", "bob")]

    runs = [user.start_run(agent, headers={"Idempotency-Key": "1"}) for user in users]

    assert [run.user for run in runs] == ["ada", "bob"]


def test_token_scopes_are_limited_to_key_scopes_and_user_scopes(tenant_env, backend, agent):
    token_issuer = tenant_env.create_client(tenant_env.tenant, ["tokens:write", "runs:read"])

    def create_token(client, scope):
        body = {"user": "ada", "agents": [agent], "scopes": [scope]}
        return request_status(client, "POST", "/v1/tokens", json=body)

    assert create_user_client(token_issuer, "ada", agent).get("/v1/me").scopes == ["runs:read"]
    assert create_token(token_issuer, "connections:write") == (403, "missing_scope")
    assert create_token(backend, "tokens:write") == (422, "invalid_request")
    assert create_token(tenant_env.admin, "runs:read") == (403, "tenant_key_required")


def test_tampered_token_is_rejected(backend, agent):
    token = create_user_client(backend, "ada", agent).key
    flipped = token[:60] + ("B" if token[60] == "A" else "A") + token[61:]

    for altered in (flipped, token[:-8], "wlt_"):
        assert request_status(backend.with_key(altered)) == (401, "invalid_token")


def test_costs_context_and_tool_data_are_redacted_without_show_details(tenant_env, backend, tools):
    agent = tenant_env.put_agent(tools=[tools.add("lookup", "inner-output").tool()])
    tenant_env.model.script(Reply(content=[tool_use("lookup", {"q": "inner-input"})]), "The answer")
    run = backend.run(agent, user="ada", context="inner-context", variables={"v": "inner-variable"})
    details = ["inner-output", "inner-input", "inner-context", "inner-variable", MODEL]
    details += ["input_tokens", repr(run.cost_usd)]

    def list_visible_values(client):
        paths = ["runs", f"runs/{run.id}", f"runs/{run.id}/events", "sessions"]
        paths += [f"sessions/{run.session_id}/messages"]
        responses = [client.request("GET", f"/v1/{path}") for path in paths]
        text = str(
            [r.text for r in (*responses, client.request("POST", f"/v1/runs/{run.id}/cancel"))]
        )
        return [part for part in ("Hello", "The answer", *details) if part in text]

    assert list_visible_values(create_user_client(backend, "ada", agent)) == ["Hello", "The answer"]
    assert (
        list_visible_values(create_user_client(backend, "ada", agent, show_details=True))[2:]
        == details
    )


def test_user_posts_subagent_tool_result_without_access_to_its_run(tenant_env, backend):
    client_tool = {"type": "client", "name": "ask", "input_schema": {"type": "object"}}
    child_agent = tenant_env.put_agent(tools=[client_tool])
    agent = tenant_env.put_agent(
        tools=[{"type": "agent", "name": "delegate", "agent": child_agent}]
    )
    uses = tool_use("delegate", {"task": "inner-task"}), tool_use("ask", {"q": "Where?"})
    tenant_env.model.script(*(Reply(content=[use]) for use in uses), "inner-answer", "The answer")
    ada = create_user_client(backend, "ada", agent, child_agent)

    with ada.stream_run(agent) as stream:
        waiting_event = stream.read_until("agent.waiting").data
        ada.post(
            f"/v1/runs/{waiting_event.run_id}/tool-results", tool_use_id=waiting_event.tool_use_id
        )
        stream.read_until("run.completed")

    (child,) = backend.get("/v1/runs", agent=child_agent).data
    assert (waiting_event.event, waiting_event.input) == ("tool.requested", {"q": "Where?"})
    assert "inner-" not in str(stream.seen)
    assert [len(ada.get(path).data) for path in ("/v1/runs", "/v1/sessions")] == [1, 1]
    for path in (f"/v1/runs/{child.id}", f"/v1/sessions/{child.session_id}/messages"):
        assert request_status(ada, path=path)[0] == 404


def test_run_token_inherits_redaction_and_expiry_of_its_creator(backend, agent):
    user_token = backend.post("/v1/tokens", user="ada", agents=[agent])
    ada, run = backend.with_key(user_token.token), backend.run(agent, user="ada")

    token = ada.post(f"/v1/runs/{run.id}/token?show_details=true")

    assert ada.with_key(token.token).get_run(run).usage is None
    assert token.expires_at == user_token.expires_at


def test_run_error_shows_user_the_code_but_not_the_budget(tenant_env, backend, agent):
    tenant_env.admin.put_tenant(tenant_env.tenant, monthly_budget_usd=0)
    ada = create_user_client(backend, "ada", agent)

    run = ada.run(agent)

    assert run.error == ada.open_events(run).read()[-1].data.error != backend.get_run(run).error
    assert run.error.code == "budget_exceeded"


def test_user_can_decide_only_by_user_approvals(tenant_env, backend, tools):
    order, refund = tools.add("order"), tools.add("refund")
    agent = tenant_env.put_agent(
        tools=[order.tool(approval={"by_user": True}), refund.tool(approval=True)]
    )
    tenant_env.model.script(build_tool_use_reply(order, refund))
    ada = create_user_client(backend, "ada", agent)
    ada.wait_for(ada.start_run(agent), "waiting")

    statuses = {
        approval.name: request_status(
            ada, "POST", f"/v1/approvals/{approval.id}", json={"decision": "deny"}
        )
        for approval in backend.list_approvals()
    }

    assert statuses == {"order": (200, None), "refund": (404, "approval_not_found")}


def test_query_parameter_accepts_only_tokens_and_only_for_streams(stack, backend, agent):
    run = backend.run(agent, user="ada")
    anonymous = stack.create_client(None)
    token = create_user_client(backend, "ada", agent).key
    events = f"/v1/runs/{run.id}/events"

    assert anonymous.open_events(run, params={"token": token}).read().text == run.output
    for key in (backend.key, stack.admin.key, "wlt_é"):
        assert request_status(anonymous, path=events, params={"token": key}) == (
            401,
            "invalid_token",
        )
    assert request_status(anonymous, path="/v1/runs", params={"token": token}) == (
        401,
        "missing_key",
    )


def test_stream_closes_on_token_expiry_and_resumes_from_cursor(tenant_env, backend):
    tenant_env.model.script(build_paused_reply("Half", " and half"))
    run, anonymous = backend.start_run(tenant_env.agent, user="ada"), backend.with_key(None)
    with backend.open_events(run) as stream:
        stream.read_until("text.delta")
    short_lived_params = {
        "token": create_user_client(backend, "ada", tenant_env.agent, ttl_seconds=3).key
    }

    first = anonymous.open_events(run, params=short_lived_params).read()
    tenant_env.model.release()
    wait_until(lambda: backend.get_run(run).finished_at)
    fresh = backend.post(f"/v1/runs/{run.id}/token").token
    rest = anonymous.open_events(run, params={"token": fresh, "after": first[-1].id}).read()

    path = f"/v1/runs/{run.id}/events"
    assert request_status(anonymous, path=path, params=short_lived_params) == (
        401,
        "credential_expired",
    )
    assert (first.text, rest.text, rest.names[-1]) == ("Half", " and half", "run.completed")
