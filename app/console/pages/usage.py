"""The usage and cache report pages."""

import asyncio
from collections import defaultdict
from datetime import datetime

from fastapi import APIRouter, Request, Response

from app.console.client import PAGE_SIZE, Json
from app.console.current_user import ConsoleUser, CurrentUser
from app.console.forms import FormFields, Query
from app.console.periods import PERIODS, Period, get_period
from app.console.rendering import render

router = APIRouter()

_FILTERS = ("tenant", "user", "agent", "model", "include_simulated")
_MAX_SERIES = 5
_OTHER_GROUP = "(other)"
_TOKEN_FIELDS = {
    "Read": "cache_read_tokens",
    "Written": "cache_write_tokens",
    "Fresh": "input_tokens",
    "Output": "output_tokens",
}


@router.get("/usage")
async def show_usage(request: Request, user: CurrentUser, query: Query) -> Response:
    period = _get_period(query)
    group_by = _get_group_by(user, query)
    report = _build_report_query(user, query)
    starts = period.list_interval_starts()
    table, series = await asyncio.gather(
        user.api.get("/v1/usage/summary", **report, top=PAGE_SIZE),
        user.api.get("/v1/usage/summary", **report, top=_MAX_SERIES, interval=period.interval),
    )
    for group in (*table["groups"], *series["groups"]):
        group["key"] = _build_label(group["keys"], group_by)
    # Series are in the table's order, highest cost first, followed by the `(other)` group.
    series_keys = {group["key"] for group in series["groups"]}
    named_keys = series_keys - {_OTHER_GROUP}
    keys = [group["key"] for group in table["groups"] if group["key"] in named_keys]
    if _OTHER_GROUP in series_keys:
        keys.append(_OTHER_GROUP)
    costs = {}
    for key in keys:
        groups = [group for group in series["groups"] if group["key"] == key]
        costs[key] = _sum_by_interval(groups, "cost_usd", starts)
    tokens = {
        name: _sum_by_interval(series["groups"], field, starts)
        for name, field in _TOKEN_FIELDS.items()
    }
    return await render(
        request,
        "usage.html",
        periods=PERIODS,
        period=period,
        group_by=group_by,
        summary=table,
        labels=[period.format_label(start) for start in starts],
        costs=costs,
        tokens=tokens,
        other_group=_OTHER_GROUP,
    )


@router.get("/usage.csv")
async def download_usage(user: CurrentUser, query: Query) -> Response:
    report = _build_report_query(user, query)
    return user.api.proxy_get("/v1/usage/summary", **report, format="csv", bom="true")


@router.get("/cache")
async def show_cache(request: Request, user: CurrentUser, query: Query) -> Response:
    period = _get_period(query)
    report = await user.api.get(
        "/v1/usage/cache", **query.get_non_empty(*_FILTERS), **period.build_query()
    )
    versions = sorted(report["data"], key=lambda version: (-version["lost_usd"], -version["calls"]))
    for version in versions:
        version["name"] = (
            f"{version['agent_owner'] or ''}/{version['agent']}@{version['agent_version']}"
        )
    matches = (version for version in versions if version["name"] == query["show"])
    selected = next(matches, versions[0] if versions else None)
    context = {"versions": versions, "selected": selected, "max_rows": PAGE_SIZE}
    return await render(request, "cache.html", periods=PERIODS, period=period, **context)


def _build_label(keys: dict[str, str], group_by: str) -> str:
    """Unlike a group's `key`, the label does not depend on the response's other groups."""
    if _OTHER_GROUP in keys.values():
        return _OTHER_GROUP
    return "/".join(
        keys[name] for name in dict.fromkeys(["tenant", *group_by.split(",")]) if name in keys
    )


def _get_period(query: FormFields) -> Period:
    return get_period(query["period"] or "24h")


def _get_group_by(user: ConsoleUser, query: FormFields) -> str:
    return query["by"] or ("tenant" if user.is_operator else "agent")


def _build_report_query(user: ConsoleUser, query: FormFields) -> dict[str, str]:
    group_by = _get_group_by(user, query)
    return {
        "group_by": group_by,
        **query.get_non_empty(*_FILTERS),
        **_get_period(query).build_query(),
    }


def _sum_by_interval(groups: list[Json], field: str, starts: list[datetime]) -> list[float]:
    sums: defaultdict[datetime, float] = defaultdict(float)
    for group in groups:
        sums[datetime.fromisoformat(group["start"])] += group[field]
    return [sums[start] for start in starts]
