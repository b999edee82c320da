"""Postgres access through SQLModel and through plain SQL.

Administration and list routes use SQLModel. Run execution uses plain SQL, which costs an eighth of
the CPU time and commits a step in one statement.

Both may connect through a pooler such as PgBouncer, where each transaction can get a different
session. So no code depends on session state.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

import psycopg
from psycopg import AsyncConnection
from psycopg.errors import FeatureNotSupported
from psycopg.pq import TransactionStatus
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool
from sqlalchemy import Connection, Executable, RowMapping, event
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlmodel.ext.asyncio.session import AsyncSession

from app.core.db_connection import (
    CONNECTION_OPTIONS,
    ActivityMonitor,
    Disconnected,
    MonitoredConnection,
)
from app.core.errors import NotFound

type Statement = tuple[str, Mapping[str, Any]]

_POOL_TIMEOUT_SECONDS = 15

# The timeout releases the locks of a frozen process. JIT compilation takes longer than any of these
# queries. `work_mem` keeps a report's aggregation from spilling to disk.
_TRANSACTION_SETTINGS = """
SET LOCAL idle_in_transaction_session_timeout = '5s';
SET LOCAL jit = off;
SET LOCAL work_mem = '32MB'
"""

# LZ4, if the server supports it, compresses messages much faster than the default method.
_TUNE_SESSION = """
SELECT set_config('jit', 'off', false),
       set_config(name, CASE WHEN 'lz4' = ANY(enumvals) THEN 'lz4' ELSE setting END, false)
