"""The browser flow that connects an account: link, consent page, callback and confirmation.

No intermediate state is stored. The link's ticket, the `state` and the confirmation are sealed
tokens. The PKCE verifier is a cookie, which also binds the callback to the initiating browser.

A link can be forwarded to anyone, so consent alone creates no connection. The consenting browser
receives a confirmation, which is valid only with the credential of the link's user.

The consenting party could send that user to `return_url` with the confirmation. So confirming
returns a finish URL, which only the user receives and which works only in the consenting browser.
"""

import secrets
from datetime import datetime

from authlib.oauth2.rfc7636 import create_s256_code_challenge

from app.backend import Backend
from app.connections import oauth, service
from app.connections.models import Connection, OAuthProvider
from app.connections.schemas import Link, PendingConnection
from app.connections.service import ConnectionKey
from app.core import clock
from app.core.cipher import Sealed
from app.core.errors import Forbidden, Gone, UnprocessableContent
from app.core.limiter import release_request_slot
from app.outbound.client import OutboundError
from app.tenants.tombstones import Subject, is_erased_since

CONNECT_PATH = "/v1/oauth/connect"
FINISH_PATH = "/finish"
"""Appended to the redirect URI, so that the browser sends the verifier cookie."""
CONSENT_TTL_SECONDS = 900


class ConnectTicket(Sealed):
    purpose = "Invitation"

    key: ConnectionKey
    made_at: datetime
    expires_at: datetime


class AuthorizationState(ConnectTicket):
    purpose = "Consent"

    challenge: str


class ConfirmationToken(ConnectTicket):
    purpose = "Confirmation"

    code: str
    verifier: str


class CompletionToken(ConfirmationToken):
    purpose = "Completion"


def create_connect_link(backend: Backend, key: ConnectionKey, expires_at: datetime) -> Link:
    ticket = backend.cipher.seal(ConnectTicket(key=key, made_at=clock.now(), expires_at=expires_at))
    url = f"{oauth.get_public_url(backend)}{CONNECT_PATH}?ticket={ticket}"
    return Link(url=url, expires_at=expires_at)


async def start_authorization(backend: Backend, ticket: str) -> tuple[str, str]:
    """Return the provider's authorization URL, and the PKCE verifier to store in a cookie."""
    connect_ticket, provider = await _validate_ticket(
        backend, backend.cipher.unseal(ConnectTicket, ticket)
    )
    verifier = secrets.token_urlsafe(48)
    authorization_state = AuthorizationState(
        key=connect_ticket.key,
        made_at=connect_ticket.made_at,
        expires_at=clock.get_time_after(CONSENT_TTL_SECONDS),
        challenge=create_s256_code_challenge(verifier),
    )
    state = backend.cipher.seal(authorization_state)
    return oauth.build_authorization_url(backend, provider, state, verifier), verifier


async def handle_callback(
    backend: Backend, callback_ids: tuple[str, str], state: str, code: str, verifiers: list[str]
) -> tuple[OAuthProvider, str]:
    """Return the provider and the sealed confirmation.

    `callback_ids` is the (tenant id, provider id) in the redirect URI that the browser requested.
    """
    authorization_state, provider = await _validate_ticket(
        backend, backend.cipher.unseal(AuthorizationState, state)
    )
    _check_callback_ids(callback_ids, provider)
    verifier = _find_verifier(verifiers, authorization_state.challenge)
    confirmation = ConfirmationToken(
        **authorization_state.model_dump(), code=code, verifier=verifier
    )
    return provider, backend.cipher.seal(confirmation)


async def confirm_authorization(
    backend: Backend, key: ConnectionKey, sealed: str
) -> Connection | PendingConnection:
    confirmation = backend.cipher.unseal(ConfirmationToken, sealed)
    if confirmation is None or confirmation.key != key:
        raise Forbidden("wrong_user", "This confirmation was not issued for this user's link.")
    _, provider = await _validate_ticket(backend, confirmation)
    if not (provider.return_url and provider.verify_browser):
        return await _redeem_code(backend, provider, confirmation)
    ticket = backend.cipher.seal(CompletionToken(**confirmation.model_dump()))
    finish_url = f"{oauth.build_callback_url(backend, provider)}{FINISH_PATH}?ticket={ticket}"
    return PendingConnection(provider=provider.id, status="pending", finish_url=finish_url)


async def complete_connection(
    backend: Backend, callback_ids: tuple[str, str], ticket: str, verifiers: list[str]
) -> OAuthProvider:
    completion, provider = await _validate_ticket(
        backend, backend.cipher.unseal(CompletionToken, ticket)
    )
    _check_callback_ids(callback_ids, provider)
    _find_verifier(verifiers, create_s256_code_challenge(completion.verifier))
    await _redeem_code(backend, provider, completion)
    return provider


def _check_callback_ids(callback_ids: tuple[str, str], provider: OAuthProvider) -> None:
    if callback_ids != (provider.tenant_id, provider.id):
        raise Gone("link_expired", "This link is for another provider. Request a new link.")


def _find_verifier(verifiers: list[str], challenge: str) -> str:
    for verifier in verifiers:
        if verifier.isascii() and create_s256_code_challenge(verifier) == challenge:
            return verifier
    raise UnprocessableContent(
        "wrong_browser", "Finish in the browser that opened the link, with cookies on."
    )


async def _redeem_code(
    backend: Backend, provider: OAuthProvider, confirmation: ConfirmationToken
) -> Connection:
    try:
        async with release_request_slot():
            grant = await oauth.exchange_code(
                backend, provider, confirmation.code, confirmation.verifier
            )
    except OutboundError as error:
        raise UnprocessableContent(
            "exchange_failed", f"Connecting failed: {error}. Open the link again."
        ) from None
    return await service.connect(
        backend, confirmation.key, grant, requested_at=confirmation.made_at
    )


async def _validate_ticket[TicketType: ConnectTicket](
    backend: Backend, connect_ticket: TicketType | None
) -> tuple[TicketType, OAuthProvider]:
    if connect_ticket is None or connect_ticket.expires_at < clock.now():
        raise Gone("link_expired", "This link is invalid or has expired. Request a new link.")
    key = connect_ticket.key
    if await is_erased_since(
        backend.db, Subject(key.tenant_id, key.user_id), connect_ticket.made_at
    ):
        raise Gone("link_expired", "The user has been erased since this link was made.")
    async with backend.db.transaction() as db:
        connection = await db.get(Connection, key._asdict())
        # Otherwise anyone with an old link could replace the user's grant with their own. But if
        # the grant needs reconnection, a run may still be waiting with this link.
        if (
            connection
            and connection.connected_at > connect_ticket.made_at
            and connection.status != "needs_reconnection"
        ):
            raise Gone("link_used", "The account has been connected since this link was made.")
        return connect_ticket, await service.get_provider(db, key.tenant_id, key.provider)
