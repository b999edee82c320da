"""Clients for a tenant's backend and end users, and a real OIDC and OAuth server."""

import secrets
import threading
import warnings
from functools import cache
from operator import attrgetter
from typing import get_args

import oidc_provider_mock
import pytest
from authlib.deprecate import AuthlibDeprecationWarning
from authlib.oauth2 import OAuth2Request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import OpenIDCode
from werkzeug.serving import make_server
from werkzeug.test import Client
from werkzeug.wrappers import Request, Response
from yarl import URL

from app.auth.caller import Scope
from app.cli.dev.ports import HOST
from tests.harness import create_http_client
from tests.harness.records import parse_json

ALL_SCOPES = get_args(Scope)


def create_backend_client(tenant_env, tenant=None):
    """Return a client with all scopes for `tenant`, which defaults to the test's tenant."""
    return tenant_env.create_client(tenant or tenant_env.tenant, ALL_SCOPES)


def create_user_client(backend, user, *agents, **fields):
    token = backend.post("/v1/tokens", user=user, agents=agents, **fields).token
    return backend.with_key(token)


def request_status(client, method="GET", path="/v1/me", **options):
    return parse_status(client.request(method, path, **options))


def parse_status(response):
    """Return the status code and the error code, which is None for a success."""
    error_code = response.json()["error"]["code"] if response.is_error else None
    return response.status_code, error_code


@cache  # Generating its signing key is slow.
def _get_mock_app():
    return oidc_provider_mock.app(require_client_registration=True)


class LoginServer:
    """`oidc-provider-mock` behind a proxy that adds missing features.

    The proxy verifies PKCE, makes refresh tokens single-use, and adds a revocation endpoint.
    """

    def __init__(self):
        self._app = _get_mock_app()
        self._server = make_server(
            HOST, 0, Request.application(self._handle_request), threaded=True
        )
        self.url = f"http://{HOST}:{self._server.server_port}"
        self._http = create_http_client()
        self._challenges = {}
        self._refresh_tokens = {}  # Maps each unused proxy refresh token to the mock's token.
        self.secrets = []  # All issued tokens.
        self.refreshes = []
        self.revoked = []
        self.is_down = False
        self.refresh_allowed = threading.Event()
        self.refresh_allowed.set()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.refresh_allowed.set()
        self._server.shutdown()
        self._http.close()

    def register(self, redirect_uri, **fields):
        body = {"redirect_uris": [redirect_uri], **fields}
        return parse_json(self._post("/oauth2/clients", json=body).content)

    def sign_in(self, client, user):
        """Run the authorization code flow for `user` and return the token response."""
        verifier = secrets.token_urlsafe(48)
        common_params = {"redirect_uri": client.redirect_uris[0]}
        query = common_params | {
            "client_id": client.client_id,
            "response_type": "code",
            "scope": "openid email",
            "code_challenge": create_s256_code_challenge(verifier),
            "code_challenge_method": "S256",
        }
        redirect = self._post("/oauth2/authorize", params=query, data={"sub": user})
        code = URL(redirect.headers["location"]).query["code"]
        form = common_params | {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": verifier,
        }
        auth = client.client_id, client.client_secret
        return parse_json(self._post("/oauth2/token", data=form, auth=auth).content)

    def revoke_all(self, user):
        self._post(f"/users/{user}/revoke-tokens")

    def _post(self, path, **options):
        return self._http.post(self.url + path, **options)

    def _handle_request(self, request):
        body, form = request.get_data(), request.form.to_dict()
        if request.path == "/revoke":
            self.revoked.append(form["token"])
            return Response()
        if request.path == "/oauth2/token":
            return self._handle_token_request(request, form)
        response = self._forward(request, body)
        if request.args.get("code_challenge_method") == "S256" and response.location:
            code = URL(response.location).query.get("code")
            self._challenges[code] = request.args["code_challenge"]
        return response

    def _handle_token_request(self, request, form):
        if form["grant_type"] == "refresh_token":
            self.refreshes.append(form["refresh_token"])
            self.refresh_allowed.wait(30)
            if self.is_down:
                return Response(status=503)
            form["refresh_token"] = self._refresh_tokens.pop(form["refresh_token"], "used")
        elif self._challenges.get(form["code"]) != create_s256_code_challenge(
            form["code_verifier"]
        ):
            return Response('{"error": "invalid_grant"}', 400)
        response = self._forward(request, form)
        if response.status_code != 200:
            return response
        tokens = response.json
        refresh_token = secrets.token_urlsafe()
        self._refresh_tokens[refresh_token] = tokens.get("refresh_token") or form["refresh_token"]
        self.secrets += [tokens["access_token"], refresh_token]
        return Response(self._app.json.dumps(tokens | {"refresh_token": refresh_token}))

    def _forward(self, request, data):
        return Client(self._app).open(
            request.full_path,
            base_url=self.url,
            method=request.method,
            headers=[(name, value) for name, value in request.headers if name != "Content-Length"],
            data=data,
            buffered=True,
        )


def _patch_mock_for_authlib(monkeypatch):
    """`oidc-provider-mock` 0.4.8 is written for Authlib before 1.10."""
    register_hooks = OpenIDCode.__call__

    def register_hooks_for_code_grant(extension, grant):
        if grant.GRANT_TYPE == "authorization_code":
            register_hooks(extension, grant)

    warnings.simplefilter("ignore", AuthlibDeprecationWarning)  # Until the test ends.
    monkeypatch.setattr(OpenIDCode, "__call__", register_hooks_for_code_grant)
    for name in ("redirect_uri", "data"):
        getter = property(attrgetter(f"payload.{name}"))
        monkeypatch.setattr(OAuth2Request, name, getter, raising=False)


@pytest.fixture
def login(monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    _patch_mock_for_authlib(monkeypatch)
    with LoginServer() as server:
        yield server
