"""The requests, successes and errors that common OAuth providers document."""

import base64
import json
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from app.connections.token_response import InvalidGrantError, parse_token_response
from app.outbound.client import OutboundError, OutboundResponse
from tests.auth.end_users.support import parse_status
from tests.connections.support import confirm_connection

FORM = "application/x-www-form-urlencoded"
TOKENS = {"access_token": "access-1", "refresh_token": "refresh-1", "expires_in": 3600}
REFRESHED = {"access_token": "access-2", "refresh_token": "refresh-2", "expires_in": 3600}
SECRET_IN_BODY = {"auth_method": "client_secret_post"}


@dataclass
class ProviderCase:
    registration: dict
    expected_query: dict
    code_response: dict | str
    refresh_response: dict | str
    invalid_grant: tuple
    invalid_client: tuple
    expected_content_type: str = FORM
    authorize_query: dict = field(default_factory=dict)


def build_error(code, description=""):
    return {"error": code, "error_description": description}


PROVIDER_CASES = {
    "google": ProviderCase(
        {
            "scopes": ["openid", "https://g.example/a"],
            "authorize_params": {"access_type": "offline"},
        },
        {"scope": "openid https://g.example/a", "access_type": "offline"},
        TOKENS | {"token_type": "Bearer", "id_token": "not.a.jwt"},
        {"access_token": "access-2", "expires_in": 3599},
        (400, build_error("invalid_grant", "Token has been expired or revoked.")),
        (401, build_error("unauthorized_client", "Unauthorized")),
    ),
    "microsoft": ProviderCase(
        SECRET_IN_BODY | {"scopes": ["offline_access", "User.Read"]},
        {"scope": "offline_access User.Read"},
        TOKENS | {"expires_in": "3599", "ext_expires_in": "3599"},
        REFRESHED,
        (400, build_error("interaction_required", "AADSTS50076: use multi-factor authentication")),
        (401, build_error("invalid_client", "AADSTS7000215: Invalid client secret provided.")),
    ),
    "slack user": ProviderCase(
        {"scopes": [], "authorize_params": {"user_scope": ",".join(["search:read"] * 30)}},
        {"user_scope": ",".join(["search:read"] * 30)},
        {"ok": True, "authed_user": TOKENS | {"id": "U1", "token_type": "user"}},
        REFRESHED | {"ok": True, "token_type": "user"},
        (200, {"ok": False, "error": "invalid_refresh_token"}),
        (200, {"ok": False, "error": "bad_client_secret"}),
    ),
    "slack user and bot": ProviderCase(
        {"scopes": ["chat:write", "commands"], "scope_separator": ","},
        {"scope": "chat:write,commands"},
        {"ok": True, "access_token": "bot", "refresh_token": "bot", "authed_user": TOKENS},
        REFRESHED | {"ok": True},
        (200, {"ok": False, "error": "token_revoked"}),
        (200, {"ok": False, "error": "invalid_client_id"}),
    ),
    "atlassian": ProviderCase(
        SECRET_IN_BODY
        | {"body_format": "json", "authorize_params": {"audience": "api.atlassian.com"}},
        {"scope": "openid", "audience": "api.atlassian.com"},
        TOKENS,
        REFRESHED,
        (403, build_error("unauthorized_client", "refresh_token is invalid")),
        (401, build_error("access_denied", "Unauthorized")),
        "application/json",
    ),
    "github": ProviderCase(
        SECRET_IN_BODY | {"scopes": ["repo", "read:user"]},
        {"scope": "repo read:user"},
        urlencode(TOKENS | {"scope": "repo,read:user", "token_type": "bearer"}),
        urlencode(REFRESHED),
        (200, "error=bad_refresh_token&error_description=The+refresh+token+is+incorrect"),
        (200, build_error("incorrect_client_credentials", "The client_secret is incorrect.")),
    ),
    "notion": ProviderCase(
        {"scopes": [], "body_format": "json"},
        {"owner": "user"},
        {"access_token": "access-1", "refresh_token": "refresh-1", "owner": {"user": {"id": "u"}}},
        {"access_token": "access-2", "refresh_token": "refresh-2", "workspace_icon": None},
        (400, {"object": "error", "status": 400, "code": "invalid_grant", "message": "Invalid"}),
        (401, {"error": "invalid_client"}),
        "application/json",
        authorize_query={"client_id": "id", "response_type": "code", "owner": "user"},
    ),
    "hubspot": ProviderCase(
        SECRET_IN_BODY | {"scopes": ["oauth", "crm.objects.contacts.read"]},
        {"scope": "oauth crm.objects.contacts.read"},
        TOKENS | {"token_type": "bearer", "hub_id": 1, "scopes": ["oauth"]},
        REFRESHED,
        (400, {"status": "BAD_REFRESH_TOKEN", "message": "missing or unknown refresh token"}),
        (400, {"status": "BAD_CLIENT_SECRET", "message": "missing or invalid client secret"}),
    ),
}


