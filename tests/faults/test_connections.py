"""Both pools of `Database`, the heartbeat and the start-up check, without a stack."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import text

from app.cli.dev.binaries import get_binary_path
from app.cli.dev.ports import HOST, find_free_port, is_listening
from app.cli.dev.process import Process
from app.core import db_connection
from app.core.background import DATASTORE_ERRORS
from app.core.db import Database
from app.core.errors import StartupError
from app.core.redis_client import reject_cluster_mode
from tests.deploy.test_transactions import start_pgbouncer
from tests.harness.relay import Relay
from workers import heartbeat
from workers.heartbeat import Heartbeat, HeartbeatStreak

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["direct", pytest.param("pgbouncer", marks=pytest.mark.slow)])
def url(request, database_url, tmp_path, monkeypatch):
    if request.param == "direct":
        monkeypatch.setattr(db_connection, "_CHECK_INTERVAL_SECONDS", 0.2)
        monkeypatch.setattr(db_connection, "_RESPONSE_TRANSIT_SECONDS", 0.3)
        yield database_url
    else:
        with start_pgbouncer(database_url, tmp_path) as url:
            yield url


async def test_long_statements_are_not_interrupted(url):
    sql = f"SELECT 1 AS result FROM pg_sleep({4 * db_connection._CHECK_INTERVAL_SECONDS})"
    async with Database(url, 2) as db, db.sql_transaction() as connection:
        cursor, rows = await asyncio.gather(connection.execute(sql), db.read(text(sql)))

        assert await cursor.fetchall() == rows == [{"result": 1}]


async def test_silent_connections_are_replaced_in_both_pools(url):
    port = find_free_port()
    sql = "SELECT 1 AS result FROM pg_sleep(0.05)"
    with Relay(port, conninfo_to_dict(url)["port"]) as relay:
        async with Database(make_conninfo(url, port=port), 4) as db:
            await asyncio.gather(*(db.fetch(sql) for _ in range(20)))
            await asyncio.gather(*(db.read(text(sql)) for _ in range(4)))

            relay.silence()

            async with asyncio.timeout(15):
                for _ in range(4):
                    results = await asyncio.gather(db.fetch(sql), db.read(text(sql)))
                    assert results == [[{"result": 1}]] * 2


async def test_read_only_sessions_are_replaced_in_both_pools(database_url):
    demote = "SET default_transaction_read_only = on"
    write = "DELETE FROM workers RETURNING id"
    async with Database(database_url, 1) as db:
        await db.fetch(demote)
        async with db.transaction() as session:
            await session.exec(text(demote))

        assert await db.fetch(write) == []
        with pytest.raises(DATASTORE_ERRORS):
            await db.read(text(write))
        assert await db.read(text(write)) == []


async def test_heartbeats_continue_until_the_blocked_loop_timeout(database_url, monkeypatch):
    monkeypatch.setattr(heartbeat, "_BLOCKED_LOOP_TIMEOUT_SECONDS", 1.5)
    settings = SimpleNamespace(database_url=database_url, lease_seconds=1)
    slots = SimpleNamespace(size=1, in_use=0)
    consumer = SimpleNamespace(is_consuming=True)
    worker_heartbeat = Heartbeat(settings, "worker_1", slots, consumer)

    async with worker_heartbeat.run_in_thread(on_reaped=lambda: None):
        started_at = time.monotonic()
        while worker_heartbeat.is_healthy and time.monotonic() < started_at + 10:
            time.sleep(0.02)  # noqa: ASYNC251

        assert 1.5 < time.monotonic() - started_at < 10


@pytest.mark.parametrize(
    ("heartbeat_offsets", "expected"),
    [
        ([0, 1, 2], False),
        ([0, 1, 2, 3], True),
        ([0, 1, 2, 3, 11], False),
        ([0, 1, 2, 3, 11, 12, 13], False),
        ([0, 1, 2, 3, 11, 12, 13, 14], True),
    ],
)
def test_reaping_requires_heartbeats_for_a_full_lease_period(heartbeat_offsets, expected):
    streak = HeartbeatStreak(lease_seconds=3)
    start = datetime.now(UTC)
    for offset in heartbeat_offsets:
        streak.add_heartbeat(start + timedelta(seconds=offset))

    assert streak.covers_lease is expected


@pytest.mark.parametrize("database_number", [0, 1])
def test_redis_in_cluster_mode_is_rejected(tmp_path, database_number):
    port = find_free_port()
    options = ["--bind", HOST, "--port", str(port), "--cluster-port", str(find_free_port())]
    command = [get_binary_path("valkey-server"), *options, "--cluster-enabled", "yes"]
    server = Process("Valkey", command, log=tmp_path / "valkey.log", cwd=tmp_path)
    try:
        server.start()
        server.wait_until(lambda: is_listening(port))

        with pytest.raises(StartupError, match=r"WARMLOOP_REDIS_URL.*cluster mode"):
            reject_cluster_mode(f"redis://{HOST}:{port}/{database_number}")
    finally:
        server.kill()
