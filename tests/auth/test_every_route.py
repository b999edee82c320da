"""Calls every route in the OpenAPI document as each kind of unauthorized caller.

The callers are: no key, missing scope, another tenant, another user of the tenant, and a run token.

A new route outside /v1/admin fails these tests until it has an entry in `ROUTES`.
"""

import re
from dataclasses import dataclass

import pytest

from app.auth.caller import USER_SCOPES
from app.simulator.client import Reply, tool_use
from tests.auth.end_users.support import ALL_SCOPES, create_user_client, parse_status
from tests.harness import MODEL, generate_unique_id

PUBLIC_ROUTES = {
    ("GET", "/healthz"): (200, None),
    ("GET", "/readyz"): (200, None),
    # These routes authenticate with an encrypted ticket or state parameter.
    ("GET", "/v1/oauth/connect"): (422, "invalid_request"),
    ("GET", "/v1/oauth/callback/{tenant_id}/{provider_id}"): (422, "consent_denied"),
    ("GET", "/v1/oauth/callback/{tenant_id}/{provider_id}/finish"): (422, "invalid_request"),
}
UNUSED_URL = "https://nowhere.invalid"  # Stored but never requested.
PROVIDER = {"authorize_url": UNUSED_URL, "token_url": UNUSED_URL, "client_id": "a", "hosts": ["a"]}
AG_UI_TURN = {
    "threadId": "a",
    "runId": "a",
    "messages": [{"id": "a", "role": "user", "content": "Hi"}],
}
PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": PIXEL}}


@dataclass(frozen=True)
class AccessRule:
    scope: str | None
    other_tenant_status: int  # A 2xx response covers only the other tenant's own resources.
    body: dict | None = None
    other_user_status: int = 403  # For another user of the same tenant.
    has_user_param: bool = False


def build_user_rule(scope, status, body=None):
    """Return the rule for a route that a user token can call on that user's own resources."""
    return AccessRule(scope, status, body, other_user_status=status)


def build_user_param_rule(scope, other_tenant_status, body=None):
    return AccessRule(scope, other_tenant_status, body, other_user_status=404, has_user_param=True)


def build_versioned_rules(collection, body):
    return {
        ("GET", f"/v1/{collection}"): AccessRule("agents:write", 200),
        ("GET", f"/v1/{collection}/{{id}}"): AccessRule("agents:write", 404),
        ("GET", f"/v1/{collection}/{{id}}/versions"): AccessRule("agents:write", 404),
        ("GET", f"/v1/{collection}/{{id}}/diff"): AccessRule("agents:write", 404),
        ("POST", f"/v1/{collection}/{{id}}/rollback"): AccessRule(
            "agents:write", 404, {"version": 1}
        ),
        ("POST", f"/v1/{collection}/{{id}}/archive"): AccessRule("agents:write", 404),
        ("PUT", f"/v1/{collection}/{{id}}"): AccessRule("agents:write", 200, body),
    }


def build_settings_rules(collection, id, body):
    return {
        ("GET", f"/v1/{collection}"): AccessRule("settings:write", 200),
        ("DELETE", f"/v1/{collection}/{{{id}}}"): AccessRule("settings:write", 404),
        ("PUT", f"/v1/{collection}/{{{id}}}"): AccessRule("settings:write", 200, body),
    }


