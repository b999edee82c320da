"""A user's access token is sent only to the provider's listed hosts."""

from yarl import URL

from app.simulator.client import Settings
from tests.harness import ToolServer


def test_a_token_is_never_shown_stored_in_clear_logged_or_sent_to_the_model(
    stack, oauth_tenant, login
):
    oauth_tenant.tenant_env.model.configure(Settings(record_requests=True))
    oauth_tenant.set_tool_url(
        oauth_tenant.endpoint.set_default_response(lambda call: call.headers["Authorization"]).url
    )
    oauth_tenant.import_grant(expires_in=0)

    run = oauth_tenant.start_run()

    assert oauth_tenant.get_tool_output(run) == "Bearer [secret]"
    observable_data = [
        [call.request for call in oauth_tenant.tenant_env.model.calls()],
        [
            oauth_tenant.api.get(path)
            for path in ("/v1/connections?user=ada", "/v1/oauth/providers")
        ],
        [stack.sql(f"TABLE {table}") for table in ("connections", "oauth_providers")],
        [process.output for process in (*stack.apis, *stack.workers)],
    ]
    assert "Bearer [secret]" in str(observable_data[0])
    assert [
        s for s in (*login.secrets, oauth_tenant.client.client_secret) if s in str(observable_data)
    ] == []


def test_run_sends_its_own_users_token_and_requires_a_user(oauth_tenant):
    for user in ("ada", "bob"):
        oauth_tenant.import_grant(user)

    assert '"ada"' in oauth_tenant.get_tool_output(oauth_tenant.start_run("ada"))
    assert '"bob"' in oauth_tenant.get_tool_output(oauth_tenant.start_run("bob"))
    assert "has no `user`" in oauth_tenant.get_tool_output(oauth_tenant.start_run(None))


def test_a_token_goes_only_to_listed_hosts_also_across_redirects(oauth_tenant):
    oauth_tenant.import_grant()
    with ToolServer() as unlisted:
        other_endpoint = unlisted.add()
        oauth_tenant.set_tool_url(other_endpoint.url)
        assert "not among the `hosts`" in oauth_tenant.get_tool_output(oauth_tenant.start_run())

        oauth_tenant.set_tool_url(
            oauth_tenant.endpoint.set_default_response(redirect=other_endpoint.url).url
        )
        oauth_tenant.get_tool_output(oauth_tenant.start_run())

    assert [call.headers.get("Authorization") for call in other_endpoint.calls] == [None]


def test_401_after_a_redirect_does_not_trigger_a_refresh(oauth_tenant, login):
    oauth_tenant.import_grant()
    with ToolServer() as unlisted:
        oauth_tenant.set_tool_url(
            oauth_tenant.endpoint.set_default_response(redirect=unlisted.add(status=401).url).url
        )

        assert "401" in oauth_tenant.get_tool_output(oauth_tenant.start_run())

    assert (len(oauth_tenant.endpoint.calls), login.refreshes) == (1, [])


def test_a_token_endpoints_redirect_is_not_followed(oauth_tenant, tools):
    other_endpoint = tools.add()
    oauth_tenant.put_provider(token_url=tools.add(redirect=other_endpoint.url).url)
    oauth_tenant.import_grant(expires_in=0)

    assert "could not be refreshed" in oauth_tenant.get_tool_output(oauth_tenant.start_run())
    assert other_endpoint.calls == []


def test_a_host_without_a_port_covers_all_its_ports(oauth_tenant, login):
    oauth_tenant.put_provider(hosts=[URL(login.url).host])
    oauth_tenant.import_grant()

    assert '"ada"' in oauth_tenant.get_tool_output(oauth_tenant.start_run())
