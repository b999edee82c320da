"""Batched lookups of unverified credentials, so that invalid ones use only one connection."""

import asyncio

from app.core.db import Database


class ExistenceCheck:
    """A valid value waits for at most two queries, however many invalid ones arrive."""

    def __init__(self, db: Database, query: str) -> None:
        """`query` takes the array parameter `values`, and returns those that exist as `value`."""
        self._db = db
        self._query = query
        self._lock = asyncio.Lock()
        self._values: set[str] = set()
        self._next_batch: asyncio.Task[set[str]] | None = None

    async def exists(self, value: str) -> bool:
        self._values.add(value)
        if self._next_batch is None:
            self._next_batch = asyncio.create_task(self._query_batch())
        return value in await asyncio.shield(self._next_batch)

    async def _query_batch(self) -> set[str]:
        async with self._lock:
            values = self._values
            self._values = set()
            self._next_batch = None
            rows = await self._db.fetch(self._query, {"values": list(values)})
        return {row["value"] for row in rows}