# Order matters: the other tenant reads each resource before it creates one with the same id.
ROUTES = {
    ("GET", "/v1/me"): build_user_rule(None, 200),
    ("GET", "/v1/audit"): AccessRule("settings:write", 200),
    ("POST", "/v1/runs"): build_user_rule(
        "runs:write", 404, {"agent": "private", "input": "Hello"}
    ),
    ("GET", "/v1/runs"): build_user_rule("runs:read", 200),
    ("GET", "/v1/runs/{run_id}"): build_user_rule("runs:read", 404),
    ("GET", "/v1/runs/{run_id}/events"): build_user_rule("runs:read", 404),
    ("GET", "/v1/runs/{run_id}/timeline"): build_user_rule("runs:read", 404),
    ("GET", "/v1/runs/{run_id}/messages"): build_user_rule("runs:read", 404),
    ("POST", "/v1/runs/{run_id}/token"): build_user_rule("runs:read", 404),
    ("POST", "/v1/runs/{run_id}/cancel"): build_user_rule("runs:write", 404),
    ("POST", "/v1/runs/{run_id}/tool-results"): build_user_rule(
        "runs:write", 404, {"tool_use_id": "ask"}
    ),
    ("POST", "/v1/ag-ui/{id}"): build_user_rule("runs:write", 404, AG_UI_TURN),
    ("GET", "/v1/sessions"): build_user_rule("runs:read", 200),
    ("GET", "/v1/sessions/{session_id}"): build_user_rule("runs:read", 404),
    ("GET", "/v1/sessions/{session_id}/messages"): build_user_rule("runs:read", 404),
    ("GET", "/v1/sessions/{session_id}/media/{digest}"): build_user_rule("runs:read", 404),
    ("DELETE", "/v1/sessions/{session_id}"): AccessRule("content:erase", 404),
    ("DELETE", "/v1/users/{user}/content"): AccessRule("content:erase", 200),
    ("GET", "/v1/users/{user}/export"): AccessRule("content:export", 200),
    ("GET", "/v1/approvals"): build_user_rule("approvals:write", 200),
    ("GET", "/v1/approvals/{approval_id}"): build_user_rule("approvals:write", 404),
    ("POST", "/v1/approvals/{approval_id}"): build_user_rule(
        "approvals:write", 404, {"decision": "deny"}
    ),
    ("GET", "/v1/files"): build_user_param_rule("files:read", 200),
    ("GET", "/v1/files/{path}"): build_user_param_rule("files:read", 404),
    ("DELETE", "/v1/files/{path}"): build_user_param_rule("files:write", 404),
    ("PUT", "/v1/files/{path}"): build_user_param_rule("files:write", 200, {}),
    ("GET", "/v1/connections"): build_user_param_rule("connections:write", 200),
    ("POST", "/v1/connections/{provider_id}/link"): build_user_param_rule("connections:write", 404),
    ("POST", "/v1/connections/{provider_id}/confirm"): build_user_param_rule(
        "connections:write", 404, {"confirmation": "a"}
    ),
    ("DELETE", "/v1/connections/{provider_id}"): build_user_param_rule("connections:write", 404),
    ("PUT", "/v1/connections/{provider_id}"): build_user_param_rule(
        "connections:write", 404, {"access_token": "a"}
    ),
    ("POST", "/v1/tokens"): AccessRule("tokens:write", 201, {"user": "a", "agents": ["private"]}),
    ("GET", "/v1/settings"): AccessRule("settings:write", 200),
    ("PUT", "/v1/settings"): AccessRule("settings:write", 200, {"cors_origins": []}),
    ("GET", "/v1/webhooks/{webhook_id}/deliveries"): AccessRule("settings:write", 404),
    ("POST", "/v1/webhooks/{webhook_id}/retry"): AccessRule("settings:write", 404),
    **build_settings_rules("webhooks", "webhook_id", {"url": UNUSED_URL}),
    **build_settings_rules("secrets", "name", {"value": "A stranger's"}),
    **build_settings_rules("issuers", "issuer_id", {"audience": generate_unique_id("audience")}),
    **build_settings_rules("oauth/providers", "provider_id", PROVIDER),
    ("GET", "/v1/usage/summary"): AccessRule("usage:read", 200),
    ("GET", "/v1/usage/calls"): AccessRule("usage:read", 200),
    ("GET", "/v1/usage/cache"): AccessRule("usage:read", 200),
    ("POST", "/v1/agents/{id}/preview"): AccessRule("agents:write", 404, {"input": "Hello"}),
    **build_versioned_rules("prompts", {"text": "A stranger's"}),
    **build_versioned_rules("agents", {"prompt": "private", "models": [MODEL]}),
}


