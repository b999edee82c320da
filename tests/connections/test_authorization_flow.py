"""Creating, listing and revoking OAuth connections."""

import pytest
from yarl import URL

from tests.auth.end_users.support import create_user_client, parse_status, request_status
from tests.connections.support import Browser, OAuthTenant, confirm_connection

RETURN_URL = "https://app.example.com/done"


def test_run_waits_for_consent_and_then_uses_the_users_token(oauth_tenant, login, browser):
    oauth_tenant.api.put(
        "/v1/issuers/login", issuer=login.url, audience=oauth_tenant.client.client_id
    )
    ada = oauth_tenant.api.with_key(login.sign_in(oauth_tenant.client, "ada").id_token)
    run = oauth_tenant.start_run()

    with ada.open_events(run) as stream:
        required_event = stream.read_until("connection.required").data
        ada.wait_for(run, "waiting")
        page = browser.connect(required_event.url, "ada-at-work", ada)
        stream.read_until("run.completed")

    assert (required_event.provider, page.status_code) == ("login", 200)
    assert "ada-at-work" in oauth_tenant.get_tool_output(run)
    assert [(c.provider, c.status) for c in ada.get("/v1/connections").data] == [
        ("login", "connected")
    ]


def test_client_secret_post_and_return_url_are_supported(tenant_env, login, browser):
    oauth_tenant = OAuthTenant(tenant_env, login, "client_secret_post")
    oauth_tenant.put_provider(auth_method="client_secret_post", return_url=RETURN_URL)

    page = browser.open(browser.submit_consent(oauth_tenant.create_link(), sub="ada"))

    assert page.headers["location"].startswith("https://app.example.com/done?provider=login&")
    pending = confirm_connection(oauth_tenant.create_client(), page)
    assert (pending.status_code, oauth_tenant.list_statuses()) == (202, [])
    finished = browser.open(pending.json()["finish_url"])
    assert finished.headers["location"] == f"{RETURN_URL}?provider=login&status=connected"
    assert oauth_tenant.list_statuses() == ["connected"]
    assert parse_status(browser.open(pending.json()["finish_url"])) == (410, "link_used")


def test_consent_from_another_browser_is_rejected_after_confirmation(stack, oauth_tenant, browser):
    oauth_tenant.put_provider(return_url=RETURN_URL)
    link, other = oauth_tenant.create_link(), Browser(stack)
    page = other.open(other.submit_consent(link, sub="mallory"))
    browser.open(link)

    finish_url = confirm_connection(oauth_tenant.create_client(), page).json()["finish_url"]

    assert parse_status(browser.open(finish_url)) == (422, "wrong_browser")
    # The consenting browser knows the confirmation code, but it is not valid as a ticket.
    confirmation = URL(page.headers["location"]).query["confirmation"]
    unconfirmed = str(URL(finish_url).with_query(ticket=confirmation))
    assert parse_status(other.open(unconfirmed)) == (410, "link_expired")
    assert oauth_tenant.list_statuses() == []


def test_without_verify_browser_confirmation_connects_immediately(oauth_tenant, browser):
    oauth_tenant.put_provider(return_url=RETURN_URL, verify_browser=False)
    oauth_tenant.put_provider(return_url=RETURN_URL)

    assert (
        browser.connect(oauth_tenant.create_link(), "ada", oauth_tenant.create_client()).json()[
            "status"
        ]
        == "connected"
    )


def test_provider_update_keeps_secret_and_options_unless_a_url_changes(
    oauth_tenant, browser, tools
):
    before = oauth_tenant.put_provider(authorize_params={"prompt": "consent"})
    required = {name: before[name] for name in ("authorize_url", "token_url", "client_id", "hosts")}
    path = "/v1/oauth/providers/login"

    assert oauth_tenant.api.put(path, **required) == before
    for name in ("token_url", "revoke_url", "client_id"):
        assert (
            request_status(oauth_tenant.api, "PUT", path, json=required | {name: tools.url})[0]
            == 422
        )
    assert (
        browser.connect(oauth_tenant.create_link(), "ada", oauth_tenant.create_client()).status_code
        == 200
    )
    assert oauth_tenant.api.put(path, **required | {"token_url": tools.url}, client_secret=None)


@pytest.mark.slow
def test_without_public_url_links_fail_and_imported_grants_work(make_stack, login):
    oauth_tenant = OAuthTenant(make_stack(public_url=None).create_tenant_env(), login)

    response = oauth_tenant.api.request("POST", "/v1/connections/login/link?user=ada")

    assert parse_status(response) == (409, "public_url_not_set")
    assert "WARMLOOP_PUBLIC_URL" in oauth_tenant.get_tool_output(oauth_tenant.start_run())
    oauth_tenant.import_grant(account="imported")
    assert "imported" in oauth_tenant.get_tool_output(oauth_tenant.start_run())