class MockProvider:
    def __init__(self, oauth_tenant, browser, authorize_query=None, **registration):
        self._oauth_tenant, self._browser = oauth_tenant, browser
        tools = oauth_tenant.tenant_env.stack.tools
        self.token_endpoint = tools.add("token")
        oauth_tenant.put_provider(
            authorize_url=str(URL(tools.add("authorize").url).with_query(authorize_query)),
            token_url=self.token_endpoint.url,
            client_id="id",
            client_secret="secret",
            **registration,
        )
        oauth_tenant.set_tool_url(oauth_tenant.endpoint.url)

    def enqueue_response(self, body, status=200):
        headers = {"Content-Type": FORM} if isinstance(body, str) else {}
        self.token_endpoint.enqueue_response(body, status=status, headers=headers)

    def open_link(self):
        return URL(
            self._browser.open(self._oauth_tenant.create_link()).headers["location"], encoded=True
        )

    def open_callback(self, consent_url, **params):
        query = consent_url.query
        callback_url = URL(query["redirect_uri"]).with_query(state=query["state"], **params)
        return self._browser.open(str(callback_url))

    def give_consent(self, response):
        self.enqueue_response(response)
        consent_url = self.open_link()
        confirm_connection(
            self._oauth_tenant.create_client(), self.open_callback(consent_url, code="a/code")
        ).raise_for_status()
        return consent_url

    def start_run_with_refresh(self, body, status=200):
        self.enqueue_response(body, status)
        self._oauth_tenant.endpoint.enqueue_response(status=401)
        return self._oauth_tenant.start_run()

    def get_request_fields(self, index):
        call = self.token_endpoint.calls[index]
        is_form = call.headers["Content-Type"] == FORM
        return dict(parse_qsl(call.body.decode())) if is_form else json.loads(call.body)


def list_bearer_tokens(oauth_tenant):
    return [
        call.headers["Authorization"].removeprefix("Bearer ")
        for call in oauth_tenant.endpoint.calls
    ]


@pytest.mark.parametrize("case", PROVIDER_CASES.values(), ids=PROVIDER_CASES)
def test_grant_is_issued_refreshed_retained_and_invalidated(case, oauth_tenant, browser):
    provider = MockProvider(oauth_tenant, browser, case.authorize_query, **case.registration)

    consent_url = provider.give_consent(case.code_response)
    standard = {"client_id", "response_type", "redirect_uri", "state"}
    standard |= {"code_challenge", "code_challenge_method"}
    extra = [item for item in consent_url.query.items() if item[0] not in standard]
    assert sorted(extra) == sorted(case.expected_query.items())
    assert len(consent_url.query) == len(standard) + len(extra)
    assert "+" not in consent_url.raw_query_string

    assert (
        oauth_tenant.get_tool_output(provider.start_run_with_refresh(case.refresh_response)) == "ok"
    )
    assert list_bearer_tokens(oauth_tenant) == ["access-1", "access-2"]
    assert provider.get_request_fields(0)["code"] == "a/code"
    assert provider.get_request_fields(1)["refresh_token"] == "refresh-1"
    for index, call in enumerate(provider.token_endpoint.calls):
        credentials = call.headers.get("Authorization"), provider.get_request_fields(index)
        assert call.headers["Content-Type"] == case.expected_content_type
        if "auth_method" in case.registration:
            assert (credentials[0], credentials[1]["client_secret"]) == (None, "secret")
        else:
            assert credentials[0] == f"Basic {base64.b64encode(b'id:secret').decode()}"

    status, body = case.invalid_client
    assert "could not be refreshed" in oauth_tenant.get_tool_output(
        provider.start_run_with_refresh(body, status)
    )
    assert oauth_tenant.list_statuses() == ["connected"]

    status, body = case.invalid_grant
    assert oauth_tenant.wait_for_connection_required(
        provider.start_run_with_refresh(body, status)
    ).url
    assert oauth_tenant.list_statuses() == ["needs_reconnection"]


def parse_body(status, body):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return parse_token_response(OutboundResponse(status, "", None, content))


