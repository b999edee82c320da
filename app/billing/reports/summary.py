"""The usage summary: tokens and cost, by group and over time."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Subquery,
    Text,
    cast,
    func,
    literal,
    select,
    tuple_,
    union_all,
)

from app.billing.reports.aggregate_query import AggregateQuery
from app.billing.reports.aggregates import SPENDING
from app.billing.reports.filters import UsageFilter
from app.billing.reports.group_names import OTHER, format_name
from app.billing.reports.rollups import EPOCH, get_rolled_until
from app.billing.schemas import Group, Summary, Totals
from app.core.db import Database
from app.core.errors import UnprocessableContent

Grouping = Literal["tenant", "user", "model", "agent", "version", "key", "account", "purpose"]
Interval = Literal["minute", "hour", "day"]

_COLUMNS_BY_GROUPING: dict[Grouping, tuple[str, ...]] = {
    "tenant": ("tenant_id",),
    "user": ("user_id",),
    "model": ("model",),
    "agent": ("agent",),
    "version": ("agent", "agent_version"),
    "key": ("key_id",),
    "account": ("account_id",),
    "purpose": ("purpose",),
}


async def summarize_usage(
    db: Database,
    usage_filter: UsageFilter,
    groupings: Sequence[Grouping],
    interval: Interval | None,
    top: int | None = None,
) -> Summary:
    period = usage_filter.requested_until - usage_filter.since
    if interval == "minute" and period > timedelta(hours=25):
        raise UnprocessableContent(
            "invalid_request", "`interval=minute` is for periods of up to a day."
        )
    columns = list(
        dict.fromkeys(name for grouping in groupings for name in _COLUMNS_BY_GROUPING[grouping])
    )
    if owner_column := get_owner_column(usage_filter, groupings):
        columns.append(owner_column)
    query = AggregateQuery(SPENDING, usage_filter, await get_rolled_until(db))
    interval_duration = timedelta(**{f"{interval}s": 1}) if interval else None
    if top and columns:
        rows = await db.read(_select_top_by_cost(query, columns, interval_duration, top))
    else:
        rows = await db.read(query.select_totals(columns, interval_duration))

    groups = []
    if columns or interval:
        groups = [_build_group(row, groupings, owner_column) for row in rows]
    if owner_column:
        _qualify_ambiguous_keys(groups)
    groups.sort(key=lambda group: (group.start or EPOCH, -group.cost_usd, group.key))
    totals = Totals(**{name: sum(row[name] for row in rows) for name in SPENDING.sums})
    return Summary(
        since=usage_filter.since, until=usage_filter.requested_until, totals=totals, groups=groups
    )


def get_owner_column(usage_filter: UsageFilter, groupings: Sequence[Grouping]) -> str | None:
    """Return the column that distinguishes same-named users or agents of different tenants.

    Return None if none is needed. A shared agent is one group across all tenants, and so are calls
    without a user.
    """
    if not usage_filter.spans_tenants or "tenant" in groupings:
        return None
    has_agent = "agent" in groupings or "version" in groupings
    if "user" in groupings:
        return "user_or_agent_owner" if has_agent else "user_owner"
    return "agent_owner" if has_agent else None


def _select_top_by_cost(
    query: AggregateQuery, columns: list[str], interval: timedelta | None, top: int
) -> CompoundSelect[Any]:
    """Select the `top` groups by cost, and one row per interval for all other groups.

    That row is the total minus the top groups, which avoids aggregating each of the other groups.
    """

    def build_key(rows: Subquery) -> list[ColumnElement[str]]:
        return [func.coalesce(cast(rows.c[name], Text), "") for name in columns]

    group_totals = query.select_totals(columns).subquery()
    top_keys = (
        select(*build_key(group_totals))
        .order_by(group_totals.c.cost_usd.desc(), *build_key(group_totals))
        .limit(top)
    )
    source_rows = query.select_rows(columns, interval)
    top_groups = (
        query.sum_rows(source_rows).where(tuple_(*build_key(source_rows)).in_(top_keys)).cte()
    )

    start = [top_groups.c.start] if interval else []
    negated_top_groups = select(*start, *(-top_groups.c[name] for name in SPENDING.sums))
    remainder = query.sum_rows(
        union_all(query.select_totals([], interval), negated_top_groups).subquery()
    ).subquery()
    top_columns = [
        cast(column, Text) if column.name in columns else column for column in top_groups.c
    ]
    empty_keys = (literal("") for _ in columns)
    return union_all(
        select(*top_columns, literal(False).label("is_other")),
        select(*empty_keys, remainder, literal(True)).where(remainder.c.calls > 0),
    )


def _build_group(row: Any, groupings: Sequence[Grouping], owner_column: str | None) -> Group:
    def format_columns(names: Sequence[str]) -> str:
        return OTHER if row.get("is_other") else "@".join(format_name(row[name]) for name in names)

    keys = {grouping: format_columns(_COLUMNS_BY_GROUPING[grouping]) for grouping in groupings}
    key = "/".join(keys.values()) or "(all)"
    if owner_column and row[owner_column]:
        keys["tenant"] = format_columns([owner_column])
    return Group.model_validate({**row, "key": key, "keys": keys})


def _qualify_ambiguous_keys(groups: list[Group]) -> None:
    """Prefix the tenant to each `key` that would otherwise name several groups."""
    tenants_by_key = defaultdict(set)
    for group in groups:
        tenants_by_key[group.key].add(group.keys.get("tenant"))
    for group in groups:
        if len(tenants_by_key[group.key]) > 1 and "tenant" in group.keys:
            group.key = f"{group.keys['tenant']}/{group.key}"
