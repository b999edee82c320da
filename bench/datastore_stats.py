"""Read the activity counters of Postgres and Redis."""

import time
from dataclasses import dataclass
from typing import Self

import psycopg

from tests.harness import Stack

_SELECT_POSTGRES_COUNTERS = """
SELECT coalesce(sum(calls), 0), pg_current_wal_insert_lsn() - '0/0'
FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'
"""


@dataclass(frozen=True)
class DatastoreCounters:
    seconds: float
    values: dict[str, float]

    def __sub__(self, other: DatastoreCounters) -> DatastoreCounters:
        values = {name: value - other.values[name] for name, value in self.values.items()}
        return DatastoreCounters(self.seconds - other.seconds, values)

    def __mul__(self, factor: float) -> DatastoreCounters:
        values = {name: value * factor for name, value in self.values.items()}
        return DatastoreCounters(self.seconds * factor, values)


class DatastoreStats:
    """On entry, restarts the stack's Postgres with `pg_stat_statements` enabled."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack

    def __enter__(self) -> Self:
        stack = self._stack
        with psycopg.connect(stack.database_url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
            connection.execute("CREATE EXTENSION pg_stat_statements")
        services = (*stack.apis, *stack.workers)
        for service in services:
            service.stop()
        stack.postgres.restart()
        for service in services:
            service.restart()
        self._postgres = psycopg.connect(stack.database_url, autocommit=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._postgres.close()

    def read(self) -> DatastoreCounters:
        statements, wal_bytes = self._postgres.execute(_SELECT_POSTGRES_COUNTERS).fetchall()[0]
        redis_info = self._stack.redis.info("everything")
        cpu_by_process = self._stack.cpu_seconds()
        values = {
            "SQL statements": float(statements),  # Includes BEGIN and COMMIT.
            "WAL bytes": float(wal_bytes),
            "Postgres CPU ms": 1000 * cpu_by_process["Postgres"],
            "Redis round trips": redis_info["total_reads_processed"],
            # Includes commands in Lua scripts.
            "Redis commands": redis_info["total_commands_processed"],
            "Redis CPU ms": 1000 * (redis_info["used_cpu_user"] + redis_info["used_cpu_sys"]),
        }
        return DatastoreCounters(time.monotonic(), values)
