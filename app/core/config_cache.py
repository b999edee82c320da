"""A per-process cache of configuration: keys, tenants, agents, accounts and prices.

A scope names a group of rows, such as `secrets:acme`. A loader declares the scopes that it reads,
and an edit locks and invalidates only the scope that it writes.
"""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType
from typing import Any, cast
from weakref import WeakValueDictionary

from cachetools import LRUCache
from sqlalchemy import BigInteger, text
from sqlalchemy.orm import InstanceState
from sqlmodel import Field, SQLModel
from sqlmodel.ext.asyncio.session import AsyncSession

from app.core.db import Database
from app.core.ids import generate_id
from app.core.pubsub import PubSub

_MAX_ENTRIES = 20_000
_MAX_BYTES = 128 * 1024 * 1024
# These reference process-wide state: a row's `InstanceState` leads to every ORM mapper.
_UNMEASURED_TYPES = (type, ModuleType, FunctionType, InstanceState)

_ALL_SCOPE = "all"
"""Every entry depends on this scope."""
_ANY_SCOPE = "any"
"""Every edit invalidates this scope."""

# Edits of one scope are serialized by its row lock. An edit of all scopes excludes them with this
# advisory lock.
_LOCK_KEY = "hashtext('warmloop catalog')"
_LOCK_SCOPE = text(f"""
INSERT INTO catalog_scopes (scope, revision, transaction_id)
SELECT :scope, :revision, pg_current_xact_id()::text::bigint
FROM pg_advisory_xact_lock_shared({_LOCK_KEY})
ON CONFLICT (scope) DO UPDATE
SET revision = excluded.revision, transaction_id = excluded.transaction_id
""")
_LOCK_ALL = text(f"""
INSERT INTO catalog_revision SELECT true, :revision FROM pg_advisory_xact_lock({_LOCK_KEY})
ON CONFLICT (id) DO UPDATE SET revision = excluded.revision
""")

# Transactions commit out of order, but all transactions below a snapshot's xmin have ended.
_POLL_REVISIONS = """
SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint AS xmin,
       pg_postmaster_start_time() AS server_started_at,
       (SELECT split_part(revision, '/', 1) FROM catalog_revision) AS revision,
       (SELECT json_object_agg(scope, revision) FROM catalog_scopes
        WHERE transaction_id >= %(xmin)s::bigint) AS revisions
"""

# During an upgrade, processes of the previous release poll only this row, including the suffix.
_UPDATE_REVISION_SUFFIX = """
INSERT INTO catalog_revision VALUES (true, %(suffix)s::text) ON CONFLICT (id) DO UPDATE
SET revision = split_part(catalog_revision.revision, '/', 1) || excluded.revision
"""

_scope_getters: dict[object, Callable[..., Sequence[str]]] = {}


def depends_on[T](get_scopes: Callable[..., Sequence[str]]) -> Callable[[T], T]:
    """Declare a loader's scopes. A loader without scopes is invalidated by every edit.

    `get_scopes` is called with the loader's arguments, without the database session.
    """

    def register(load: T) -> T:
        _scope_getters[load] = get_scopes
        return load

    return register


def mark_immutable[T](load: T) -> T:
    _scope_getters[load] = lambda *_: ()
    return load


class CatalogRevision(SQLModel, table=True):
    """A single row, updated by an edit of all scopes. Polled in case a pub/sub message is lost."""

    __tablename__ = "catalog_revision"

    id: bool = Field(primary_key=True)
    revision: str


class CatalogScope(SQLModel, table=True):
    """The latest edit of a scope. Polled in case a pub/sub message is lost."""

    __tablename__ = "catalog_scopes"

    scope: str = Field(primary_key=True)
    revision: str
    transaction_id: int = Field(sa_type=BigInteger, index=True)


@dataclass(frozen=True, slots=True)
class _Entry:
    task: asyncio.Task[Any]
    scopes: Sequence[str]
    generation: int
    """The generation before the load started, so a load that races with an edit is stale."""
    size_bytes: int = 0
    """Zero until the load succeeds, so lookups of unknown keys cannot evict valid entries."""


def _estimate_size_bytes(root: object) -> int:
    """Sum `sys.getsizeof` over the distinct objects that are reachable from `root`."""
    size_bytes = 0
    visited_ids: set[int] = set()
    pending = [root]
    while pending:
        value = pending.pop()
        if id(value) in visited_ids or isinstance(value, _UNMEASURED_TYPES):
            continue
        visited_ids.add(id(value))
        size_bytes += sys.getsizeof(value)
        pending += gc.get_referents(value)
        if isinstance(value, dict):
            pending += value.keys()  # `gc.get_referents` omits string keys.
    return size_bytes


