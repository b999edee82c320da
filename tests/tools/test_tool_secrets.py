"""A secret is sent only to its tool's server, and is redacted from results."""

import pytest

from app.simulator.client import Reply, tool_use
from tests.harness import ToolServer, generate_unique_id
from tests.harness.api import SCOPES

SECRET_HEADERS = {"X-Key": "{tenant_secret.key}"}


def echo_key(call):
    return {"got": call.headers["X-Key"]}


def test_a_secret_is_sent_and_never_shown(admin, run_tool, tools, model):
    name, lookup = generate_unique_id("key"), tools.add(body=echo_key)
    saved = admin.put(f"/v1/secrets/{name}", value='hunter"2')

    (result,) = run_tool(lookup.tool(headers={"X-Key": f"Token {{secret.{name}}}"}))

    assert lookup.calls[0].headers["X-Key"] == 'Token hunter"2'
    assert result["content"] == '{"got": "Token [secret]"}'
    assert "hunter" not in str([saved, admin.get("/v1/secrets"), model.calls()])


@pytest.mark.parametrize(
    "escaped", [r"a\u002Bb/c\u0026 d", r"a+b/c\u0026 d", "a%2Bb/c%26%20d", "a%2Bb%2Fc%26+d"]
)
def test_secret_is_redacted_in_common_escaped_forms(settings_client, run_tool, tools, escaped):
    settings_client.put("/v1/secrets/key", value="a+b/c& d")

    (result,) = run_tool(tools.add(body=f"Bad key {escaped}").tool(headers=SECRET_HEADERS))

    assert result["content"] == "Bad key [secret]"


def test_total_size_of_secrets_in_headers_is_limited(settings_client, run_tool, tools):
    settings_client.put("/v1/secrets/key", value="k" * 8000)
    lookup = tools.add()

    (result,) = run_tool(lookup.tool(headers={"X-Key": "{tenant_secret.key}" * 400}))

    assert ("bytes of secrets" in result["content"], lookup.calls) == (True, [])


def test_truncation_leaves_no_partial_secret(settings_client, run_tool, tools):
    settings_client.put("/v1/secrets/key", value="hunter2-hunter2")
    lookup = tools.add(body=lambda call: "." * 90 + call.headers["X-Key"])

    (result,) = run_tool(lookup.tool(headers=SECRET_HEADERS, max_result_bytes=100))

    assert result["content"] == "." * 90 + "\n[The result was truncated at 100 bytes.]"


def test_updated_secret_applies_to_the_next_call(settings_client, run_tool, tools):
    lookup = tools.add()
    for value in ("first", "second"):
        settings_client.put("/v1/secrets/key", value=value)
        run_tool(lookup.tool(headers=SECRET_HEADERS))
    settings_client.delete("/v1/secrets/key")

    (result,) = run_tool(lookup.tool(headers=SECRET_HEADERS))

    assert [call.headers["X-Key"] for call in lookup.calls] == ["first", "second"]
    assert result["content"] == "The tool was not called: the secret 'key' is not set."


def test_concurrent_tenants_of_a_shared_agent_send_their_own_secrets(
    tenant_env, admin, model, tools
):
    lookup, tenants = tools.add(hang=True), [admin.put_tenant() for _ in range(2)]
    agent = tenant_env.put_agent(tools=[lookup.tool(headers=SECRET_HEADERS)])
    clients = [tenant_env.create_client(tenant, [*SCOPES, "settings:write"]) for tenant in tenants]
    for tenant, api in zip(tenants, clients, strict=True):
        api.put("/v1/secrets/key", value=f"of {tenant}")
    model.script(Reply(content=[tool_use("lookup")], times=6))

    runs = [(api, api.start_run(agent)) for api in clients * 3]
    calls = lookup.wait_for_calls(6)
    lookup.release()

    sent = [(call.headers["Warmloop-Tenant"], call.headers["X-Key"]) for call in calls]
    assert sorted(sent) == sorted((tenant, f"of {tenant}") for tenant in tenants * 3)
    assert {api.wait_for(run).status for api, run in runs} == {"completed"}


def test_a_tenant_cannot_replace_the_secret_of_a_shared_agent(
    admin, settings_client, run_tool, tools
):
    name, lookup = generate_unique_id("key"), tools.add()
    admin.put(f"/v1/secrets/{name}", value="operator's")
    assert settings_client.get("/v1/secrets").data == []
    assert settings_client.request("DELETE", f"/v1/secrets/{name}").status_code == 404
    settings_client.put(f"/v1/secrets/{name}", value="tenant's")

    run_tool(lookup.tool(headers={"X-Key": f"{{secret.{name}}}"}))

    assert lookup.calls[0].headers["X-Key"] == "operator's"


@pytest.mark.parametrize("is_cross_origin", [False, True])
def test_redirect_forwards_credentials_to_the_same_origin_only(
    settings_client, run_tool, tools, is_cross_origin
):
    settings_client.put("/v1/secrets/key", value="hunter2")
    with ToolServer() as other:
        moved = (other if is_cross_origin else tools).add()

        run_tool(tools.add(redirect=moved.url).tool(headers=SECRET_HEADERS), user="ann")

    has_headers = [name in moved.calls[0].headers for name in ("X-Key", "Warmloop-User")]
    assert has_headers == [not is_cross_origin] * 2


@pytest.mark.parametrize(
    ("secret", "body", "expected"),
    [
        ("42", '{"id": 1042, "count": 42}', None),
        ("true", '{"paid": true}', None),
        ("42", '{"x-key": "42", "count": 42}', '{"x-key": "[secret]", "count": 42}'),
        ("123456", "91234567 and pin%3D123456.", "91234567 and pin%3D[secret]."),
        ("hunter2", "xhunter2x", "x[secret]x"),
        ("Bearer k3y-k3y", "Bad token k3y-k3y", "Bad token [secret]"),
    ],
)
def test_short_secret_is_redacted_without_corrupting_data(
    settings_client, run_tool, tools, secret, body, expected
):
    settings_client.put("/v1/secrets/key", value=secret)

    (result,) = run_tool(tools.add(body=body).tool(headers=SECRET_HEADERS))

    assert result["content"] == (expected or body)