class TargetTenant:
    """A tenant with one resource of each type, and a run waiting for an approval and a result."""

    def __init__(self, stack):
        self.tenant_env = tenant_env = stack.create_tenant_env()
        self.api = api = tenant_env.create_client(tenant_env.tenant, ALL_SCOPES)
        refund = stack.tools.add("refund").tool(approval={"by_user": True})
        client_tool = {"type": "client", "name": "ask", "input_schema": {"type": "object"}}
        self.agent = tenant_env.put_agent(tools=[refund, client_tool])
        user = generate_unique_id("user")
        name = "Confidential"
        api.put("/v1/prompts/private", text=name)
        api.put("/v1/agents/private", prompt="private", models=[MODEL], description=name)
        api.put("/v1/settings", cors_origins=[UNUSED_URL])
        api.put(f"/v1/webhooks/{name}", url=stack.tools.add().url, events=["run.failed"])
        api.put(f"/v1/secrets/{name}", value=name)
        api.put(
            f"/v1/issuers/{name}", issuer=stack.tools.url, audience=generate_unique_id("audience")
        )
        api.put(f"/v1/oauth/providers/{name}", **PROVIDER)
        api.put(f"/v1/connections/{name}?user={user}", access_token=name)
        api.put(f"/v1/files/{name}?user={user}", text=name)
        self.earlier_run = api.run(tenant_env.agent, user=user)
        tenant_env.model.script(
            Reply(content=[name, tool_use("refund"), tool_use("ask", id="ask")])
        )
        run = api.start_run(self.agent, [IMAGE], user=user, session_id=generate_unique_id("chat"))
        self.run = api.wait_for(run, "waiting")
        first_message = api.get(f"/v1/sessions/{run.session_id}/messages").data[0]
        self.ids = {
            "id": "private",
            "run_id": run.id,
            "session_id": run.session_id,
            "digest": first_message.content[0].source.digest,
            "user": user,
            "approval_id": api.list_approvals()[0].id,
            "tenant_id": tenant_env.tenant,
            "key_id": api.get("/v1/me").key_id,
            "account_id": tenant_env.account.id,
            **dict.fromkeys(["webhook_id", "name", "issuer_id", "provider_id", "path"], name),
        }

    def read_state(self):
        """Return all readable state. Success proves that other callers' 404s use valid ids."""
        volatile_suffixes = (
            "/events",
            "/timeline",
            "/summary",
            "/cache",
            "/diff",
            "/prompts",
            "/agents",
        )
        volatile_suffixes += ("/export",)  # An export appends to the audit log.
        reads = [
            route
            for route in ROUTES
            if route[0] == "GET" and not route[1].endswith(volatile_suffixes)
        ]
        heads = [
            self.api.get(f"/v1/{collection}", limit=1000).data
            for collection in ("prompts", "agents")
        ]
        own = [head for page in heads for head in page if not head.shared]
        return [
            own,
            *(self.send_request(self.api, route).raise_for_status().text for route in reads),
        ]

    def send_request(self, client, route):
        method, path = route
        path = re.sub(r"{(\w+)}", lambda name: self.ids.get(name[1], "anything"), path)
        rule = ROUTES.get(route, AccessRule(None, 0))
        params = {"user": self.ids["user"]} if rule.has_user_param else None
        body = rule.body
        if body and "audience" in body:  # Saving an issuer fetches its keys.
            body = body | {"issuer": self.tenant_env.stack.tools.url}
        return client.request(method, path, json=body, params=params)

    def find_leaked_ids(self, response, *known):
        """Return this tenant's ids in a successful read response, except those named in `known`."""
        ids = {id for name, id in self.ids.items() if name not in ("id", *known)}
        is_echo = response.is_error or response.request.method == "PUT"
        return [] if is_echo else [id for id in ids if id in response.text]


@pytest.fixture(scope="module")
def routes(stack):
    paths = stack.create_client(None).get("/openapi.json").paths
    return {(method.upper(), path) for path, methods in paths.items() for method in methods}


@pytest.fixture(scope="module")
def admin_routes(routes):
    return {route for route in routes if route[1].startswith(("/v1/admin/", "/metrics"))}


@pytest.fixture
def target_tenant(stack):
    target_tenant = TargetTenant(stack)
    before = target_tenant.read_state()
    yield target_tenant
    assert target_tenant.read_state() == before


def test_every_route_has_a_rule(routes, admin_routes):
    assert routes - admin_routes - set(PUBLIC_ROUTES) == set(ROUTES)


def test_only_health_checks_and_connection_links_need_no_key(stack, routes, target_tenant):
    statuses = {
        route: parse_status(target_tenant.send_request(stack.create_client(None), route))
        for route in routes
    }

    assert statuses == dict.fromkeys(routes, (401, "missing_key")) | PUBLIC_ROUTES


def test_no_scope_authorizes_an_admin_route(admin_routes, target_tenant):
    statuses = {
        route: parse_status(target_tenant.send_request(target_tenant.api, route))
        for route in admin_routes
    }

    assert statuses == dict.fromkeys(admin_routes, (403, "operator_key_required"))


def test_route_rejects_key_with_every_scope_but_the_required_one(target_tenant):
    tenant_env = target_tenant.tenant_env
    clients_by_missing_scope = {
        s: tenant_env.create_client(tenant_env.tenant, set(ALL_SCOPES) - {s}) for s in ALL_SCOPES
    }

    statuses = {
        route: parse_status(target_tenant.send_request(clients_by_missing_scope[rule.scope], route))
        for route, rule in ROUTES.items()
        if rule.scope
    }

    assert statuses == dict.fromkeys(statuses, (403, "missing_scope"))


