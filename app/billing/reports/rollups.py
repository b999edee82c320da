"""Precomputed ledger sums per time block, so that a monthly report reads a few dozen blocks.

`ended_at` is set when a record closes, so a past hour never changes and each block is written once.
Rollups add no work to a run's steps.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

from app.billing.reports.aggregates import CACHING, SPENDING, AggregateSpec
from app.core.db import Database

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# The upsert locks the row until its transaction ends.
LOCK_PROGRESS = """
INSERT INTO rollup_progress AS p VALUES (true, 'epoch') ON CONFLICT (id) DO UPDATE SET id = true
"""

# The 10-minute margin allows for a statement that read its timestamp and then waited for a lock.
_LOCK_NEXT_RANGE = f"""{LOCK_PROGRESS}
RETURNING rolled_until AS since, date_bin('1 hour', least(
    now() - interval '10 minutes',
    (SELECT min(ended_at) + interval '6 hours' FROM calls WHERE ended_at >= p.rolled_until)
), 'epoch') AS until
"""


def floor_to_block(time: datetime, hours: int) -> datetime:
    return time - (time - EPOCH) % timedelta(hours=hours)


def split_into_blocks(
    since: datetime, until: datetime, block_sizes: Sequence[int]
) -> Iterator[tuple[int, datetime, datetime]]:
    """Split a period into `(hours, start, end)` ranges, using the largest blocks that fit.

    `hours` is 0 for a range that no block size covers.
    """
    if since >= until:
        return
    if not block_sizes:
        yield 0, since, until
        return
    *smaller_sizes, hours = block_sizes
    start = floor_to_block(since - timedelta.resolution, hours) + timedelta(hours=hours)
    end = floor_to_block(until, hours)
    if start >= end:
        yield from split_into_blocks(since, until, smaller_sizes)
        return
    yield from split_into_blocks(since, start, smaller_sizes)
    yield hours, start, end
    yield from split_into_blocks(end, until, smaller_sizes)


async def get_rolled_until(db: Database) -> datetime:
    row = await db.fetch_one("SELECT rolled_until FROM rollup_progress")
    return row["rolled_until"] if row else EPOCH


async def roll_up(db: Database) -> None:
    while await _roll_up_next_range(db):
        pass


async def _roll_up_next_range(db: Database) -> bool:
    async with db.sql_transaction() as connection:
        cursor = await connection.execute(_LOCK_NEXT_RANGE)
        (time_range,) = await cursor.fetchall()
        if time_range["until"] <= time_range["since"]:
            return False
        for spec in (SPENDING, CACHING):
            for source_hours, hours in pairwise((0, *spec.block_hours)):
                block_range = {
                    name: floor_to_block(time, hours) for name, time in time_range.items()
                }
                for rollup in spec.rollups:
                    sql = _build_rollup_sql(spec, rollup, source_hours, hours)
                    await connection.execute(sql, block_range)
        await connection.execute("UPDATE rollup_progress SET rolled_until = %(until)s", time_range)
    return True


def _build_rollup_sql(spec: AggregateSpec, rollup: Any, source_hours: int, hours: int) -> str:
    """Build the INSERT for blocks of `hours`, from blocks of `source_hours` (0: from `calls`)."""
    table = rollup.__tablename__
    dimensions = spec.dimensions(rollup)
    get_expression: Callable[[str], str]
    if source_hours:
        source = f"{table} WHERE hours = {source_hours}"
        time_column = "starts_at"
        get_expression = str
    else:
        source = f"calls WHERE {spec.counted}"
        time_column = "ended_at"
        get_expression = spec.get_call_expression
    keys = ", ".join(map(get_expression, dimensions))
    sums = ", ".join(f"sum({get_expression(name)})" for name in spec.sums)
    return f"""
        INSERT INTO {table} (hours, starts_at, {", ".join([*dimensions, *spec.sums])})
        SELECT {hours}, date_bin('{hours} hours', {time_column}, 'epoch'), {keys}, {sums}
        FROM {source} AND {time_column} >= %(since)s AND {time_column} < %(until)s
        GROUP BY 2, {keys} ORDER BY 2, tenant_id
    """
