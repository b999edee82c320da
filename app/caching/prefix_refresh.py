"""The refresh schedule of shared prefixes. Each use of a prefix postpones its refresh."""

import math

from cachetools import TTLCache

from app.caching.models import WarmPrefix
from app.caching.ttl import get_refresh_interval
from app.core.db import Database
from app.providers.cache_control import Ttl
from app.providers.route import RouteId

# The minimum interval between writes of a prefix's row. A refresh can be early by this much.
_MIN_WRITE_INTERVAL_SECONDS = 10

_UPSERT_PREFIX = """
INSERT INTO warm_prefixes (agent_pk, account_id, model, ttl, refreshes_left, refresh_at)
VALUES (%(agent)s, %(account)s, %(model)s, %(ttl)s, %(refreshes)s, to_timestamp(%(due)s))
ON CONFLICT (agent_pk, account_id, model) DO UPDATE
SET (ttl, refreshes_left, refresh_at) = (excluded.ttl, excluded.refreshes_left, excluded.refresh_at)
"""

_DELETE_DUE_PREFIXES = """
DELETE FROM warm_prefixes WHERE refresh_at <= now()
RETURNING *, EXISTS (
    SELECT FROM agent_versions JOIN agents USING (owner, id, version)
    WHERE pk = agent_pk AND NOT archived) AS is_current
"""


class PrefixRefreshSchedule:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._recent_writes: TTLCache[tuple[int, RouteId], None] = TTLCache(
            maxsize=math.inf, ttl=_MIN_WRITE_INTERVAL_SECONDS
        )

    async def record_use(
        self, agent_pk: int, route: RouteId, ttl: Ttl, used_at: float, refresh_count: int
    ) -> None:
        if (agent_pk, route) not in self._recent_writes:
            self._recent_writes[agent_pk, route] = None
            key = {"agent": agent_pk, "account": route[0], "model": route[1]}
            schedule = {
                "ttl": ttl,
                "refreshes": refresh_count,
                "due": used_at + get_refresh_interval(ttl),
            }
            await self._db.fetch(_UPSERT_PREFIX, key | schedule)

    async def claim_due_prefixes(self) -> list[WarmPrefix]:
        """Delete the due rows, and return those of current, unarchived agent versions."""
        return [
            WarmPrefix(**row)
            for row in await self._db.fetch(_DELETE_DUE_PREFIXES)
            if row["is_current"]
        ]
