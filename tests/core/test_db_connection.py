"""`MonitoredConnection` overrides psycopg's undocumented `AsyncConnection.wait`."""

import asyncio

import pytest

from app.core.db_connection import Disconnected, connect_unpooled


def test_a_statement_over_the_timeout_breaks_the_connection(database_url):
    async def scenario():
        async with await connect_unpooled(database_url) as connection:
            connection.timeout_seconds = 0.01
            with pytest.raises(Disconnected, match="no response"):
                await connection.execute("SELECT pg_sleep(2)")
            assert connection.broken

    asyncio.run(scenario())