def test_another_tenant_cannot_read_or_modify_resources(target_tenant):
    other_tenant = target_tenant.tenant_env.create_client(scopes=ALL_SCOPES)

    for route, rule in ROUTES.items():
        response = target_tenant.send_request(other_tenant, route)

        assert (response.status_code, target_tenant.find_leaked_ids(response)) == (
            rule.other_tenant_status,
            [],
        ), route


def test_another_user_of_the_tenant_cannot_read_or_modify_resources(target_tenant, admin_routes):
    access = {"scopes": list(USER_SCOPES), "show_details": True}
    other_user = create_user_client(target_tenant.api, "neighbour", target_tenant.agent, **access)
    turn = {
        "agent": target_tenant.agent,
        "input": "Hello",
        "session_id": target_tenant.run.session_id,
    }

    for route, rule in ROUTES.items():
        response = target_tenant.send_request(other_user, route)

        leaked_ids = target_tenant.find_leaked_ids(response, "tenant_id", "key_id")
        assert (response.status_code, leaked_ids) == (rule.other_user_status, []), route
    assert {
        target_tenant.send_request(other_user, route).status_code for route in admin_routes
    } == {403}
    assert parse_status(other_user.request("POST", "/v1/runs", json=turn)) == (
        404,
        "session_not_found",
    )
    for path in ("/v1/files", "/v1/connections"):
        assert other_user.get(path).data == []
    for path in ("/v1/runs", "/v1/sessions"):
        assert other_user.get(path, user=target_tenant.run.user).data == []


def test_a_run_token_reads_its_own_run_and_nothing_else(target_tenant, admin_routes):
    api = target_tenant.api
    reads = {("GET", "/v1/runs/{run_id}"), ("GET", "/v1/runs/{run_id}/events")}
    run_client = api.with_key(api.post(f"/v1/runs/{target_tenant.run.id}/token").token)
    forbidden_routes = (set(ROUTES) | admin_routes) - reads - {("GET", "/v1/me")}

    statuses = {
        route: target_tenant.send_request(run_client, route).status_code
        for route in forbidden_routes
    }

    assert statuses == dict.fromkeys(forbidden_routes, 403)
    assert run_client.get_run(target_tenant.run).status == "waiting"
    other = api.with_key(api.post(f"/v1/runs/{target_tenant.earlier_run.id}/token").token)
    assert {target_tenant.send_request(other, route).status_code for route in reads} == {404}


def test_filters_cannot_bypass_tenant_isolation(target_tenant):
    other_tenant, ids = target_tenant.tenant_env.create_client(), target_tenant.ids
    common_filters = {"agent": target_tenant.agent, "user": ids["user"]}
    usage_filters = {"tenant": ids["tenant_id"], "key": ids["key_id"], "account": ids["account_id"]}

    for name, value in (common_filters | usage_filters).items():
        for path in ("/v1/usage/calls", "/v1/usage/cache"):
            assert other_tenant.get(path, **{name: value}).data == []
        assert other_tenant.get_usage(**{name: value}).totals.calls == 0
    for name, value in common_filters.items():
        for path in ("/v1/runs", "/v1/sessions"):
            assert other_tenant.get(path, **{name: value}).data == []
    assert other_tenant.get("/v1/runs", session_id=ids["session_id"]).data == []


def test_unknown_query_parameter_is_rejected(api, admin_routes):
    # Path parameter and header names must also be rejected as query parameters.
    for method, path in {*ROUTES, *admin_routes} - {("GET", "/metrics")}:
        for name in ("typo", "run_id" if "{run_id}" in path else "idempotency-key"):
            response = api.request(method, re.sub(r"{\w+}", "a", path), params={name: "a"})

            assert response.status_code == 422, (method, path)
            assert repr(name) in response.json()["error"]["message"]


def test_ids_in_a_body_resolve_in_the_callers_tenant(target_tenant):
    other_tenant, run = target_tenant.tenant_env.create_client(), target_tenant.run

    response = other_tenant.request(
        "PUT", "/v1/agents/a", json={"prompt": "private", "models": [MODEL]}
    )
    own = other_tenant.run(target_tenant.tenant_env.agent, session_id=run.session_id, user=run.user)

    assert parse_status(response) == (422, "prompt_not_found")
    messages = other_tenant.get(f"/v1/sessions/{run.session_id}/messages").data
    assert (own.status, {message.run_id for message in messages}) == ("completed", {own.id})


def test_usage_alias_requires_authorization(stack, tenant_env):
    for path in ("/usage/summary", "/usage/calls"):
        assert stack.create_client(None).request("GET", path).status_code == 401
        assert (
            tenant_env.create_client(scopes=["runs:read"]).request("GET", path).status_code == 403
        )
