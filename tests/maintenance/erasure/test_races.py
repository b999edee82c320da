"""Requests and background work that run concurrently with an erasure leave no user data."""

import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs

import pytest
from yarl import URL

from app.simulator.client import Fault, filler
from tests.auth.end_users.support import parse_status
from tests.caching.test_refreshes import BACKDATE_SESSIONS_SQL, HISTORY, REFRESH_DUE_SECONDS
from tests.harness import generate_unique_id, wait_until
from tests.harness.invariants import find_ledger_mismatches, get_cost_records
from tests.harness.replies import build_tool_use_reply, start_paused_run
from tests.maintenance.erasure.support import erase_user, import_grant, put_provider
from tests.maintenance.retention.support import find_text_locations


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def get_revoked_tokens(endpoint):
    return [parse_qs(call.body.decode())["token"][0] for call in endpoint.calls]


@pytest.mark.parametrize("scope", ["session", "user", "tenant"])
def test_concurrent_turns_do_not_prevent_transcript_erasure(
    stack, tenant_env, api, agent, pool, scope
):
    text, is_done = generate_unique_id("text"), threading.Event()
    turn = {"user": "ann", "session_id": "chat"}
    start_paused_run(tenant_env, text, input=text, **turn)
    client, path = {
        "session": (api, "/v1/sessions/chat"),
        "user": (api, "/v1/users/ann/content"),
        "tenant": (tenant_env.admin, f"/v1/admin/tenants/{tenant_env.tenant}/content"),
    }[scope]

    def send_turns():
        while not is_done.is_set():
            api.start_run(agent, **turn)

    senders = [pool.submit(send_turns) for _ in range(2)]
    try:
        wait_until(lambda: api.get("/v1/sessions/chat").run_count > 2)
        client.delete(path)
    finally:
        is_done.set()

    for sender in senders:
        sender.result()
    assert find_text_locations(stack, text) == set()
    erase_user(api, "ann")
    assert [record.id for record in get_cost_records(tenant_env) if record.ended_at is None] == []


def test_data_created_during_an_erasure_is_erased(stack, tenant_env, api, agent, tools, pool):
    user, text = generate_unique_id("ann"), generate_unique_id("text")
    provider = tools.add("oauth").enqueue_response(hang=True)
    put_provider(api, provider)
    import_grant(api, user, "first")
    erasure = pool.submit(erase_user, api, user)
    provider.wait_for_calls()

    api.run(agent, text, user=user)
    api.call("PUT", "/v1/files/late.txt", params={"user": user}, content=text)
    import_grant(api, user, "second")
    provider.release()

    assert erasure.result() == {"sessions": 1}
    assert find_text_locations(stack, user, text) == set()
    assert get_revoked_tokens(provider) == ["first", "second"]
    assert find_ledger_mismatches(get_cost_records(tenant_env), tenant_env.model.calls()) == []


@pytest.mark.parametrize("path", ["/v1/files/slow.txt", "/v1/connections/crm"])
def test_upload_that_completes_after_the_erasure_is_rejected(stack, api, tools, pool, path):
    user, is_started, is_erased = generate_unique_id("ann"), threading.Event(), threading.Event()
    put_provider(api, tools.add("oauth"))

    def stream_body():
        yield b'{"access_token":'
        is_started.set()
        is_erased.wait(20)
        yield b'"token"}'

    upload = pool.submit(api.request, "PUT", path, params={"user": user}, content=stream_body())
    is_started.wait(20)
    api.get("/v1/me")  # After this response, the server has read the upload's headers.
    try:
        erase_user(api, user)
    finally:
        is_erased.set()

    assert parse_status(upload.result()) == (409, "user_erased")
    assert find_text_locations(stack, user) == set()
    assert api.request("PUT", path, params={"user": user}, json={"access_token": "a"}).is_success


def test_link_created_before_the_erasure_is_expired(stack, api, tools):
    put_provider(api, tools.add("oauth"))
    link = URL(api.post("/v1/connections/crm/link?user=ann").url)

    erase_user(api, "ann")

    assert parse_status(stack.create_client(None).request("GET", link.raw_path_qs)) == (
        410,
        "link_expired",
    )


def test_a_token_refreshed_during_the_erasure_is_revoked(tenant_env, api, tools):
    revocation = tools.add("revoke")
    token = tools.add("token", {"access_token": "a", "refresh_token": "new"}, hang=True)
    put_provider(api, token, revoke_url=revocation.url)
    import_grant(api, "ann", "expired", refresh_token="old")
    lookup = tools.add(status=401)
    tenant_env.model.script(build_tool_use_reply(lookup))
    api.start_run(tenant_env.put_agent(tools=[lookup.tool(connection="crm")]), user="ann")
    token.wait_for_calls()

    erase_user(api, "ann")
    token.release()

    revocation.wait_for_calls(2)
    assert get_revoked_tokens(revocation) == ["old", "new"]
    assert api.get("/v1/connections", user="ann").data == []


def test_a_cache_refresh_that_closes_after_the_erasure_is_billed_to_the_pseudonym(
    stack, tenant_env, api, model
):
    user = generate_unique_id("ann")
    api.run(
        tenant_env.put_agent(system=filler(2000)), HISTORY, user=user, session_id=f"{user}-chat"
    )
    model.script(Fault(kind="hang"))
    model.advance(REFRESH_DUE_SECONDS)
    stack.sql(BACKDATE_SESSIONS_SQL, {"seconds": REFRESH_DUE_SECONDS, "tenant": tenant_env.tenant})
    wait_until(lambda: len(model.calls()) == 2)

    erase_user(api, user)
    assert api.calls(purpose="refresh") == []
    model.release()

    (refresh,) = wait_until(lambda: api.calls(purpose="refresh"))
    assert refresh.user == api.calls(purpose="step")[0].user
    assert find_text_locations(stack, user) == set()