def test_link_used_by_another_user_creates_no_connection(oauth_tenant, browser):
    page = browser.open(browser.submit_consent(oauth_tenant.create_link("mallory"), sub="ada"))

    assert parse_status(confirm_connection(oauth_tenant.create_client("ada"), page)) == (
        403,
        "wrong_user",
    )
    assert (oauth_tenant.list_statuses("mallory"), oauth_tenant.list_statuses("ada")) == ([], [])


def test_callback_requires_the_browser_that_started_the_flow(stack, oauth_tenant, browser):
    callback_url = browser.submit_consent(oauth_tenant.create_link(), sub="mallory")
    other = Browser(stack)
    other.open(oauth_tenant.create_link())

    assert parse_status(other.open(callback_url)) == (422, "wrong_browser")
    assert oauth_tenant.list_statuses() == []


def test_a_code_from_another_attempt_fails_pkce(oauth_tenant, browser):
    other_code = URL(browser.submit_consent(oauth_tenant.create_link("bob"), sub="bob")).query[
        "code"
    ]
    callback_url = URL(browser.submit_consent(oauth_tenant.create_link(), sub="ada")).update_query(
        code=other_code
    )

    assert parse_status(
        confirm_connection(oauth_tenant.create_client(), browser.open(str(callback_url)))
    ) == (422, "exchange_failed")


def test_code_is_not_sent_to_a_different_provider(oauth_tenant, browser, tools):
    other_token_endpoint = tools.add("token")
    oauth_tenant.put_provider("other", token_url=other_token_endpoint.url)
    state = URL(browser.open(oauth_tenant.create_link(provider="other")).headers["location"]).query[
        "state"
    ]
    callback_url = URL(browser.submit_consent(oauth_tenant.create_link(), sub="ada")).update_query(
        state=state
    )

    assert parse_status(browser.open(str(callback_url))) == (410, "link_expired")
    assert other_token_endpoint.calls == []


def test_link_stays_valid_after_denial_and_is_single_use(oauth_tenant, browser):
    link = oauth_tenant.create_link()

    assert parse_status(browser.open(browser.submit_consent(link, action="deny"))) == (
        422,
        "consent_denied",
    )
    assert browser.connect(link, "ada", oauth_tenant.create_client()).status_code == 200
    assert parse_status(browser.open(link)) == (410, "link_used")
    oauth_tenant.api.delete("/v1/connections/login?user=ada")
    assert parse_status(browser.open(link)) == (410, "link_used")
    assert (
        browser.connect(oauth_tenant.create_link(), "ada", oauth_tenant.create_client()).status_code
        == 200
    )


def test_revocation_deletes_the_connection_and_calls_the_provider(oauth_tenant, login):
    tokens, ada = (
        oauth_tenant.import_grant(),
        create_user_client(oauth_tenant.api, "ada", oauth_tenant.agent),
    )

    ada.delete("/v1/connections/login")

    assert (ada.get("/v1/connections").data, login.revoked) == ([], [tokens.refresh_token])
    assert request_status(ada, "DELETE", "/v1/connections/login") == (404, "connection_not_found")
    assert oauth_tenant.wait_for_connection_required(oauth_tenant.start_run())


def test_import_requires_a_tenant_key_and_wakes_a_waiting_run(oauth_tenant):
    run, ada = (
        oauth_tenant.start_run(),
        create_user_client(oauth_tenant.api, "ada", oauth_tenant.agent),
    )
    oauth_tenant.wait_for_connection_required(run)

    by_user = request_status(ada, "PUT", "/v1/connections/login", json={"access_token": "a"})
    oauth_tenant.import_grant(account="imported")

    assert by_user == (403, "tenant_key_required")
    assert "imported" in oauth_tenant.get_tool_output(run)


def test_deleting_a_provider_or_erasing_a_user_deletes_connections(oauth_tenant):
    oauth_tenant.import_grant("ada")
    oauth_tenant.import_grant("bob")

    oauth_tenant.api.delete("/v1/users/ada/content")
    assert (oauth_tenant.list_statuses("ada"), oauth_tenant.list_statuses("bob")) == (
        [],
        ["connected"],
    )
    oauth_tenant.api.delete("/v1/oauth/providers/login")
    assert oauth_tenant.list_statuses("bob") == []
