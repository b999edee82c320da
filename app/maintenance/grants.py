"""Deletes OAuth connections, and revokes their grants at the provider."""

import asyncio
from collections import Counter

from psycopg.rows import DictRow

from app.backend import Backend
from app.connections import oauth
from app.connections.oauth import OAuthGrant
from app.connections.service import get_provider
from app.core.errors import NotFound
from app.tenants.tombstones import Subject

_BATCH_ROWS = 20
_TIMEOUT_SECONDS = 5

# A grant that was refreshed concurrently is not deleted, so that the next batch revokes it.
_DELETE = """
DELETE FROM connections
WHERE (tenant_id, user_id, provider, sealed_grant)
    = (%(tenant_id)s, %(user_id)s, %(provider)s, %(sealed_grant)s)
"""


class GrantEraser:
    def __init__(self, backend: Backend, subject: Subject) -> None:
        self.failures: Counter[tuple[str, str]] = Counter()
        """The number of grants that were not revoked, by provider and cause."""
        self._backend = backend
        self._subject = subject
        self._consecutive_failures: Counter[str] = Counter()

    async def erase_connections(self) -> int:
        """Return the number erased. Each grant is revoked before deletion, so a retry finds it."""
        subject = self._subject
        row_count = 0
        query = f"SELECT * FROM connections WHERE {subject.condition} LIMIT {_BATCH_ROWS}"
        while connections := await self._backend.db.fetch(query, subject.params):
            await asyncio.gather(*map(self._erase_connection, connections))
            row_count += len(connections)
        return row_count

    async def _erase_connection(self, connection: DictRow) -> None:
        provider_id = connection["provider"]
        if connection["status"] != "revoked":
            if cause := await self._revoke_grant(connection):
                self.failures[provider_id, cause] += 1
                self._consecutive_failures[provider_id] += 1
            else:
                self._consecutive_failures[provider_id] = 0
        await self._backend.db.fetch(_DELETE, connection)

    async def _revoke_grant(self, connection: DictRow) -> str | None:
        """Return the cause of a failure, or None on success."""
        backend = self._backend
        provider_id = connection["provider"]
        if self._consecutive_failures[provider_id] >= _BATCH_ROWS:
            return f"it was not called after {_BATCH_ROWS} consecutive failures"
        if (grant := backend.cipher.unseal(OAuthGrant, connection["sealed_grant"])) is None:
            return "the grant was saved under another WARMLOOP_SECRET_KEY"
        try:
            provider = await backend.config_cache.get(
                get_provider, connection["tenant_id"], provider_id
            )
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await oauth.revoke(backend, provider, grant)
        except NotFound:
            return "the provider has been deleted"
        except TimeoutError:
            return f"it did not respond within {_TIMEOUT_SECONDS} seconds"
