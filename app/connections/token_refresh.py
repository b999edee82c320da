"""Returns a user's access token, with a single-flight refresh across all workers."""

import asyncio
from functools import partial

from app.backend import Backend
from app.connections import oauth
from app.connections.oauth import OAuthGrant
from app.connections.service import ConnectionKey, get_provider
from app.connections.token_response import InvalidGrantError
from app.core.background import retry_during_outage
from app.core.errors import NotFound
from app.outbound.client import OutboundError

_POLL_INTERVAL_SECONDS = 0.1
_KEY_FILTER = "(tenant_id, user_id, provider) = (%(tenant_id)s, %(user_id)s, %(provider)s)"
_IS_UNCHANGED = f"{_KEY_FILTER} AND sealed_grant = %(old)s AND status = 'connected'"

_SELECT_GRANT = f"SELECT sealed_grant FROM connections WHERE {_KEY_FILTER} AND status = 'connected'"

# A lease instead of a row lock, so that a slow provider holds no database connection.
NOT_REFRESHING = "coalesce(refreshing_until < now(), true)"
_LEASE_SECONDS = oauth.EXCHANGE_TIMEOUT_SECONDS + 5
_CLAIM_REFRESH = f"""
UPDATE connections SET refreshing_until = now() + interval '{_LEASE_SECONDS} seconds'
WHERE {_IS_UNCHANGED} AND {NOT_REFRESHING} RETURNING 1
"""

_FINISH_REFRESH = f"""
UPDATE connections SET sealed_grant = %(new)s, status = %(status)s, refreshing_until = NULL
WHERE {_IS_UNCHANGED} RETURNING 1
"""


async def get_access_token(
    backend: Backend, key: ConnectionKey, rejected_token: str | None = None
) -> str | None:
    """Return None if the user must connect. `rejected` is a token that an API has just rejected.

    Raises `OutboundError` if a refresh failed with a possibly transient error.
    """
    while row := await backend.db.fetch_one(_SELECT_GRANT, key._asdict()):
        sealed = row["sealed_grant"]
        if (grant := backend.cipher.unseal(OAuthGrant, sealed)) is None:
            return None
        if not grant.is_stale and grant.access_token != rejected_token:
            return grant.access_token
        if await backend.db.fetch_one(_CLAIM_REFRESH, key._asdict() | {"old": sealed}):
            # A refresh token may be single-use, so cancelling the run must not lose the new one.
            if new_grant := await asyncio.shield(_refresh_grant(backend, key, grant, sealed)):
                return new_grant.access_token
        else:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    return None


async def _refresh_grant(
    backend: Backend, key: ConnectionKey, grant: OAuthGrant, sealed: str
) -> OAuthGrant | None:
    """Return None if the grant is invalid, or was revoked or replaced concurrently."""

    async def finish_refresh(new_sealed: str, status: str) -> bool:
        params = key._asdict() | {"old": sealed, "new": new_sealed, "status": status}
        return bool(await retry_during_outage(partial(backend.db.fetch, _FINISH_REFRESH, params)))

    try:
        provider = await backend.config_cache.get(get_provider, key.tenant_id, key.provider)
        new_grant = await oauth.refresh(backend, provider, grant)
    except InvalidGrantError, NotFound:
        await finish_refresh(sealed, "needs_reconnection")
        return None
    except OutboundError:
        await finish_refresh(sealed, "connected")
        raise
    if await finish_refresh(backend.cipher.seal(new_grant), "connected"):
        return new_grant
    if not await backend.db.fetch(
        _SELECT_GRANT, key._asdict()
    ):  # Revoked or erased, and not replaced.
        await oauth.revoke(backend, provider, new_grant)
    return None
