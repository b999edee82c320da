"""Token refresh and invalid grants. See `auth/test_across_processes.py` for concurrent workers."""

from tests.harness import wait_until


def start_run_blocked_in_refresh(oauth_tenant):
    oauth_tenant.import_grant(expires_in=0)
    oauth_tenant.login.refresh_allowed.clear()
    run = oauth_tenant.start_run()
    wait_until(lambda: oauth_tenant.login.refreshes)
    return run


def test_a_rejected_token_is_refreshed_once_with_the_newest_refresh_token(oauth_tenant, login):
    oauth_tenant.import_grant(expires_in=0)
    oauth_tenant.set_tool_url(oauth_tenant.endpoint.enqueue_response(status=401).url)

    assert oauth_tenant.get_tool_output(oauth_tenant.start_run()) == "ok"
    assert len(set(login.refreshes)) == len(oauth_tenant.endpoint.calls) == 2


def test_an_api_that_rejects_every_token_causes_no_loop(oauth_tenant, login):
    oauth_tenant.import_grant()
    oauth_tenant.set_tool_url(oauth_tenant.endpoint.set_default_response(status=401).url)

    assert "401" in oauth_tenant.get_tool_output(oauth_tenant.start_run())
    assert (len(login.refreshes), len(oauth_tenant.endpoint.calls)) == (1, 2)


def test_invalid_grant_is_refreshed_once_and_runs_wait_for_reconnection(
    oauth_tenant, login, browser
):
    oauth_tenant.import_grant(expires_in=0)
    login.revoke_all("ada")
    links = {}
    for _ in range(2):
        run = oauth_tenant.start_run()
        links[run.id] = oauth_tenant.wait_for_connection_required(run).url

    assert (oauth_tenant.list_statuses(), len(login.refreshes)) == (["needs_reconnection"], 1)
    browser.connect(links[run.id], "again", oauth_tenant.create_client())
    assert ["again" in oauth_tenant.get_tool_output(id) for id in links] == [True, True]


def test_waiting_runs_link_stays_valid_after_import_of_an_expired_grant(oauth_tenant, browser):
    run = oauth_tenant.start_run()
    link = oauth_tenant.wait_for_connection_required(run).url
    oauth_tenant.import_grant(expires_in=0, refresh_token=None)
    wait_until(lambda: oauth_tenant.list_statuses() == ["needs_reconnection"])

    browser.connect(link, "again", oauth_tenant.create_client())

    assert "again" in oauth_tenant.get_tool_output(run)


def test_an_outage_of_the_provider_fails_the_call_but_keeps_the_grant(oauth_tenant, login):
    oauth_tenant.import_grant(expires_in=0)

    login.is_down = True
    assert "could not be refreshed" in oauth_tenant.get_tool_output(oauth_tenant.start_run())
    login.is_down = False
    assert '"ada"' in oauth_tenant.get_tool_output(oauth_tenant.start_run())


def test_a_late_refresh_failure_never_overwrites_a_newer_grant(oauth_tenant, login):
    run = start_run_blocked_in_refresh(oauth_tenant)
    login.revoke_all("ada")
    oauth_tenant.import_grant(account="newer")

    login.refresh_allowed.set()

    assert "newer" in oauth_tenant.get_tool_output(run)
    assert oauth_tenant.list_statuses() == ["connected"]


def test_refresh_that_completes_after_revocation_is_discarded(oauth_tenant, login):
    run = start_run_blocked_in_refresh(oauth_tenant)
    oauth_tenant.api.delete("/v1/connections/login?user=ada")

    login.refresh_allowed.set()

    assert oauth_tenant.wait_for_connection_required(run)
    assert oauth_tenant.list_statuses() == []


def test_cancelling_a_run_does_not_lose_the_rotated_token(oauth_tenant, login):
    oauth_tenant.api.cancel(start_run_blocked_in_refresh(oauth_tenant))

    login.refresh_allowed.set()

    assert '"ada"' in oauth_tenant.get_tool_output(oauth_tenant.start_run())
    assert len(login.refreshes) == 1


def test_empty_refresh_token_and_zero_expires_in_are_treated_as_absent(oauth_tenant, tools):
    token = tools.add("token", {"access_token": "fresh", "refresh_token": "", "expires_in": 0})
    oauth_tenant.put_provider(token_url=token.url)
    oauth_tenant.set_tool_url(oauth_tenant.endpoint.url)
    oauth_tenant.import_grant(expires_in=0)

    assert [oauth_tenant.get_tool_output(oauth_tenant.start_run()) for _ in range(2)] == [
        "ok",
        "ok",
    ]
    assert len(token.calls) == 1
