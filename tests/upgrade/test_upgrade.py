"""Data written by the release stays readable, and its runs resume, after all later migrations."""

import base64
import json
import time
from datetime import datetime, timedelta
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey
from standardwebhooks.webhooks import Webhook

from app.simulator.client import Reply, Settings, tool_use
from tests.console.support import Console
from tests.harness import Stack, create_http_client, wait_until
from tests.harness.databases import run_migrations
from tests.harness.invariants import get_tool_results
from tests.tools.mcp_client.mock import MockServer
from tests.upgrade.sessions import find_calls, format_label
from tests.upgrade.snapshot import CLIENTS_FILE, SETTINGS, TIMESTAMP, get_origins, load_snapshot

STORED = json.loads(CLIENTS_FILE.read_text())
RESPONSES = [
    *(("api", "tenant_responses", path) for path in STORED["tenant_responses"]),
    *(("admin", "operator_responses", path) for path in STORED["operator_responses"]),
]


@pytest.fixture(scope="module")
def upgraded(databases, tmp_path_factory):
    """The current service on the release's database. Tests share it and may run in any order."""
    directory = tmp_path_factory.mktemp("upgrade")
    stack = Stack(directory, databases=databases, apis=0, workers=0, **SETTINGS)
    with stack, MockServer() as mcp_server:
        clients = load_snapshot(stack, get_origins(stack, mcp_server))
        assert stack.sql("SELECT version_num FROM alembic_version") == [{"version_num": "0001"}]
        run_migrations(stack.database_url, directory)
        stack.add_api()
        service = SimpleNamespace(
            **clients,
            stack=stack,
            mcp_server=mcp_server,
            admin=stack.admin,
            api=stack.create_client(clients.credentials.key),
            model=stack.provider.for_key("sk-sim-main"),
            endpoints=add_endpoints(stack.tools),
        )
        # Read before the worker starts, because it resumes the unfinished runs immediately.
        service.responses = {
            path: getattr(service, client).get(path) for client, _, path in RESPONSES
        }
        service.cached_tokens = restore_provider(service)
        stack.add_worker()
        yield service


def add_endpoints(tools):
    names = ("lookup", "refund", "calendar", "charge", "webhook")
    endpoints = {name: tools.add(name, f"{name} result", path=f"/{name}") for name in names}
    tokens = {"access_token": "new-access", "token_type": "Bearer", "expires_in": 3600}
    return SimpleNamespace(**endpoints, token=tools.add("token", tokens, path="/token"))


def restore_provider(service):
    """Send the release's last requests again, and return the tokens that each left in the cache.

    The current simulator counts them, so a change to its tokenizer does not affect the tests.
    """
    service.stack.provider.for_key("sk-sim-revoked").configure(Settings(revoked=True))
    model = service.model
    model.configure(Settings(record_requests=True, tool_calls=0))
    cached_tokens = {}
    with create_http_client() as http:
        for name, request in service.model_requests.items():
            headers = {"x-api-key": model.key, "anthropic-version": "2026-10-21"}
            body = request | {"stream": False}
            response = http.post(f"{model.url}/v1/messages", headers=headers, json=body)
            assert response.is_success, f"Run tests.upgrade.regenerate? {name}: {response.text}"
            usage = response.json()["usage"]
            cached_tokens[name] = (
                usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
            )
    model.clear_calls()
    return cached_tokens


