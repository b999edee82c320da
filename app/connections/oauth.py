"""The OAuth client. Authlib builds the requests, and `Outbound` sends them."""

import time
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_token_request
from authlib.oauth2.rfc7009 import prepare_revoke_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from pydantic import Field

from app.backend import Backend
from app.connections.models import OAuthProvider
from app.connections.schemas import TokenResponse
from app.connections.token_response import InvalidGrantError, parse_token_response
from app.core.cipher import Sealed
from app.core.errors import Conflict
from app.core.sanitize import dumps
from app.outbound.client import OutboundError, OutboundResponse

CALLBACK_PATH = "/v1/oauth/callback"
EXCHANGE_TIMEOUT_SECONDS = 15

_REFRESH_MARGIN_SECONDS = 60
_FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}


class OAuthGrant(Sealed):
    purpose = "Grant"

    access_token: str = Field(repr=False)
    refresh_token: str | None = Field(repr=False)
    stale_at: float | None
    account_id: str | None = None
    """The account at the provider, if a token response has identified it."""

    @classmethod
    def from_tokens(cls, tokens: TokenResponse, account_id: str | None = None) -> OAuthGrant:
        stale_at = None
        if tokens.expires_in is not None:
            fresh_seconds = max(tokens.expires_in - _REFRESH_MARGIN_SECONDS, tokens.expires_in / 2)
            stale_at = time.time() + fresh_seconds
        return cls(
            access_token=tokens.access_token,
            refresh_token=tokens.refresh_token,
            stale_at=stale_at,
            account_id=account_id,
        )

    def conflicts_with(self, other: OAuthGrant) -> bool:
        """Return whether this grant and `other` are known to be for different accounts."""
        return bool(self.account_id and other.account_id and self.account_id != other.account_id)

    def inherit_refresh_token(self, previous: OAuthGrant) -> None:
        """Some providers, such as Google, issue a refresh token only at the first consent."""
        if self.refresh_token is None and not self.conflicts_with(previous):
            self.refresh_token = previous.refresh_token

    @property
    def is_stale(self) -> bool:
        return self.stale_at is not None and self.stale_at <= time.time()


def build_authorization_url(
    backend: Backend, provider: OAuthProvider, state: str, verifier: str
) -> str:
    url = urlsplit(provider.authorize_url)
    # A URL copied from a provider's dashboard may have these parameters. A duplicate is an error.
    params = dict(parse_qsl(url.query, keep_blank_values=True)) | provider.authorize_params
    params |= {
        "response_type": "code",
        "client_id": provider.client_id,
        "redirect_uri": build_callback_url(backend, provider),
        "state": state,
        "code_challenge": create_s256_code_challenge(verifier),
        "code_challenge_method": "S256",
    }
    if provider.scopes:
        params["scope"] = provider.scope_separator.join(provider.scopes)
    return url._replace(query=urlencode(params, quote_via=quote)).geturl()


async def exchange_code(
    backend: Backend, provider: OAuthProvider, code: str, verifier: str
) -> OAuthGrant:
    form = prepare_token_request(
        "authorization_code",
        redirect_uri=build_callback_url(backend, provider),
        code=code,
        code_verifier=verifier,
    )
    return await _request_grant(backend, provider, form)


async def refresh(backend: Backend, provider: OAuthProvider, grant: OAuthGrant) -> OAuthGrant:
    if grant.refresh_token is None:
        raise InvalidGrantError("the grant cannot be refreshed")
    form = prepare_token_request("refresh_token", refresh_token=grant.refresh_token)
    new_grant = await _request_grant(backend, provider, form)
    if new_grant.conflicts_with(grant):
        raise InvalidGrantError("the refresh token was inherited from a consent to another account")
    new_grant.inherit_refresh_token(grant)
    new_grant.account_id = new_grant.account_id or grant.account_id
    return new_grant


async def revoke(backend: Backend, provider: OAuthProvider, grant: OAuthGrant) -> str | None:
    """Return the cause of a failure, or None. Callers delete the stored grant in either case."""
    if not provider.revoke_url:
        return "it has no `revoke_url`"
    form, _ = prepare_revoke_token_request(grant.refresh_token or grant.access_token)
    try:
        response = await _post_form(backend, provider, provider.revoke_url, form)
    except OutboundError as error:
        return str(error)
    return None if response.ok else f"it returned HTTP {response.status}"


def get_public_url(backend: Backend) -> str:
    if backend.settings.public_url is None:
        raise Conflict(
            "public_url_not_set",
            "An OAuth link needs WARMLOOP_PUBLIC_URL. The operator must set it, on the API and the "
            "workers, to the URL at which users' browsers reach the API.",
        )
    return backend.settings.public_url


def build_callback_url(backend: Backend, provider: OAuthProvider) -> str:
    """Each provider has its own URL, so that it never receives a code that another one issued."""
    return f"{get_public_url(backend)}{CALLBACK_PATH}/{provider.tenant_id}/{provider.id}"


async def _request_grant(backend: Backend, provider: OAuthProvider, form: str) -> OAuthGrant:
    tokens = parse_token_response(await _post_form(backend, provider, provider.token_url, form))
    return OAuthGrant.from_tokens(tokens, tokens.account_id)


async def _post_form(
    backend: Backend, provider: OAuthProvider, url: str, form: str
) -> OutboundResponse:
    secret = None
    if provider.encrypted_client_secret:
        secret = backend.cipher.decrypt(provider.encrypted_client_secret)
    client = ClientAuth(provider.client_id, secret, provider.auth_method if secret else "none")
    url, headers, body = client.prepare("POST", url, dict(_FORM_HEADERS), form)
    if provider.body_format == "json":
        headers["Content-Type"] = "application/json"
        body = dumps(dict(parse_qsl(body)))
    return await backend.outbound.fetch(
        "POST",
        url,
        body=body.encode(),
        headers=headers,
        timeout_seconds=EXCHANGE_TIMEOUT_SECONDS,
        follow_redirects=False,
    )
