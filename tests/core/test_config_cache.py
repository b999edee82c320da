"""An edit locks and invalidates only its own scope of the configuration cache."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial

import pytest
from redis.asyncio import Redis

from app.core import config_cache
from app.core.config_cache import ConfigCache, depends_on
from app.core.db import Database
from app.core.pubsub import PubSub
from tests.auth.end_users.support import create_backend_client


class Process:
    """A configuration cache whose pub/sub never delivers, as if every message were lost."""

    def __init__(self, db):
        self.db = db
        self.cache = ConfigCache(db, PubSub(Redis()))
        self.load_counts = Counter()
        self.may_finish = asyncio.Event()
        self.may_finish.set()

        @depends_on(lambda name: [name])
        async def count_loads(db, name):
            self.load_counts[name] += 1
            load_count = self.load_counts[name]
            await self.may_finish.wait()
            return load_count

        self.get = partial(self.cache.get, count_loads)

    async def edit(self, *scope, **options):
        async with self.cache.edit(*scope, **options):
            pass

    async def poll_and_get(self, *names):
        await self.cache.check_revision()
        return [await self.get(name) for name in names]


@pytest.fixture
def run_processes(database_url):
    async def run(scenario):
        async with AsyncExitStack() as cleanup:
            db = await cleanup.enter_async_context(Database(database_url, 4))
            writer, reader = Process(db), Process(db)
            assert await reader.poll_and_get("a", "b") == [1, 1]
            await asyncio.wait_for(scenario(writer, reader), 20)

    return lambda scenario: asyncio.run(run(scenario))


def test_edit_invalidates_its_scope_once_without_pubsub(run_processes):
    async def scenario(writer, reader):
        await writer.edit("a")
        await writer.edit("b", dry_run=True)
        await writer.cache.check_revision()
        assert await reader.poll_and_get("a", "b") == [2, 1]
        assert await reader.poll_and_get("a", "b") == [2, 1]
        await writer.edit()
        assert await reader.poll_and_get("a", "b") == [3, 2]

    run_processes(scenario)


def test_an_open_edit_blocks_only_its_scope_and_is_seen_after_later_ones(run_processes):
    async def scenario(writer, reader):
        async with writer.cache.edit("a"):
            blocked = [asyncio.create_task(reader.edit("a", dry_run=True))]
            await writer.edit("b")
            assert await reader.poll_and_get("a", "b") == [1, 2]
            blocked.append(asyncio.create_task(reader.edit(dry_run=True)))
            assert (await asyncio.wait(blocked, timeout=0.1))[0] == set()
        await asyncio.gather(*blocked)
        assert await reader.poll_and_get("a", "b") == [2, 2]

    run_processes(scenario)


def test_a_load_that_races_an_edit_is_not_kept(run_processes):
    async def scenario(writer, reader):
        reader.may_finish.clear()
        racing = asyncio.create_task(reader.get("c"))
        await reader.edit("c")
        reader.may_finish.set()
        assert [await racing, await reader.get("c")] == [1, 2]

    run_processes(scenario)


def test_a_full_cache_evicts_the_least_recently_used_entry(run_processes, monkeypatch):
    monkeypatch.setattr(config_cache, "_MAX_ENTRIES", 2)

    async def scenario(writer, reader):
        assert await reader.poll_and_get("a", "c", "a", "b") == [1, 1, 1, 2]

    run_processes(scenario)


def test_invalidation_is_compatible_with_the_previous_release(run_processes):
    async def scenario(writer, reader):
        await writer.db.fetch("INSERT INTO catalog_revision VALUES (true, 'rev_old')")
        await writer.edit("a")
        await writer.cache.check_revision()
        (row,) = await writer.db.fetch("SELECT revision FROM catalog_revision")
        assert row["revision"] != "rev_old"
        assert await reader.poll_and_get("a", "b") == [2, 2]

    run_processes(scenario)


def test_saving_configuration_changes_only_the_tenants_own_scopes(stack, tenant_env):
    api = create_backend_client(tenant_env)
    query = "SELECT split_part(revision, '/', 1) FROM catalog_revision WHERE revision !~ '^/'"
    before = stack.sql(query)

    api.put("/v1/secrets/token", value="secret")
    api.put("/v1/prompts/own", text="Hello")
    api.put("/v1/agents/own", prompt="own", models=["claude-sonnet-5-5"])

    scopes = stack.sql(
        "SELECT scope FROM catalog_scopes WHERE scope LIKE %s", [f"%:{tenant_env.tenant}"]
    )
    assert len(scopes) == 4
    assert stack.sql(query) == before
