"""Simulate the provider's prompt cache."""

from dataclasses import dataclass, field

from cachetools import LRUCache

from app.simulator.blocks import TTL_SECONDS
from app.simulator.prompt import Prefix, Prompt

LOOKBACK_BLOCKS = 20


@dataclass(slots=True)
class CacheEntry:
    ttl: int
    expires_at: float


@dataclass(slots=True)
class CachePlan:
    """The cache reads and writes of one request.

    Planning has no side effects: it may be rejected.
    """

    started_at: float
    input_tokens: int
    read: int = 0
    write_5m: int = 0
    write_1h: int = 0
    hits: list[CacheEntry] = field(default_factory=list)
    writes: dict[bytes, int] = field(default_factory=dict)  # TTLs by digest

    @property
    def uncached(self) -> int:
        return self.input_tokens + self.write_5m + self.write_1h


class Cache:
    def __init__(self) -> None:
        self._entries: LRUCache[bytes, CacheEntry] = LRUCache(200_000)

    def build_plan(self, prompt: Prompt, min_tokens: int, now: float) -> CachePlan:
        plan = CachePlan(now, input_tokens=prompt.tokens)
        breakpoints = [
            (index, prefix, prefix.ttl)
            for index, prefix in enumerate(prompt.prefixes)
            if prefix.ttl and prefix.tokens >= min_tokens
        ]
        read_ttl = 0
        for index, _, _ in breakpoints:
            if hit := self._find_cached_prefix(prompt.prefixes, index, now):
                prefix, entry = hit
                plan.hits.append(entry)
                plan.read, read_ttl = prefix.tokens, entry.ttl

        cached_tokens = plan.read
        for _, prefix, ttl in breakpoints:
            if prefix.tokens <= plan.read:
                # This write is not billed, so its TTL cannot exceed that of the entry read.
                plan.writes[prefix.digest] = min(ttl, read_ttl)
                continue
            plan.writes[prefix.digest] = ttl
            if ttl == TTL_SECONDS["1h"]:
                plan.write_1h += prefix.tokens - cached_tokens
            else:
                plan.write_5m += prefix.tokens - cached_tokens
            cached_tokens = prefix.tokens
        plan.input_tokens -= cached_tokens
        return plan

    def renew(self, plan: CachePlan) -> None:
        """Extend the TTL of the entries that `plan` reads. Called when the request is admitted."""
        for entry in plan.hits:
            entry.expires_at = max(entry.expires_at, plan.started_at + entry.ttl)

    def write(self, plan: CachePlan) -> None:
        """Store the entries of `plan` when the reply begins.

        TTLs count from the request's start.
        """
        for digest, ttl in plan.writes.items():
            current = self._entries.get(digest)
            if current is None or current.expires_at < plan.started_at + ttl:
                self._entries[digest] = CacheEntry(ttl, plan.started_at + ttl)

    def _find_cached_prefix(
        self, prefixes: list[Prefix], breakpoint_index: int, now: float
    ) -> tuple[Prefix, CacheEntry] | None:
        for index in range(breakpoint_index, -1, -1):
            prefix = prefixes[index]
            if prefixes[breakpoint_index].position - prefix.position >= LOOKBACK_BLOCKS:
                break
            entry = self._entries.get(prefix.digest)
            if entry and entry.expires_at > now:
                return prefix, entry
        return None
