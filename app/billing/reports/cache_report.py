"""The cache report: hit ratios and the cost of misses for each agent version."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from app.billing.models import MissCause
from app.billing.reports.aggregate_query import AggregateQuery
from app.billing.reports.aggregates import CACHING
from app.billing.reports.filters import UsageFilter
from app.billing.reports.rollups import get_rolled_until
from app.core.db import Database
from app.core.ids import OPERATOR
from app.core.schemas import ResponseModel, Usd

_VERSION_COLUMNS = ("agent", "agent_owner", "agent_version")
_NEGLIGIBLE_LOSS_RATIO = Decimal("0.1")

_ADVICE: dict[MissCause, str] = {
    "first_use": "prefixes that had not been sent before. That cost is unavoidable",
    "version_changed": "new versions of the agent, each with a cold cache. Batch your edits",
    "expired": "pauses longer than the cache TTL. With `cache_lifetime: auto`, recurring pauses "
    "are covered once they have been observed, in sessions whose id the client sets",
    "route_moved": "sessions that moved to another account or model. Check the capacity",
    "compacted": "compactions and refused turns. A higher `compact_at_tokens` compacts less often",
    "under_minimum": "prompts too short for the model to cache. They cost little anyway",
    "not_marked": "content with no cache breakpoint: the agent's `prompt_cache_level` excludes it, "
    "or it is reused too rarely to recover the cost of a write",
    "unexplained": "misses that should have been hits. Check for a gateway that edits requests "
    "or spreads them over several workspaces",
}


class StepShare(ResponseModel):
    step: int
    """The step number. The highest reported step also includes all later steps."""
    calls: int
    read_share: float


class TierShare(ResponseModel):
    tokens: int
    read_share: float


class Loss(ResponseModel):
    cause: MissCause
    calls: int
    lost_usd: Usd


class CacheHealth(ResponseModel):
    agent: str
    agent_version: int
    agent_owner: str | None
    """The tenant that owns the agent. Null for a shared agent."""
    calls: int
    read_share: float
    steps: list[StepShare]
    shared: TierShare
    """Tools and system prompt. The token count is an estimate."""
    rolling: TierShare
    """The context and the history."""
    saved_usd: Usd
    """The saving compared with no caching, net of write premiums and refreshes."""
    refresh_usd: Usd
    lost_usd: Usd
    """The extra cost compared with no cache misses."""
    losses: list[Loss]
    verdict: str


async def build_cache_report(db: Database, usage_filter: UsageFilter) -> list[CacheHealth]:
    query = AggregateQuery(CACHING, usage_filter, await get_rolled_until(db))
    rows = await db.read(query.select_totals([*_VERSION_COLUMNS, "purpose", "miss_cause", "step"]))
    return [
        _build_health(version_rows)
        for version_rows in _group_rows(rows, *_VERSION_COLUMNS).values()
    ]


def _build_health(rows: list[Any]) -> CacheHealth:
    agent, owner, version = (rows[0][name] for name in _VERSION_COLUMNS)
    steps = [row for row in rows if row["purpose"] == "step"]
    refresh_cost = _sum_column([row for row in rows if row["purpose"] == "refresh"], "cost")
    prompt, read, shared, shared_read = (
        _sum_column(steps, name) for name in ("prompt", "read", "shared", "shared_read")
    )
    misses = [row for row in steps if row["miss_cause"]]
    losses = [
        Loss(
            cause=cause,
            calls=_sum_column(cause_rows, "calls"),
            lost_usd=_sum_column(cause_rows, "lost"),
        )
        for (cause,), cause_rows in _group_rows(misses, "miss_cause").items()
    ]
    losses.sort(key=lambda loss: -loss.lost_usd)
    saved = _sum_column(steps, "saved") - refresh_cost
    return CacheHealth(
        agent=agent,
        agent_version=version,
        agent_owner=None if owner == OPERATOR else owner,
        calls=_sum_column(steps, "calls"),
        read_share=_get_ratio(read, prompt),
        steps=[
            StepShare(
                step=step,
                calls=_sum_column(step_rows, "calls"),
                read_share=_get_ratio(
                    _sum_column(step_rows, "read"), _sum_column(step_rows, "prompt")
                ),
            )
            for (step,), step_rows in _group_rows(steps, "step").items()
        ],
        shared=TierShare(tokens=shared, read_share=_get_ratio(shared_read, shared)),
        rolling=TierShare(
            tokens=prompt - shared, read_share=_get_ratio(read - shared_read, prompt - shared)
        ),
        saved_usd=saved,
        refresh_usd=refresh_cost,
        lost_usd=_sum_column(steps, "lost"),
        losses=losses,
        verdict=_build_summary(_get_ratio(read, prompt), Decimal(saved), losses),
    )


def _build_summary(hit_ratio: float, saved: Decimal, losses: list[Loss]) -> str:
    effect = f"saved {_format_usd(saved)}" if saved >= 0 else f"cost {_format_usd(-saved)} extra"
    summary = f"{hit_ratio:.0%} of input was read from the cache, which {effect}."
    lost = sum(loss.lost_usd for loss in losses)
    if not losses or lost <= _NEGLIGIBLE_LOSS_RATIO * saved:
        return f"Healthy: {summary}"
    largest_loss = losses[0]
    advice = _ADVICE[largest_loss.cause]
    return f"{summary} The largest loss, {_format_usd(largest_loss.lost_usd)}, is to {advice}."


def _group_rows(rows: Sequence[Any], *names: str) -> dict[tuple[Any, ...], list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in names)].append(row)
    return dict(sorted(groups.items()))


def _sum_column(rows: list[Any], name: str) -> Any:
    return sum(row[name] for row in rows)


def _get_ratio(numerator: int, denominator: int) -> float:
    return numerator / denominator if denominator > 0 else 0.0


def _format_usd(usd: Decimal) -> str:
    return f"${usd:,.2f}" if usd >= 1 else f"${usd:.4f}"
