"""Aggregate queries that read rollups for complete blocks, and `calls` for the remainder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import (
    Label,
    Select,
    Subquery,
    func,
    literal,
    literal_column,
    select,
    text,
    union_all,
)
from sqlalchemy.types import NullType

from app.billing.models import Call
from app.billing.reports.aggregates import AggregateSpec
from app.billing.reports.filters import UsageFilter
from app.billing.reports.rollups import EPOCH, split_into_blocks

# Computed dimensions: name -> (SQL expression, the columns that it reads).
_COMPUTED = {
    "user_owner": ("CASE WHEN user_id IS NULL THEN '' ELSE tenant_id END", {"user_id"}),
    "user_or_agent_owner": (
        "CASE WHEN user_id IS NULL THEN agent_owner ELSE tenant_id END",
        {"user_id", "agent_owner"},
    ),
}


@dataclass(frozen=True)
class AggregateQuery:
    spec: AggregateSpec
    usage_filter: UsageFilter
    rolled_until: datetime

    def select_totals(
        self, columns: Sequence[str], interval: timedelta | None = None
    ) -> Select[Any]:
        """Select one row per combination of `columns`, and per `start` if `interval` is set."""
        return self.sum_rows(self.select_rows(columns, interval))

    def select_rows(self, columns: Sequence[str], interval: timedelta | None = None) -> Subquery:
        """Select the rollup blocks and calls that cover the period, before aggregation."""
        return union_all(*self._build_range_queries(columns, interval)).subquery()

    def sum_rows(self, rows: Subquery) -> Select[Any]:
        keys = [column for column in rows.c if column.name not in self.spec.sums]
        sums = [func.coalesce(func.sum(rows.c[name]), 0).label(name) for name in self.spec.sums]
        return select(*keys, *sums).group_by(*keys)

    def _build_range_queries(
        self, columns: Sequence[str], interval: timedelta | None
    ) -> Iterator[Select[Any]]:
        spec = self.spec
        usage_filter = self.usage_filter
        names = (*columns, *spec.sums)
        required_columns = set(usage_filter.column_values)
        for name in columns:
            required_columns |= _COMPUTED[name][1] if name in _COMPUTED else {name}
        usable_rollups = (
            table for table in spec.rollups if required_columns <= set(spec.dimensions(table))
        )
        rollup: Any = next(usable_rollups, None)
        max_block_duration = interval or timedelta.max
        block_sizes = [
            hours
            for hours in spec.block_hours
            if rollup and timedelta(hours=hours) <= max_block_duration
        ]
        since, until = usage_filter.since, usage_filter.until
        rollup_end = max(min(self.rolled_until, until), since)
        for hours, start, end in (
            *split_into_blocks(since, rollup_end, block_sizes),
            (0, rollup_end, until),
        ):
            if hours:
                table, time_column = rollup, rollup.starts_at
                values = [_select_value(name, name) for name in names]
                query = select(*values).select_from(rollup).where(rollup.hours == hours)
            else:
                table, time_column = Call, Call.ended_at
                values = [_select_value(name, spec.get_call_expression(name)) for name in names]
                query = select(*values).select_from(Call).where(text(spec.counted))
            if interval:
                binned = func.date_bin(literal(interval), time_column, literal(EPOCH))
                query = query.add_columns(binned.label("start"))
            yield query.where(
                *usage_filter.build_conditions(table), time_column >= start, time_column < end
            )


def _select_value(name: str, stored_sql: str) -> Label[Any]:
    sql = _COMPUTED[name][0] if name in _COMPUTED else stored_sql
    return literal_column(sql, NullType()).label(name)
