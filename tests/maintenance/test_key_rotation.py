"""Runs the documented secret key rotation procedure on a running service."""

from standardwebhooks import Webhook

from app.core.settings import Settings
from app.maintenance.key_rotation import RotationResult, rotate_secret_key
from tests.auth.end_users.support import (
    create_user_client,
    login,  # noqa: F401
    request_status,
)
from tests.connections.support import OAuthTenant
from tests.harness.replies import build_tool_use_reply

OLD_KEY, NEW_KEY = "o" * 32, "n" * 32


def restart_services(stack, **keys):
    for process in (*stack.apis, *stack.workers):
        process.stop()
    stack.apis.clear()
    stack.workers.clear()
    stack.add_api(**keys)
    stack.add_worker(**keys)


def test_rotation_keeps_secrets_readable_and_session_cache_warm(make_stack, login):  # noqa: F811
    stack = make_stack(secret_key=OLD_KEY)
    oauth_tenant = OAuthTenant(stack.create_tenant_env(), login)
    oauth_tenant.import_grant(expires_in=0)
    receiver, lookup = stack.tools.add("hook"), stack.tools.add("lookup")
    signing_secret = oauth_tenant.api.put(
        "/v1/webhooks/w", url=receiver.url, events=["run.failed"]
    ).secret
    oauth_tenant.api.put("/v1/secrets/key", value="hunter2")
    tool = lookup.tool(headers={"X-Key": "{tenant_secret.key}"})
    agent = oauth_tenant.tenant_env.put_agent(tools=[tool], system="Help. " * 800)
    first = oauth_tenant.api.run(agent, session_id="open", user="ada")
    user = create_user_client(oauth_tenant.api, "ada", agent)
    datastore_urls = {name: stack.settings[name] for name in ("database_url", "redis_url")}

    def run_rotation(**keys):
        return rotate_secret_key(
            Settings(**datastore_urls, admin_key="a" * 16, secret_key=NEW_KEY, **keys)
        )

    assert run_rotation() == RotationResult(changed_count=0, unreadable_count=5)
    restart_services(stack, secret_key=NEW_KEY, previous_secret_key=OLD_KEY)
    assert request_status(user.with_replica(stack.apis[0])) == (200, None)
    assert run_rotation(previous_secret_key=OLD_KEY) == RotationResult(
        changed_count=5, unreadable_count=0
    )
    assert run_rotation() == RotationResult(changed_count=0, unreadable_count=0)
    restart_services(stack, secret_key=NEW_KEY)

    oauth_tenant.api = oauth_tenant.api.with_replica(stack.apis[0])
    oauth_tenant.tenant_env.model.script(build_tool_use_reply(lookup))
    second = oauth_tenant.api.run(agent, session_id="open", user="ada")
    assert lookup.calls[0].headers["X-Key"] == "hunter2"
    assert (
        oauth_tenant.api.calls(run_id=second.id)[-1].cache_read_tokens
        >= first.usage.cache_write_tokens
        > 0
    )
    assert '"ada"' in oauth_tenant.get_tool_output(
        oauth_tenant.start_run()
    )  # Refreshes with the client secret.
    oauth_tenant.api.run(agent, timeout_seconds=0.001)
    (delivery,) = receiver.wait_for_calls()
    Webhook(signing_secret).verify(delivery.body, dict(delivery.headers))
