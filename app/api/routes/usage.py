from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import BeforeValidator
from sqlmodel import select

from app.api.csv_export import build_csv_response
from app.api.dependencies import BackendDep, Paging
from app.api.filters import UsageFilterDep
from app.api.routers import create_router
from app.billing.models import Call
from app.billing.reports.cache_report import CacheHealth, build_cache_report
from app.billing.reports.summary import Grouping, Interval, get_owner_column, summarize_usage
from app.billing.schemas import CallView, Summary, Totals
from app.core.errors import UnprocessableContent
from app.core.pagination import Page, PageRequest
from app.core.schemas import Label

router = create_router("/usage", "Usage")

Format = Literal["json", "csv"]
ByteOrderMark = Annotated[
    bool, Query(description="Start a CSV with a byte order mark, so that Excel reads it as UTF-8.")
]
Groupings = Annotated[
    list[Grouping],
    BeforeValidator(lambda values: [name for value in values for name in value.split(",")]),
    Query(default_factory=list, max_length=2, description="One, or two such as `tenant,model`."),
]

_CSV_BATCH_SIZE = 500
_CALL_COLUMNS = sorted([*CallView.model_fields], key=lambda name: name.endswith("_tokens"))
_CSV_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}


@router.get("/summary", response_model=Summary, responses=_CSV_RESPONSES)
async def get_usage_summary(
    usage_filter: UsageFilterDep,
    backend: BackendDep,
    group_by: Groupings,
    interval: Annotated[Interval | None, Query(description="Makes a time series, in UTC.")] = None,
    top: Annotated[
        int | None,
        Query(
            ge=1, le=1000, description="Keep the `top` groups by cost; sum the rest as `(other)`."
        ),
    ] = None,
    format: Format = "json",
    bom: ByteOrderMark = False,
) -> Summary | Response:
    """Sum the tokens and cost of the calls that ended in a period, by default the last 24 hours."""
    summary = await summarize_usage(backend.db, usage_filter, group_by, interval, top)
    if format == "json":
        return summary

    async def generate_rows() -> AsyncIterator[list[dict[str, object]]]:
        grouped = [{"tenant": None} | group.model_dump() | group.keys for group in summary.groups]
        yield grouped if group_by or interval else [summary.totals.model_dump()]

    columns = [*group_by, *Totals.model_fields, "cached_share"]
    if interval:
        columns.insert(0, "start")
    if get_owner_column(usage_filter, group_by):
        columns.append("tenant")
    return build_csv_response("usage", columns, generate_rows(), bom=bom)


@router.get("/calls", response_model=Page[CallView], responses=_CSV_RESPONSES)
async def list_calls(
    usage_filter: UsageFilterDep,
    paging: Paging,
    backend: BackendDep,
    order: Literal["recent", "cost"] = "recent",
    run_id: Label | None = None,
    session_id: Label | None = None,
    format: Format = "json",
    bom: ByteOrderMark = False,
) -> Page[CallView] | Response:
    """List provider requests, including rejected ones. A CSV contains all pages."""
    query = select(Call).where(*usage_filter.build_call_conditions(Call))
    if run_id:
        query = query.where(Call.run_id == run_id)
    if session_id:
        query = query.where(Call.session_id == session_id)
    sort_columns = (Call.cost_usd if order == "cost" else Call.ended_at, Call.id)
    if format == "json":
        return await paging.read_page(
            backend.db,
            query,
            CallView.model_validate,
            *sort_columns,
            descending=True,
            has_small_rows=True,
        )

    if order == "cost":
        raise UnprocessableContent("invalid_request", "CSV is ordered by time. Omit `order`.")

    async def generate_rows() -> AsyncIterator[list[dict[str, object]]]:
        # One query per page, so that a slow download holds no database connection.
        page_request: PageRequest | None = PageRequest(_CSV_BATCH_SIZE, None)
        while page_request:
            page = await page_request.read_page(
                backend.db,
                query,
                CallView.model_validate,
                *sort_columns,
                descending=True,
                has_small_rows=True,
            )
            yield [call.model_dump() for call in page.data]
            page_request = PageRequest(_CSV_BATCH_SIZE, page.next_page) if page.next_page else None

    return build_csv_response("calls", _CALL_COLUMNS, generate_rows(), bom=bom)


@router.get("/cache")
async def get_cache_health(usage_filter: UsageFilterDep, backend: BackendDep) -> Page[CacheHealth]:
    """Get the cache reads, misses and miss causes of each agent version."""
    return Page(data=await build_cache_report(backend.db, usage_filter), next_page=None)
