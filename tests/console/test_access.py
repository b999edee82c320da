"""Console sign-in, authorization, CSRF protection and security headers."""

import re
import subprocess
import sys

import pytest

from app.console.application import PAGES
from app.console.login_sessions import LoginCookie
from app.core.cipher import Cipher
from tests.console.support import XSS_PAYLOAD
from tests.harness.environment import build_process_environment

COOKIE = "warmloop_console"
TENANT_PAGES = ["playground", "runs", "approvals", "agents", "prompts", "usage", "cache"]
OPERATOR_PAGES = ["capacity", "planner", "tenants", "accounts"]


def list_paths(method):
    """Return all `method` paths except sign-in and sign-out, with "a" for each path parameter."""
    routes = (route for page in PAGES for route in page.router.routes if method in route.methods)
    paths = (re.sub(r"{\w+}", "a", f"/console{route.path}") for route in routes)
    return [path for path in paths if "/sign-" not in path]


def list_menu_items(console):
    page = console.get(console.get("/console").response.headers["location"])
    menu = page.source.partition("<nav")[2].partition("</nav>")[0]
    return re.findall(r'href="/console/(\w+)"', menu)


def test_key_is_stored_only_in_an_encrypted_cookie(open_console, api):
    console = open_console()

    result = console.post("/console/sign-in", key=f" {api.key}\n").response

    value, *flags = result.headers["set-cookie"].split("; ")
    assert set(flags) == {"HttpOnly", "Max-Age=43200", "Path=/console", "SameSite=strict"}
    assert api.key not in value + result.headers["location"]
    for name in TENANT_PAGES:
        page = console.get(f"/console/{name}")
        assert (page.status, api.key in page.source) == (200, False)


def test_the_cookie_is_secure_when_the_browser_is_on_https(open_console, api):
    behind_tls = {"Origin": "https://agents.example", "Sec-Fetch-Site": "same-origin"}

    result = open_console().post("/console/sign-in", behind_tls, key=api.key).response

    assert "Secure" in result.headers["set-cookie"].split("; ")


@pytest.mark.parametrize("key", ["", "wl_wrong", "clé\0🔑"])
def test_invalid_key_is_rejected_and_not_echoed(open_console, key):
    page = open_console().post("/console/sign-in", key=key)

    assert (page.status, page.get_form("/console/sign-in").fields) == (401, {"key": [""]})
    assert "not known here" in page.text
    assert "set-cookie" not in page.response.headers


def test_tokens_do_not_sign_in(open_console, tenant_env, agent):
    api = tenant_env.create_client(tenant_env.tenant, ["tokens:write", "runs:write", "runs:read"])
    user_token = api.post("/v1/tokens", user="ann", agents=[agent], scopes=["runs:read"]).token
    run_token = api.post(f"/v1/runs/{api.start_run(agent).id}/token").token

    for token in (user_token, run_token):
        assert "Sign in with a key" in open_console().post("/console/sign-in", key=token).text


def test_every_route_requires_sign_in(open_console):
    other_console = open_console()

    assert {other_console.get(path).status for path in list_paths("GET")} == {303}
    assert {other_console.post(path).status for path in list_paths("POST")} == {401}


def test_sign_in_redirects_to_the_requested_page(open_console, api):
    console = open_console()
    page = console.get(console.get("/console/runs", q="a b&c").response.headers["location"])

    result = console.submit(page, page.forms[0].action, key=api.key).response

    assert result.headers["location"] == "/console/runs?q=a+b%26c"


@pytest.mark.parametrize("next", ["//elsewhere.example", "https://elsewhere.example", "/v1/me"])
def test_sign_in_prevents_open_redirects(open_console, api, next):
    result = open_console().post(f"/console/sign-in?next={next}", key=api.key).response

    assert result.headers["location"] == "/console"


def test_revoking_the_key_ends_the_login_session(console, tenant_env, api, admin):
    assert console.get("/console/runs").status == 200

    admin.delete(f"/v1/admin/tenants/{tenant_env.tenant}/keys/{api.get('/v1/me').key_id}")

    assert console.get("/console/runs").status == 303
    assert "Your sign-in has ended" in console.post("/console/prompts", id="a", text="b").text


def get_status_with_cookie(open_console, cookie):
    console = open_console()
    console.http.cookies.set(COOKIE, cookie)
    return console.get("/console/runs").status


def test_forged_or_expired_cookie_is_rejected(stack, open_console, console):
    cookie = console.http.cookies[COOKIE]
    sign_in = Cipher(build_process_environment(stack.settings)["WARMLOOP_SECRET_KEY"]).unseal(
        LoginCookie, cookie
    )
    assert get_status_with_cookie(open_console, cookie) == 200
    assert get_status_with_cookie(open_console, Cipher("x" * 32).seal(sign_in)) == 303

    stack.sql("UPDATE sign_ins SET expires_at = now() WHERE id = %(id)s", {"id": sign_in.id})

    assert get_status_with_cookie(open_console, cookie) == 303


