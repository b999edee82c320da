"""Connection and transaction behaviour, both direct and through PgBouncer."""

import asyncio
import os
from contextlib import asynccontextmanager, contextmanager

import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import text

from app.cli.dev.ports import HOST, find_free_port, is_listening
from app.cli.dev.process import Process
from app.core.background import DATASTORE_ERRORS
from app.core.db import Database
from tests.deploy.commands import find_system_binary
from tests.deploy.containers import drop_schema
from tests.harness.databases import run_migrations
from tests.harness.invariants import assert_run_invariants
from tests.harness.replies import build_tool_use_reply

# Far fewer sessions than clients, so that every session is shared.
CONFIG = """
[databases]
warmloop = host={host} port={port} dbname={dbname} user={user} password={password}
[pgbouncer]
listen_addr = {host}
listen_port = {listen_port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
"""


@contextmanager
def start_pgbouncer(url, directory):
    """Start PgBouncer for the database at `url`, and yield its URL."""
    port, config = find_free_port(), directory / "pgbouncer.ini"
    config.write_text(CONFIG.format(listen_port=port, **conninfo_to_dict(url)))
    user_flags = ["--user=nobody"] if os.geteuid() == 0 else []
    command = [find_system_binary("pgbouncer"), *user_flags, config]
    process = Process("PgBouncer", command, log=directory / "pgbouncer.log")
    try:
        process.start()
        process.wait_until(lambda: is_listening(port))
        yield f"postgresql://warmloop@{HOST}:{port}/warmloop"
    finally:
        process.kill()


@pytest.fixture(params=["direct", "pgbouncer"])
def url(request, database_url, tmp_path):
    if request.param == "direct":
        yield database_url
    else:
        with start_pgbouncer(database_url, tmp_path) as url:
            yield url


@asynccontextmanager
async def begin_sql_transaction(db):
    async with db.sql_transaction() as connection:
        yield connection.execute


@asynccontextmanager
async def begin_orm_transaction(db):
    async with db.transaction() as session:
        yield lambda sql: session.exec(text(sql))


def test_transaction_commits_or_rolls_back_atomically(url):
    async def scenario():
        async with Database(url, 1) as db:
            await db.fetch("CREATE TABLE notes (n int CHECK (n > 0))")
            for begin in (begin_sql_transaction, begin_orm_transaction):
                async with begin(db) as execute:
                    await execute("INSERT INTO notes VALUES (1)")
                with pytest.raises(LookupError):
                    async with begin(db) as execute:
                        await execute("INSERT INTO notes VALUES (2)")
                        raise LookupError
            return await db.fetch("SELECT n FROM notes")

    assert asyncio.run(scenario()) == [{"n": 1}, {"n": 1}]


@pytest.mark.slow
def test_idle_transaction_times_out_and_releases_its_locks(url):
    async def idle_in_transaction(db, begin, lock_id):
        acquire_lock = f"SELECT pg_advisory_xact_lock({lock_id})"
        with pytest.raises(DATASTORE_ERRORS, match="idle-in-transaction"):
            async with begin(db) as execute:
                await execute(acquire_lock)
                await asyncio.wait_for(db.fetch(acquire_lock), 15)
                await execute("SELECT 1")
        async with begin(db) as execute:
            await execute(acquire_lock)

    async def scenario():
        async with Database(url, 3) as db:
            await asyncio.gather(
                idle_in_transaction(db, begin_sql_transaction, 1),
                idle_in_transaction(db, begin_orm_transaction, 2),
            )

    asyncio.run(scenario())


def test_session_state_is_set_only_on_direct_connections(url, database_url):
    async def scenario():
        async with Database(url, 1) as db:
            for _ in range(10):
                session = await db.fetch_one(
                    "SELECT EXISTS (TABLE pg_prepared_statements) AS has_statements,"
                    " (SELECT source = 'session' FROM pg_settings WHERE name = 'jit') AS is_tuned"
                )
            return session

    is_direct = url == database_url
    assert asyncio.run(scenario()) == {"has_statements": is_direct, "is_tuned": is_direct}


@pytest.mark.slow
def test_the_service_works_through_pgbouncer(make_stack, tmp_path):
    stack = make_stack(apis=0, workers=0)
    drop_schema(stack.database_url)
    with start_pgbouncer(stack.database_url, tmp_path) as url:
        run_migrations(url, tmp_path)
        stack.add_api(database_url=url)
        workers = [stack.add_worker(database_url=url) for _ in range(2)]
        look_up = stack.tools.add("look_up", "found")
        tenant_env = stack.create_tenant_env(tools=[look_up.tool()])
        stack.admin.put_tenant(tenant_env.tenant, monthly_budget_usd=1000)
        for number in range(40):
            tenant_env.model.script(
                build_tool_use_reply(look_up), f"Answer {number}.", match=f"Question {number}?"
            )

        runs = [
            tenant_env.api.start_run(tenant_env.agent, f"Question {number}?")
            for number in range(40)
        ]

        outputs = [tenant_env.api.wait_for(run).output for run in runs]
        assert outputs == [f"Answer {number}." for number in range(40)]
        assert tenant_env.api.get_usage().totals.calls == 80
        assert_run_invariants(tenant_env, runs[0])
        for process in (*stack.apis, *workers):
            assert "Traceback" not in process.output