async def lock_scopes(db: AsyncSession, *scopes: str) -> None:
    """Add `scopes` to the `ConfigCache.edit` transaction that is open on `db`."""
    for scope in sorted(scopes):
        revision = generate_id("rev")
        db.info["revisions"][scope] = revision
        connection = await db.connection()
        statement = _LOCK_ALL if scope == _ALL_SCOPE else _LOCK_SCOPE
        await connection.execute(statement, {"scope": scope, "revision": revision})


class ConfigCache:
    def __init__(self, db: Database, pubsub: PubSub) -> None:
        self._db = db
        self._pubsub = pubsub
        self._entries: LRUCache[tuple[object, Hashable], _Entry] = LRUCache(
            _MAX_BYTES, getsizeof=lambda entry: entry.size_bytes
        )
        self._generation = 0
        self._invalidated_at: dict[str, int] = {}
        self._revisions: dict[str, str] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._xmin: int | None = None
        self._server_started_at: object = None
        self._has_new_edits = False
        pubsub.subscribe("catalog", self._receive_revisions)

    async def get[T, *Args](
        self, load: Callable[[AsyncSession, *Args], Awaitable[T]], *args: *Args
    ) -> T:
        """Return the result of `load`, cached until its scopes change. Errors are not cached."""
        key = (load, args)
        try:
            entry = self._entries[key]  # Faster than `LRUCache.get`, which looks `key` up twice.
        except KeyError:
            entry = None
        if entry is None or self._is_stale(entry):
            get_scopes = _scope_getters.get(load)
            scopes = (_ALL_SCOPE, *get_scopes(*args)) if get_scopes else (_ANY_SCOPE,)
            task = asyncio.create_task(self._load(load, *args))
            entry = _Entry(task, scopes, self._generation)
            self._entries[key] = entry
        # Concurrent callers share the task, so cancelling one caller must not cancel it.
        return cast(T, await asyncio.shield(entry.task))

    def is_cached(self, load: object, *args: Hashable) -> bool:
        entry = self._entries.get((load, args))
        return entry is not None and not self._is_stale(entry)

    @asynccontextmanager
    async def edit(
        self, scope: str = _ALL_SCOPE, *, dry_run: bool = False
    ) -> AsyncIterator[AsyncSession]:
        """Open a transaction whose commit invalidates `scope` (default: all) in every process.

        Edits of one scope are serialized, so no edit uses a stale read. Within a process, they wait
        for the lock without holding a database connection.
        """
        revisions: dict[str, str] = {}
        async with self._locks.setdefault(scope, asyncio.Lock()), self._db.transaction() as db:
            db.info["revisions"] = revisions
            await lock_scopes(db, scope)
            yield db
            if dry_run:
                await db.rollback()
                return
        self._has_new_edits = True
        self._receive_revisions(revisions)
        self._pubsub.publish("catalog", revisions)

    async def check_revision(self) -> None:
        (row,) = await self._db.fetch(_POLL_REVISIONS, {"xmin": self._xmin})
        if row["server_started_at"] != self._server_started_at:
            self._invalidate(_ALL_SCOPE)  # After a failover, transaction ids can repeat.
        revisions = (row["revisions"] or {}) | {_ALL_SCOPE: row["revision"] or ""}
        self._receive_revisions(revisions)
        self._revisions = revisions
        self._xmin = row["xmin"]
        self._server_started_at = row["server_started_at"]
        if self._has_new_edits:
            self._has_new_edits = False
            try:
                await self._db.fetch(_UPDATE_REVISION_SUFFIX, {"suffix": f"/{generate_id('rev')}"})
            except BaseException:
                self._has_new_edits = True
                raise

    def _receive_revisions(self, revisions: dict[str, str] | str) -> None:
        if isinstance(revisions, str):  # The previous release's message format.
            revisions = {_ALL_SCOPE: revisions}
        for scope, revision in revisions.items():
            if self._revisions.get(scope) != revision:
                self._revisions[scope] = revision
                self._invalidate(scope)

    def _invalidate(self, scope: str) -> None:
        self._generation += 1
        self._invalidated_at[scope] = self._generation
        self._invalidated_at[_ANY_SCOPE] = self._generation

    def _is_stale(self, entry: _Entry) -> bool:
        return any(self._invalidated_at.get(scope, 0) > entry.generation for scope in entry.scopes)

    async def _load[T, *Args](
        self, load: Callable[[AsyncSession, *Args], Awaitable[T]], *args: *Args
    ) -> T:
        key = (load, args)
        try:
            async with self._db.transaction() as db:
                result = await load(db, *args)
        except BaseException:
            self._entries.pop(key, None)
            raise
        entry = self._entries.get(key)
        # During the load, the entry may have been evicted, or replaced after an edit.
        if entry is not None and entry.task is asyncio.current_task():
            # `LRUCache` raises ValueError for a size above its `maxsize`.
            size_bytes = min(_estimate_size_bytes((args, result)), _MAX_BYTES)
            self._entries[key] = replace(entry, size_bytes=size_bytes)
        while len(self._entries) > _MAX_ENTRIES:
            self._entries.popitem()
        return result