FROM pg_settings WHERE name = 'default_toast_compression' AND pg_backend_pid() = %s
"""


class Database:
    def __init__(self, url: str, pool_size: int) -> None:
        monitor = ActivityMonitor(url)
        self._pool = AsyncConnectionPool(
            url,
            connection_class=MonitoredConnection[DictRow],
            kwargs={
                "autocommit": True,
                "row_factory": dict_row,
                "prepare_threshold": 0,
                **CONNECTION_OPTIONS,
            },
            configure=partial(_configure_for_runs, monitor),
            min_size=1,
            max_size=pool_size,
            timeout=_POOL_TIMEOUT_SECONDS,
            # Restarting the attempts resets the backoff, so a restarted server is found quickly.
            reconnect_timeout=2,
            reconnect_failed=AsyncConnectionPool.check,
            open=False,
        )
        self._cached_connection: MonitoredConnection[DictRow] | None = None
        self._drain_count = 0
        self._acquirer_count = 0
        self._engine = create_async_engine(
            "postgresql+psycopg://",
            async_creator=lambda: _connect(url, monitor),
            pool_size=pool_size,
            max_overflow=0,
            pool_timeout=_POOL_TIMEOUT_SECONDS,
            pool_pre_ping=True,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        event.listen(self._engine.sync_engine, "begin", _apply_transaction_settings)
        self._sessions = async_sessionmaker(
            self._engine, class_=AsyncSession, expire_on_commit=False
        )

    async def __aenter__(self) -> Database:
        await self._pool.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._cached_connection:
            await self._cached_connection.close()
        await self._pool.close(timeout=1)
        await self._engine.dispose()

    def transaction(self) -> AbstractAsyncContextManager[AsyncSession]:
        return self._sessions.begin()

    @asynccontextmanager
    async def sql_transaction(self) -> AsyncIterator[AsyncConnection[DictRow]]:
        connection = await self._acquire()
        drain_count = self._drain_count
        try:
            await connection.execute(f"BEGIN; {_TRANSACTION_SETTINGS}", prepare=False)
            try:
                yield connection
            except BaseException:
                with suppress(psycopg.Error):
                    await connection.rollback()
                raise
            await connection.commit()
        finally:
            await self._release(connection, drain_count)

    async def read(self, query: Executable) -> Sequence[RowMapping]:
        async with self._engine.connect() as connection:
            return (await connection.execute(query)).mappings().all()

    async def fetch(self, sql: str, params: Mapping[str, Any] | None = None) -> list[DictRow]:
        """Execute one statement. It must be idempotent: it is retried once after a disconnect."""
        try:
            return await self._fetch(sql, params)
        except Disconnected:
            return await self._fetch(sql, params)

    async def fetch_one(self, sql: str, params: Mapping[str, Any] | None = None) -> DictRow | None:
        rows = await self.fetch(sql, params)
        return rows[0] if rows else None

    async def _fetch(self, sql: str, params: Mapping[str, Any] | None) -> list[DictRow]:
        connection = await self._acquire()
        drain_count = self._drain_count
        try:
            try:
                cursor = await connection.execute(sql, params)
            except FeatureNotSupported:  # A migration changed the columns of a prepared `*`.
                await connection.execute("DEALLOCATE ALL", prepare=False)
                cursor = await connection.execute(sql, params)
            return [] if cursor.rownumber is None else await cursor.fetchall()
        except psycopg.OperationalError as error:
            if connection.broken:
                raise Disconnected(str(error)) from error
            raise
        finally:
            await self._release(connection, drain_count)

    async def _acquire(self) -> MonitoredConnection[DictRow]:
        connection = self._cached_connection
        self._cached_connection = None
        self._acquirer_count += 1
        try:
            return connection or await self._pool.getconn()
        except BaseException:
            self._acquirer_count -= 1
            raise

    async def _release(self, connection: MonitoredConnection[DictRow], drain_count: int) -> None:
        """Return `connection` to the pool, or cache it if it is idle and no task needs another.

        `drain_count` is the value of `_drain_count` when `connection` was acquired.
        """
        self._acquirer_count -= 1
        if drain_count != self._drain_count:
            await self._pool.putconn(connection)
        elif connection.broken:
            # The other pooled connections use the same server, and would each fail once.
            self._drain_count += 1
            await self._pool.drain()
            await self._pool.putconn(connection)
        elif self._acquirer_count or connection.pgconn.transaction_status != TransactionStatus.IDLE:
            await self._pool.putconn(connection)
        else:  # The pool is FIFO. Reusing one connection keeps its server-side caches warm.
            self._cached_connection = connection


def _apply_transaction_settings(connection: Connection) -> None:
    connection.exec_driver_sql(_TRANSACTION_SETTINGS)


async def _configure_connection(
    monitor: ActivityMonitor, connection: MonitoredConnection[Any]
) -> None:
    """Tune the session unless it is shared. A pooler is detected by its synthetic backend pid."""
    pid = connection.info.backend_pid
    tune_cursor = await connection.execute(_TUNE_SESSION, [pid], prepare=False)
    if not tune_cursor.rowcount:
        # In a shared session, another client's statement may be prepared under the same name.
        connection.prepare_threshold = None
        connection.is_behind_pooler = True
    await connection.commit()
    connection.attach_monitor(monitor)


async def _configure_for_runs(
    monitor: ActivityMonitor, connection: MonitoredConnection[Any]
) -> None:
    """Force generic plans: plain SQL selects rows by key, so one plan fits all parameters."""
    await _configure_connection(monitor, connection)
    if connection.prepare_threshold is not None:
        await connection.execute("SET plan_cache_mode = force_generic_plan")


async def _connect(url: str, monitor: ActivityMonitor) -> AsyncConnection[Any]:
    connection = await MonitoredConnection.connect(url, **CONNECTION_OPTIONS)
    await _configure_connection(monitor, connection)
    return connection


async def get_row_or_404[Row](db: AsyncSession, table: type[Row], noun: str, **key: str) -> Row:
    """Return the row with primary key `key`, or raise `NotFound` for `noun` and `key["id"]`."""
    row = await db.get(table, key)
    if row is None:
        raise NotFound(noun, key["id"])
    return row