@pytest.mark.parametrize(
    ("status", "body", "invalidates_grant"),
    [
        (403, build_error("invalid_grant", "Unknown or invalid refresh token."), True),
        (400, build_error("invalid_grant", "It was issued to another client."), True),
        (400, build_error("consent_required"), True),
        (401, build_error("login_required"), True),
        (400, build_error("invalid_request", "The refresh token has been revoked"), True),
        (400, {"error": "refresh_token_expired"}, True),
        (400, {"error": {"code": "invalid_grant", "message": "Expired"}}, True),
        (400, {"category": "VALIDATION_ERROR", "message": "Invalid refresh token"}, True),
        (400, {"status": "BAD_HUB", "message": "missing or unknown hub id"}, True),
        (200, {"ok": False, "error": "account_inactive"}, True),
        (400, build_error("invalid_grant", "Invalid client secret"), False),
        (401, build_error("invalid_client", "Invalid refresh token"), False),
        (403, build_error("unauthorized_client", "Grant type 'refresh_token' is invalid"), False),
        (400, build_error("unauthorized_client", "AADSTS700016: Application not found"), False),
        (400, build_error("invalid_request", "refresh_token is missing"), False),
        (400, build_error("invalid_scope"), False),
        (400, build_error("temporarily_unavailable"), False),
        (200, {"ok": False, "error": "ratelimited"}, False),
        (200, {"ok": False, "error": "invalid_auth"}, False),
        (429, build_error("invalid_grant"), False),
        (503, build_error("server_error", "refresh token not found"), False),
        (403, b"<html>Invalid refresh token</html>", False),
        (401, b"", False),
    ],
)
def test_only_grant_errors_invalidate_the_grant(status, body, invalidates_grant):
    with pytest.raises(OutboundError) as raised:
        parse_body(status, body)

    assert isinstance(raised.value, InvalidGrantError) == invalidates_grant


FIELD_NAMES = st.sampled_from(
    [*TOKENS, "authed_user", "id_token", "owner", "user", "id", "error", "code", "message"]
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("a.W10.c"),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(FIELD_NAMES, values),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(FIELD_NAMES, JSON_VALUES) | st.binary())
def test_any_response_gives_a_token_or_a_short_error(body):
    try:
        result = parse_body(200, body).access_token
    except OutboundError as error:
        result = str(error)

    assert result.isascii()
    assert result.isprintable()


def build_id_token(subject):
    payload = base64.urlsafe_b64encode(json.dumps({"sub": subject}).encode()).decode()
    return {"id_token": f"e30.{payload.rstrip('=')}.c2ln"} if subject else {}


@pytest.mark.parametrize(("first", "second"), [("a", "a"), (None, None), (None, "a")])
def test_a_second_consent_without_a_refresh_token_keeps_the_first(
    oauth_tenant, browser, first, second
):
    provider = MockProvider(oauth_tenant, browser)
    provider.give_consent(TOKENS | build_id_token(first))
    provider.give_consent({"access_token": "second"} | build_id_token(second))

    assert (
        oauth_tenant.get_tool_output(
            provider.start_run_with_refresh(REFRESHED | build_id_token(first))
        )
        == "ok"
    )
    assert list_bearer_tokens(oauth_tenant) == ["second", "access-2"]
    assert provider.get_request_fields(-1)["refresh_token"] == "refresh-1"


@pytest.mark.parametrize(("first", "request_count"), [("a", 2), (None, 3)])
def test_a_consent_to_another_account_never_reverts_to_the_first(
    oauth_tenant, browser, first, request_count
):
    provider = MockProvider(oauth_tenant, browser)
    provider.give_consent(TOKENS | build_id_token(first))
    provider.give_consent({"access_token": "second"} | build_id_token("b"))

    assert oauth_tenant.wait_for_connection_required(
        provider.start_run_with_refresh(REFRESHED | build_id_token("a"))
    )
    assert list_bearer_tokens(oauth_tenant) == ["second"]
    assert len(provider.token_endpoint.calls) == request_count


def test_an_import_keeps_the_refresh_token_unless_it_is_null(oauth_tenant, browser):
    provider = MockProvider(oauth_tenant, browser)
    provider.give_consent(TOKENS)

    oauth_tenant.api.put("/v1/connections/login?user=ada", access_token="imported")
    assert oauth_tenant.get_tool_output(provider.start_run_with_refresh(REFRESHED)) == "ok"

    oauth_tenant.api.put(
        "/v1/connections/login?user=ada", access_token="imported", refresh_token=None
    )
    assert oauth_tenant.wait_for_connection_required(provider.start_run_with_refresh(REFRESHED))


def test_a_failed_consent_or_exchange_names_the_providers_error_code(oauth_tenant, browser):
    provider = MockProvider(oauth_tenant, browser)
    provider.enqueue_response(build_error("bad_verification_code", "a/code is incorrect"))

    denied = provider.open_callback(provider.open_link(), error="invalid_scope")
    failed = confirm_connection(
        oauth_tenant.create_client(), provider.open_callback(provider.open_link(), code="a/code")
    )

    assert (parse_status(denied), parse_status(failed)) == (
        (422, "consent_denied"),
        (422, "exchange_failed"),
    )
    assert "invalid_scope" in denied.text
    assert "bad_verification_code" in failed.text
    assert "a/code" not in failed.text
