"""The configuration cache is bounded by the approximate size of its entries."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from redis.asyncio import Redis

from app.agents.models import PromptVersion
from app.agents.schemas import AgentSpec
from app.agents.service import PinnedAgent
from app.core import config_cache
from app.core.config_cache import ConfigCache
from app.core.pubsub import PubSub

MEGABYTE = 1_000_000


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setattr(config_cache, "_MAX_BYTES", 10 * MEGABYTE)
    return ConfigCache(SimpleNamespace(transaction=nullcontext), PubSub(Redis()))


async def load_agent(db, name, prompt_megabytes=4):
    spec = AgentSpec(prompt="prompt", models=["claude-sonnet-5-5"])
    return PinnedAgent(1, "acme", name, 1, spec, "x" * prompt_megabytes * MEGABYTE, True, "")


async def load_row(db, name):
    return PromptVersion(owner="acme", id=name, spec={"text": "x" * 4 * MEGABYTE})


async def load_large_key(db, name):
    return {"x" * 4 * MEGABYTE: name}


def invalidate_all(cache):
    cache._receive_revisions({"all": object()})


@pytest.mark.parametrize("load", [load_agent, load_row, load_large_key])
def test_the_byte_limit_evicts_the_least_recently_used_entry(cache, load):
    async def scenario():
        for name in "abac":
            await cache.get(load, name)

    asyncio.run(scenario())

    assert [cache.is_cached(load, name) for name in "abc"] == [True, False, True]


def test_an_entry_over_the_byte_limit_is_cached_until_the_next_load(cache):
    async def scenario():
        agent = await cache.get(load_agent, "a", 11)
        assert await cache.get(load_agent, "a", 11) is agent
        await cache.get(load_agent, "b")
        assert not cache.is_cached(load_agent, "a", 11)

    asyncio.run(scenario())


def test_a_failed_load_evicts_nothing_from_a_full_cache(cache):
    async def fail_load(db):
        raise LookupError

    async def scenario():
        await cache.get(load_agent, "a", 11)
        with pytest.raises(LookupError):
            await cache.get(fail_load)
        assert cache.is_cached(load_agent, "a", 11)
        assert not cache.is_cached(fail_load)

    asyncio.run(scenario())


def test_a_reloaded_entry_is_counted_once(cache):
    async def scenario():
        await cache.get(load_agent, "a")
        invalidate_all(cache)
        for name in "ab":
            await cache.get(load_agent, name)
        assert all(cache.is_cached(load_agent, name) for name in "ab")

    asyncio.run(scenario())


def test_a_stale_load_that_finishes_last_does_not_set_the_size(cache):
    has_started, may_finish = asyncio.Event(), asyncio.Event()

    async def load_text(db):
        if has_started.is_set():
            return "current"
        has_started.set()
        await may_finish.wait()
        return "x" * 9 * MEGABYTE

    async def scenario():
        stale_load = asyncio.create_task(cache.get(load_text))
        await has_started.wait()
        invalidate_all(cache)
        await cache.get(load_agent, "a")
        await cache.get(load_text)
        may_finish.set()
        await stale_load
        assert cache.is_cached(load_agent, "a")
        assert await cache.get(load_text) == "current"

    asyncio.run(scenario())
