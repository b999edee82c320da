"""Keyset pagination. Unlike with offsets, new rows never shift a page."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter
from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Select, func, literal, literal_column, select, tuple_
from sqlalchemy.orm import defer
from sqlmodel.sql.expression import SelectOfScalar

from app.core.db import Database
from app.core.errors import UnprocessableContent
from app.core.limiter import hold_request_slot
from app.core.sanitize import clean_json
from app.core.schemas import UtcDatetime

_MAX_SCANNED_ROWS = 20_000
_MAX_PAGE_BYTES = 8 * 2**20

_KEY_TYPES: dict[object, TypeAdapter[Any]] = {
    str: TypeAdapter(str),
    int: TypeAdapter(Annotated[int, Field(ge=0, lt=2**63)]),
    Decimal: TypeAdapter(Annotated[Decimal, Field(max_digits=60)]),
    datetime | None: TypeAdapter(UtcDatetime),
}


class Page[Item](BaseModel):
    data: list[Item]
    next_page: str | None = Field(
        description="Pass it as `page` to get the next page. Null on the last page."
    )


@dataclass(frozen=True)
class PageRequest:
    limit: int
    page: str | None

    async def read_page[Row, Item](
        self,
        db: Database,
        query: SelectOfScalar[Row],
        view: Callable[[Row], Item],
        *order: Any,
        descending: bool = False,
        omitted: tuple[str, ...] = (),
        has_small_rows: bool = False,
    ) -> Page[Item]:
        """Return one page of `query`, sorted by the columns in `order`, which form a unique key.

        The page is limited to `_MAX_PAGE_BYTES`, but always includes the first row. The columns in
        `omitted` are neither loaded nor counted. `has_small_rows` skips the size query.
        """
        table = order[0].class_
        query = self._apply_cursor(query, order, descending)
        query = query.options(*(defer(getattr(table, name)) for name in omitted))
        async with hold_request_slot(), db.transaction() as session:
            max_row_count = None
            if not has_small_rows:
                count_query = _build_row_count_query(
                    query.limit(self.limit + 1), order, descending, omitted
                )
                max_row_count = await session.scalar(count_query)
            rows = (await session.exec(query.limit(max_row_count or self.limit + 1))).all()
        page_rows = rows[: self.limit]
        has_more = len(rows) > self.limit or bool(max_row_count and page_rows)
        next_page = (
            _encode_cursor([getattr(page_rows[-1], column.key) for column in order])
            if has_more
            else None
        )
        return Page(data=[view(row) for row in page_rows], next_page=next_page)

    async def scan_page[Row, Item](
        self,
        db: Database,
        query: SelectOfScalar[Row],
        condition: ColumnElement[bool],
        view: Callable[[Row], Item],
        key: Any,
        omitted: tuple[str, ...] = (),
    ) -> Page[Item]:
        """Return one page, newest first, for a `condition` that no index supports.

        Each page scans at most `_MAX_SCANNED_ROWS` rows.
        """
        keys = self._apply_cursor(query, (key,), descending=True).with_only_columns(key)
        async with db.transaction() as session:
            last_key = await session.scalar(keys.offset(_MAX_SCANNED_ROWS - 1).limit(1))
        bounded_query = query.where(key >= last_key) if last_key else query
        page = await self.read_page(
            db, bounded_query.where(condition), view, key, descending=True, omitted=omitted
        )
        if last_key and not page.next_page:
            page.next_page = _encode_cursor([last_key])
        return page

    def _apply_cursor[Row](
        self, query: SelectOfScalar[Row], order: tuple[Any, ...], descending: bool
    ) -> SelectOfScalar[Row]:
        if self.page:
            key = tuple_(*order)
            last_key = tuple_(*_decode_cursor(self.page, order))
            query = query.where(key < last_key if descending else key > last_key)
        return query.order_by(*(column.desc() if descending else column for column in order))


def _build_row_count_query(
    query: SelectOfScalar[Any], order: tuple[Any, ...], descending: bool, omitted: tuple[str, ...]
) -> Select[Any]:
    """Build a query for the number of rows that fit `_MAX_PAGE_BYTES`. No result if all rows fit.

    Postgres stops at the first row over the limit, and gets the length of a text column without
    reading its value.
    """
    rows = query.subquery()
    keys = [rows.c[column.key].desc() if descending else rows.c[column.key] for column in order]
    window: dict[str, Any] = {"order_by": keys, "rows": (None, 0)}
    totals = (
        select(
            func.row_number().over(**window).label("number"),
            func.sum(_build_row_size_sql(order[0].class_, omitted)).over(**window).label("size"),
        )
        .select_from(rows)
        .subquery()
    )
    overflows = (totals.c.size > _MAX_PAGE_BYTES) & (totals.c.number > 1)
    return select(totals.c.number - 1).where(overflows).limit(1)


@cache
def _build_row_size_sql(table: Any, omitted: tuple[str, ...]) -> ColumnElement[int]:
    """Use literal SQL: building it from expressions would cost more than reading a small page."""
    sizes = [
        f'coalesce(octet_length("{column.name}"::text), 0)::bigint'
        for column in table.__table__.columns
        if column.name not in omitted
    ]
    return literal_column(" + ".join(sizes))


def _encode_cursor(key: list[Any]) -> str:
    return base64.urlsafe_b64encode(to_json(key)).decode()


def _decode_cursor(page: str, order: tuple[Any, ...]) -> list[Any]:
    try:
        values = clean_json(from_json(base64.urlsafe_b64decode(page)))
        return [
            literal(
                _KEY_TYPES[column.class_.model_fields[column.key].annotation].validate_python(value)
            )
            for column, value in zip(order, values, strict=True)
        ]
    except ValueError, TypeError:
        raise UnprocessableContent(
            "invalid_page", "`page` must be a `next_page` from this list."
        ) from None
