"""The sums that reports compute over the ledger, and the rollup tables that precompute them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from app.billing.models import CacheRollup, UsageRollup, UserRollup

_CACHE_WRITE_TOKENS = "cache_write_5m_tokens + cache_write_1h_tokens"
_MAX_REPORTED_STEP = 50


@dataclass(frozen=True)
class AggregateSpec:
    sums: Mapping[str, str]
    """Maps each sum's name to the SQL expression for one call's contribution."""
    rollups: tuple[Any, ...]
    block_hours: tuple[int, ...]
    """Block sizes. Each is a multiple of the previous one."""
    counted: str = "true"
    """The SQL condition that selects the calls to include."""
    derived: Mapping[str, str] = field(default_factory=dict)
    """SQL expressions for the dimensions that are not plain columns of `calls`."""

    def dimensions(self, rollup: Any) -> list[str]:
        non_dimensions = ("pk", "hours", "starts_at", *self.sums)
        return [name for name in rollup.model_fields if name not in non_dimensions]

    def get_call_expression(self, name: str) -> str:
        return self.sums.get(name) or self.derived.get(name, name)


SPENDING = AggregateSpec(
    sums={
        "calls": "1",
        "estimated_calls": "estimated::int",
        "input_tokens": "input_tokens",
        "cache_read_tokens": "cache_read_tokens",
        "cache_write_tokens": _CACHE_WRITE_TOKENS,
        "output_tokens": "output_tokens",
        "cost_usd": "cost_usd",
    },
    rollups=(UsageRollup, UserRollup),
    block_hours=(1, 6, 24, 120),
)

CACHING = AggregateSpec(
    sums={
        "calls": "1",
        "prompt": f"input_tokens + cache_read_tokens + {_CACHE_WRITE_TOKENS}",
        "read": "cache_read_tokens",
        "shared": "shared_tokens",
        "shared_read": "least(cache_read_tokens, shared_tokens)",
        "saved": "saved_usd",
        "lost": "lost_usd",
        "cost": "cost_usd",
    },
    rollups=(CacheRollup,),
    block_hours=(24, 120),  # A shorter block would have nearly a row for each call.
    counted="(shared_tokens > 0 OR purpose = 'refresh')",
    derived={"step": f"least(step, {_MAX_REPORTED_STEP})"},
)
