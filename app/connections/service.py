"""Saves OAuth providers, and creates and revokes connections."""

from datetime import datetime
from typing import NamedTuple

from sqlmodel.ext.asyncio.session import AsyncSession

from app.backend import Backend
from app.connections import oauth
from app.connections.models import Connection, OAuthProvider
from app.connections.oauth import OAuthGrant
from app.connections.schemas import OAuthProviderPut
from app.core import clock
from app.core.cipher import Cipher
from app.core.config_cache import depends_on
from app.core.db import get_row_or_404
from app.core.errors import NotFound, UnprocessableContent
from app.runs.wakeups import wake_user_runs
from app.tenants.tombstones import Subject, UserErased, is_erased_since


class ConnectionKey(NamedTuple):
    tenant_id: str
    user_id: str
    provider: str


@depends_on(lambda tenant_id, id: [f"providers:{tenant_id}"])
async def get_provider(db: AsyncSession, tenant_id: str, id: str) -> OAuthProvider:
    return await get_row_or_404(db, OAuthProvider, "oauth_provider", tenant_id=tenant_id, id=id)


async def put_provider(
    db: AsyncSession, cipher: Cipher, tenant_id: str, id: str, body: OAuthProviderPut
) -> OAuthProvider:
    secret = None
    if body.client_secret:
        secret = cipher.encrypt(body.client_secret.get_secret_value())
    provider = await db.get(OAuthProvider, {"tenant_id": tenant_id, "id": id})
    fields = body.model_dump(exclude={"client_secret"}, exclude_unset=provider is not None)
    if provider is None or "client_secret" in body.model_fields_set:
        fields["encrypted_client_secret"] = secret
    elif provider.encrypted_client_secret:
        _check_secret_can_be_kept(provider, body)
    if provider is None:
        provider = OAuthProvider(tenant_id=tenant_id, id=id, **fields)
        db.add(provider)
        return provider
    if body.return_url and not provider.return_url:  # No page depends on the stored value.
        fields["verify_browser"] = body.verify_browser
    return provider.sqlmodel_update(fields)


def _check_secret_can_be_kept(provider: OAuthProvider, body: OAuthProviderPut) -> None:
    """Prevent a stored secret from being sent to a URL for which it was not configured."""
    new_urls = {body.token_url, body.revoke_url} - {provider.token_url, provider.revoke_url, None}
    if new_urls or body.client_id != provider.client_id:
        raise UnprocessableContent(
            "invalid_request",
            "Give `client_secret`, or null for a public client. The stored one is kept only while "
            "`client_id`, `token_url` and `revoke_url` stay the same.",
        )


_CONNECT = """
INSERT INTO connections (tenant_id, user_id, provider, sealed_grant, status, connected_at)
VALUES (%(tenant_id)s, %(user_id)s, %(provider)s, %(grant)s, 'connected', %(now)s)
ON CONFLICT (tenant_id, user_id, provider) DO UPDATE
SET sealed_grant = excluded.sealed_grant, status = excluded.status,
    connected_at = excluded.connected_at, refreshing_until = NULL
RETURNING *
"""

_UNDO_CONNECT = """
DELETE FROM connections
WHERE (tenant_id, user_id, provider, sealed_grant)
    = (%(tenant_id)s, %(user_id)s, %(provider)s, %(grant)s)
"""


async def connect(
    backend: Backend,
    key: ConnectionKey,
    grant: OAuthGrant,
    *,
    requested_at: datetime,
    keep_refresh_token: bool = True,
) -> Connection:
    """Store the grant, and wake the runs that may be waiting for it.

    If the user has been erased since `requested_at`, revoke the grant and raise `UserErased`.
    """
    if keep_refresh_token and (previous := await _get_connected_grant(backend, key)):
        grant.inherit_refresh_token(previous)
    params = key._asdict() | {"grant": backend.cipher.seal(grant), "now": clock.now()}
    (row,) = await backend.db.fetch(_CONNECT, params)
    if await is_erased_since(backend.db, Subject(key.tenant_id, key.user_id), requested_at):
        await backend.db.fetch(_UNDO_CONNECT, params)
        provider = await backend.config_cache.get(get_provider, key.tenant_id, key.provider)
        await oauth.revoke(backend, provider, grant)
        raise UserErased
    await wake_user_runs(backend, key.tenant_id, key.user_id)
    return Connection(**row)


async def _get_connected_grant(backend: Backend, key: ConnectionKey) -> OAuthGrant | None:
    async with backend.db.transaction() as db:
        connection = await db.get(Connection, key._asdict())
    if connection is None or connection.status != "connected":
        return None
    return backend.cipher.unseal(OAuthGrant, connection.sealed_grant)


async def disconnect(backend: Backend, key: ConnectionKey) -> None:
    async with backend.db.transaction() as db:
        connection = await db.get(Connection, key._asdict(), with_for_update=True)
        if connection is None or connection.status == "revoked":
            raise NotFound("connection", key.provider)
        provider = await get_provider(db, key.tenant_id, key.provider)
        grant = backend.cipher.unseal(OAuthGrant, connection.sealed_grant)
        connection.status = "revoked"
        connection.sealed_grant = ""
    if grant:
        await oauth.revoke(backend, provider, grant)