def assert_contains(actual, expected, path="response"):
    """A response may have gained fields since the release. Its timestamps have been shifted."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path} has lost {key}"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, item in enumerate(expected):
            assert_contains(actual[index], item, f"{path}[{index}]")
    elif isinstance(expected, str) and TIMESTAMP.fullmatch(expected):
        assert TIMESTAMP.fullmatch(actual), path
    else:
        assert actual == expected, path


def serialize_prefix(request):
    """Serialize the cached prefix without breakpoints, leaving the last message unterminated."""

    def remove_breakpoints(fields):
        return {key: value for key, value in fields if key != "cache_control"}

    prompt = {part: request.get(part) for part in ("tools", "system", "messages")}
    prompt = json.loads(json.dumps(prompt), object_pairs_hook=remove_breakpoints)
    return json.dumps(prompt).removesuffix("]}]}")


def assert_continues(service, name, run=None):
    """The run completes, and the session's next request extends the release's last one."""
    run = service.api.wait_for(run or service.runs[name])
    assert (run.status, run.error) == ("completed", None)
    release_request = service.model_requests[name]
    call = find_calls(service.model, name)[0]

    expected_prefix = serialize_prefix(release_request)
    assert serialize_prefix(call.request)[: len(expected_prefix)] == expected_prefix
    for option in ("model", "thinking", "output_config", "tool_choice"):
        assert call.request.get(option) == release_request.get(option)
    assert call.status == 200, call.error
    assert call.usage["cache_read_input_tokens"] >= service.cached_tokens[name] > 0
    return run


def call_tools(service, agent, *names, **fields):
    """Run a turn in which the model calls these tools, and return their results."""
    label = format_label(f"{agent} {time.time_ns()}")
    service.model.script(Reply(content=[tool_use(name) for name in names]), match=label)
    run = service.api.run(agent, label, **fields)
    assert run.status == "completed", run.error
    results = get_tool_results(service.api, run)
    assert not any(result.get("is_error") for result in results), results
    return results


def post_tool_result(service, run_id, event_name):
    with service.api.open_events(run_id) as events:
        request = events.read_until(event_name).data
    service.api.post(f"/v1/runs/{run_id}/tool-results", tool_use_id=request.tool_use_id, output="A")


# Stored rows


@pytest.mark.parametrize(
    ("section", "path"),
    [pytest.param(section, path, id=path.partition("?")[0]) for _, section, path in RESPONSES],
)
def test_the_api_returns_what_the_release_did(upgraded, section, path):
    assert_contains(upgraded.responses[path], getattr(upgraded, section)[path])


def test_the_ledger_totals_stay_the_same_once_a_worker_runs(upgraded):
    summaries = [path for path in upgraded.operator_responses if "/usage/summary" in path]
    assert upgraded.api.wait_for(upgraded.runs["call-in-flight"]).status == "completed"

    assert len(summaries) == 3
    for path in summaries:
        assert upgraded.operator_responses[path].totals.cost_usd > 0
        assert_contains(upgraded.admin.get(path), upgraded.operator_responses[path])


def test_exhausted_budget_and_operator_price_are_preserved(upgraded):
    overspent = upgraded.stack.create_client(upgraded.credentials.other_tenant_key)
    assert overspent.run("repriced").error.code == "budget_exceeded"

    (call,) = upgraded.api.calls(run_id=upgraded.api.run("repriced").id)

    tokens = (call.input_tokens, call.cache_write_tokens, call.cache_read_tokens)
    expected = 3 * tokens[0] + 4 * tokens[1] + tokens[2] + 7 * call.output_tokens
    assert call.cost_usd == pytest.approx(expected / 1e6)


def test_files_and_media_keep_their_bytes(upgraded):
    api = upgraded.api
    assert api.request("GET", "/v1/files/bytes.bin?user=ada").content == bytes(range(256))
    assert api.request("GET", "/v1/files/notes/plan.md?user=ada").text == "Étape 1\r\n"

    messages = api.get("/v1/sessions/chat/messages").data
    digests = [
        block.source.digest
        for message in messages
        for block in message.content
        if "source" in block
    ]
    image, pdf = (api.get(f"/v1/sessions/chat/media/{digest}").data for digest in digests)

    assert base64.b64decode(image).startswith(b"\x89PNG")
    assert base64.b64decode(pdf).startswith(b"%PDF")


def test_a_finished_run_replays_its_events(upgraded):
    events = upgraded.api.open_events(upgraded.runs.chat).read()

    assert (events.text, events.names[-1]) == ("Shipped.", "run.completed")
    assert len(events.filter_by_name("tool.completed")) == 4


# Credentials


@pytest.mark.parametrize(
    ("credential", "path", "expected"),
    [
        ("read_only_key", "/v1/runs/{chat}", (200, None)),
        ("read_only_key", "/v1/usage/summary", (403, "missing_scope")),
        ("other_tenant_key", "/v1/runs/{chat}", (404, "run_not_found")),
        ("revoked_key", "/v1/me", (401, "invalid_key")),
        ("user_token", "/v1/runs/{chat}", (200, None)),
        ("user_token", "/v1/runs/{own}", (404, "run_not_found")),
        ("run_token", "/v1/runs/{chat}", (200, None)),
        ("run_token", "/v1/runs/{own}", (404, "run_not_found")),
        ("operator_token", "/v1/runs/{own}", (200, None)),
        ("operator_token", "/v1/admin/tenants", (403, "operator_key_required")),
        ("expired_token", "/v1/me", (401, "credential_expired")),
    ],
)
def test_keys_and_tokens_grant_what_they_did(upgraded, credential, path, expected):
    client = upgraded.stack.create_client(upgraded.credentials[credential])

    response = client.request("GET", path.format(**upgraded.runs))

    code = response.json()["error"]["code"] if response.is_error else None
    assert (response.status_code, code) == expected


def test_a_console_cookie_is_still_signed_in(upgraded):
    console = Console(upgraded.api.url)
    assert console.get("/console/runs").status == 303
    console.http.cookies.update(upgraded.credentials.console_cookies)

    assert console.get("/console/runs").status == 200


def test_the_issuers_tokens_are_accepted(upgraded):
    tools = upgraded.stack.tools
    key = ECKey.generate_key("P-256", auto_kid=True)
    jwks = tools.add("jwks", {"keys": [key.as_dict()]})
    discovery = {"issuer": tools.url, "jwks_uri": jwks.url}
    tools.add("discovery", discovery, path="/.well-known/openid-configuration")
    claims = {"iss": tools.url, "aud": "warmloop", "sub": "ada", "exp": int(time.time()) + 600}

    user = upgraded.stack.create_client(jwt.encode({"alg": "ES256", "kid": key.kid}, claims, key))

    assert user.get_run(upgraded.runs.chat).output == "Shipped."


def test_a_new_issuer_does_not_share_the_users_of_a_stored_one(upgraded):
    issuer = f"{upgraded.stack.tools.url}/partner"

    upgraded.api.put("/v1/issuers/partner", issuer=issuer, audience="warmloop")

    prefixes = {entry.id: entry.user_prefix for entry in upgraded.api.get("/v1/issuers").data}
    upgraded.api.delete("/v1/issuers/partner")
    assert prefixes.pop("partner").startswith("iss-")
    assert list(prefixes.values()) == [""]


def test_secrets_and_the_mcp_snapshot_serve_a_new_session(upgraded):
    call_tools(upgraded, "support", "lookup", "mock_echo", "current_time", user="ada")

    headers = upgraded.endpoints.lookup.calls[-1].headers
    assert (headers["X-Shop"], headers["X-Tenant-Shop"]) == ("operator-secret", "tenant-secret")
    assert len(upgraded.mcp_server.get_requests("tools/call")) == 1


def test_oauth_grants_are_used_and_refreshed(upgraded):
    for user, expected in (("ada", "ada-access"), ("bob", "new-access")):
        call_tools(upgraded, "orders", "calendar", user=user)
        assert (
            upgraded.endpoints.calendar.calls[-1].headers["Authorization"] == f"Bearer {expected}"
        )

    form = dict(parse_qsl(upgraded.endpoints.token.calls[-1].body.decode()))
    assert (form["refresh_token"], form["client_secret"]) == ("bob-refresh", "client-secret")


def test_oauth_flows_resume_from_each_stage(upgraded):
    api, credentials = upgraded.api, upgraded.credentials
    with create_http_client() as browser:
        redirect = browser.get(api.url + credentials.oauth_link)
        browser.cookies.update(credentials.oauth_cookies)
        page = browser.get(api.url + credentials.oauth_callback)
    assert redirect.headers["location"].startswith("https://accounts.example.com/authorize?")

    for user, code in (("dan", page.text.split()[-1]), ("eve", credentials.oauth_confirmation)):
        api.post(f"/v1/connections/calendar/confirm?user={user}", confirmation=code)

        assert f"code={user}-code" in upgraded.endpoints.token.calls[-1].body.decode()
        assert len(api.get("/v1/connections", user=user).data) == 1


def test_pending_webhooks_arrive_signed_with_the_same_secret(upgraded):
    pending = {
        delivery.id for delivery in upgraded.tenant_responses["/v1/webhooks/desk/deliveries"].data
    }
    calls = upgraded.endpoints.webhook.calls

    upgraded.api.post("/v1/webhooks/desk/retry")

    wait_until(lambda: pending <= {call.headers["webhook-id"] for call in calls})
    webhook = Webhook(upgraded.credentials.webhook_secret)
    types = {webhook.verify(call.body, dict(call.headers))["type"] for call in list(calls)}
    assert types == {"run.failed", "approval.requested"}


def test_the_bedrock_account_signs_with_its_stored_keys(upgraded):
    aws = upgraded.stack.provider.for_key("AKIAUPGRADE")
    aws.configure(Settings(aws_secret_key="aws-secret"))

    assert upgraded.api.run("on-aws").status == "completed"
    assert aws.bill().calls == 1


def test_the_suspended_account_serves_again_once_resumed(upgraded):
    assert upgraded.admin.get("/v1/admin/accounts/revoked").set_aside == "unauthorized"
    upgraded.stack.provider.for_key("sk-sim-revoked").configure(Settings(revoked=False))

    upgraded.admin.post("/v1/admin/accounts/revoked/resume")

    assert wait_until(lambda: upgraded.api.run("on-revoked").status == "completed")


# Sessions and runs


@pytest.mark.parametrize(
    ("name", "agent"),
    [("chat", "support"), ("own", "own"), ("excluded", "orders"), ("compacted", "compacting")],
)
def test_a_session_keeps_its_cached_prefix_and_thinking(upgraded, name, agent):
    assert_continues(upgraded, name, upgraded.api.start_run(agent, "And now?", session_id=name))

    request = find_calls(upgraded.model, name)[0].request
    thinking_block, text = request["messages"][-2]["content"]
    assert (thinking_block["thinking"], text["text"]) == ("It has shipped.", "Shipped.")
    assert "An excluded question" not in json.dumps(request)


def test_a_session_with_an_output_schema_continues(upgraded):
    upgraded.model.script('{"urgent": false, "reason": "Bell"}', match=format_label("structured"))

    run = upgraded.api.start_run("triage", "And the bell?", session_id="structured")

    run = assert_continues(upgraded, "structured", run)
    assert run.output_json == {"urgent": False, "reason": "Bell"}


def test_a_run_that_waits_for_approval_continues(upgraded):
    (approval,) = upgraded.tenant_responses["/v1/approvals"].data

    upgraded.api.decide_approval(approval.id, "approve")

    assert_continues(upgraded, "approval")
    assert [call.json for call in upgraded.endpoints.refund.calls] == [{"usd": 250}]


def test_a_run_that_waits_for_a_client_tool_continues(upgraded):
    post_tool_result(upgraded, upgraded.runs["client-tool"], "tool.requested")

    (result,) = get_tool_results(upgraded.api, assert_continues(upgraded, "client-tool"))
    assert result.content == "A"


def test_a_run_that_waits_for_a_connection_continues(upgraded):
    upgraded.api.put("/v1/connections/calendar?user=fay", access_token="fay-access")

    (result,) = get_tool_results(upgraded.api, assert_continues(upgraded, "connection"))
    assert result.content == "calendar result"


def test_a_run_that_waits_for_a_sub_agent_continues(upgraded):
    with upgraded.api.open_events(upgraded.runs.parent) as events:
        child_id = events.read_until("agent.started").data.child_run_id

    post_tool_result(upgraded, child_id, "tool.requested")

    child = assert_continues(upgraded, "child", child_id)
    (result,) = get_tool_results(upgraded.api, assert_continues(upgraded, "parent"))
    assert result.content == child.output


def test_a_call_in_flight_is_estimated_and_repeated(upgraded):
    run = assert_continues(upgraded, "call-in-flight")

    # The ledger keeps the release's dates, which the default window would leave out in a day.
    since = datetime.fromisoformat(upgraded.stopped_at) - timedelta(hours=1)
    calls = reversed(upgraded.api.calls(run_id=run.id, **{"from": since.isoformat()}))
    outcomes = [(call.outcome, call.estimated) for call in calls]
    assert outcomes == [("tool_use", False), ("lost", True), ("end_turn", False)]


def test_a_once_tool_in_flight_is_not_repeated(upgraded):
    (result,) = get_tool_results(upgraded.api, assert_continues(upgraded, "tool-in-flight"))

    assert result.is_error
    assert "unknown" in result.content
    assert upgraded.endpoints.charge.calls == []


def test_a_queued_run_starts_with_its_context_and_image(upgraded):
    assert upgraded.api.wait_for(upgraded.runs.queued).status == "completed"

    (call,) = find_calls(upgraded.model, "queued")
    *_, context, image, _ = call.request["messages"][0]["content"]
    assert ("New here" in context["text"], image["type"]) == (True, "image")


def test_idempotency_key_still_returns_its_run(upgraded):
    run = upgraded.api.call("POST", "/v1/runs", **upgraded.idempotent_request)

    assert run.id == upgraded.runs.idempotent
    assert upgraded.api.wait_for(run).status == "completed"


def test_saving_an_agent_unchanged_makes_no_new_version(upgraded):
    spec = upgraded.api.get("/v1/agents/own").spec

    assert upgraded.api.put("/v1/agents/own?dry_run=true", **spec).changed is False
