"""Streams reports as CSV."""

import csv
import io
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal

from fastapi.responses import StreamingResponse

_FORMULA_PREFIXES = tuple("=+-@\t\r\n＝＋－＠")  # noqa: RUF001


def build_csv_response(
    name: str,
    columns: Sequence[str],
    batches: AsyncIterator[Iterable[Mapping[str, object]]],
    *,
    bom: bool,
) -> StreamingResponse:
    async def generate_chunks() -> AsyncIterator[str]:
        yield ("\ufeff" if bom else "") + _format_rows([columns])
        async for rows in batches:
            yield _format_rows([_convert_cell(row[column]) for column in columns] for row in rows)

    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(generate_chunks(), media_type="text/csv", headers=headers)


def _format_rows(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    # Strings are always quoted, so that a parser that splits on semicolons cannot split a cell.
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return buffer.getvalue()


class _FixedPointDecimal(Decimal):
    def __str__(self) -> str:
        return f"{self.normalize():f}"


def _convert_cell(value: object) -> object:
    match value:
        case str() if value.startswith(_FORMULA_PREFIXES) or value.lstrip().startswith(
            _FORMULA_PREFIXES
        ):
            return f"'{value}"
        case bool():
            return int(value)
        case Decimal():
            return _FixedPointDecimal(value)
        case datetime():
            return value.isoformat()
    return value