def test_cookie_does_not_authenticate_api_requests(console):
    cookie = {"Cookie": f"{COOKIE}={console.http.cookies[COOKIE]}"}

    assert console.http.get("/v1/me", headers=cookie).status_code == 401


def test_sign_out_invalidates_only_its_own_login_session(open_console, console, api):
    copy, other_login = console.http.cookies[COOKIE], open_console(api.key)

    console.submit(console.get("/console/runs"), "/console/sign-out")

    assert COOKIE not in console.http.cookies
    assert get_status_with_cookie(open_console, copy) == 303
    assert other_login.get("/console/runs").status == 200


def test_second_sign_in_invalidates_the_previous_login_session(open_console, console, api):
    first = console.http.cookies[COOKIE]

    console.post("/console/sign-in", key=api.key)

    assert (get_status_with_cookie(open_console, first), console.get("/console/runs").status) == (
        303,
        200,
    )


def test_sign_out_closes_an_open_stream(console, api, approval_agent):
    run = api.start_run(approval_agent)

    with console.http.stream("GET", f"/console/runs/{run.id}/events") as stream:
        console.post("/console/sign-out")
        shown = stream.read()

    assert b"run.created" in shown
    assert api.get_run(run.id).status == "waiting"


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "https://elsewhere.example"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
    ids=str,
)
def test_cross_site_posts_are_rejected(operator, admin, headers):
    paths = [*list_paths("POST"), "/console/sign-in", "/console/sign-out"]

    assert {operator.post(path, headers, key=admin.key).status for path in paths} == {403}


def test_every_response_has_security_headers(operator, open_console):
    pages = [operator.get(f"/console/{name}") for name in ("usage", "usage.csv", "nothing")]

    for page in [*pages, open_console().get("/console/sign-in"), operator.post("/console/tenants")]:
        headers = page.response.headers
        policy = headers["content-security-policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert "unsafe" not in policy
        assert "no-store" in headers["cache-control"]
        assert headers["x-content-type-options"] == "nosniff"


def test_menu_shows_only_authorized_pages(open_console, tenant_env, console, operator):
    def open_with_scopes(*scopes):
        return open_console(tenant_env.create_client(scopes=scopes).key)

    assert list_menu_items(operator) == [*TENANT_PAGES, *OPERATOR_PAGES, "audit"]
    assert list_menu_items(console) == TENANT_PAGES
    assert list_menu_items(open_with_scopes("usage:read", "settings:write")) == [
        "usage",
        "cache",
        "audit",
    ]
    assert "open no page" in open_with_scopes("files:read").get("/console").text


def test_pages_hidden_from_the_menu_return_403(open_console, tenant_env):
    console = open_console(tenant_env.create_client(scopes=["files:read"]).key)
    fields = {"id": "a", "text": "a", "agent": "a", "input": "a", "scopes": "runs:read"}
    params = {"from": 1, "to": 1}

    reads = {path: console.get(path, **params).status for path in list_paths("GET")}
    writes = {path: console.post(path, **fields).status for path in list_paths("POST")}

    assert reads == dict.fromkeys(reads, 403)
    assert writes == dict.fromkeys(writes, 403)


def test_tenant_cannot_access_another_tenants_data(open_console, tenant_env, api, approval_agent):
    run = api.wait_for(api.start_run(approval_agent, "Confidential"), "waiting")
    other_console = open_console(tenant_env.create_client().key)

    for path in (f"/console/runs/{run.id}", f"/console/runs/{run.id}/events"):
        assert other_console.get(path).status == 404
    assert other_console.post(f"/console/runs/{run.id}/cancel").status == 404
    approval = f"/console/approvals/{api.list_approvals()[0].id}"
    assert other_console.post(approval, decision="approve").status == 404
    for name in ("runs", "approvals", "usage", "cache", "playground"):
        page = other_console.get(
            f"/console/{name}", tenant=tenant_env.tenant, session=run.session_id
        )
        assert not re.search(f"Confidential|{run.id}|refund", page.source)
    assert "No calls" in other_console.get("/console/usage", tenant=tenant_env.tenant).text


def test_query_parameters_are_html_escaped(operator):
    params = dict.fromkeys(["tenant", "agent", "user", "model", "q", "next", "path"], XSS_PAYLOAD)

    for section in [*TENANT_PAGES, *OPERATOR_PAGES, "audit", "sign-in"]:
        for extra_params in (
            {},
            {"session": XSS_PAYLOAD, "session_id": XSS_PAYLOAD, "period": XSS_PAYLOAD},
        ):
            page = operator.get(f"/console/{section}", **params, **extra_params)
            assert page.status in (200, 422), section
            assert not page.find_all("img", src="x"), section


def test_unknown_path_shows_an_error_page(operator):
    for path, status in [("nothing", 404), ("runs/run_0", 404), ("runs/a%3Fb", 422)]:
        page = operator.get(f"/console/{path}")
        assert (page.status, "Go to the start" in page.text) == (status, True)


def test_console_dependencies_are_imported_lazily():
    script = "import sys, app.server; print({'jinja2', 'pygal'} & sys.modules.keys())"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
