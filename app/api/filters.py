"""Query parameters that filter runs, and the calls in a usage report."""

import re
from datetime import timedelta
from typing import Annotated

from fastapi import Depends, Query
from sqlmodel.sql.expression import SelectOfScalar

from app.api.dependencies import RunReader, UsageReader
from app.billing.reports.filters import UsageFilter
from app.billing.reports.group_names import parse_name
from app.core import clock
from app.core.errors import UnprocessableContent
from app.core.schemas import Label, UtcDatetime, VersionNumber
from app.runs.models import Run
from app.runs.schemas import Status
from app.runs.search import build_run_query


async def _parse_run_filters(
    caller: RunReader,
    session_id: Label | None = None,
    tenant: Label | None = None,
    user: Label | None = None,
    agent: Label | None = None,
    status: Status | None = None,
    since: Annotated[UtcDatetime | None, Query(alias="from", description="Inclusive.")] = None,
    until: Annotated[UtcDatetime | None, Query(alias="to", description="Exclusive.")] = None,
) -> SelectOfScalar[Run]:
    return build_run_query(caller, session_id, tenant, user, agent, status, since, until)


RunQueryDep = Annotated[SelectOfScalar[Run], Depends(_parse_run_filters)]


_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DEFAULT_WINDOW = "24h"
# Calls are timestamped by the database's clock, which may be ahead of this process's.
_CLOCK_SKEW = timedelta(seconds=5)


async def _parse_usage_filter(
    caller: UsageReader,
    window: Annotated[Label | None, Query(description="Such as 30m, 24h, 7d or 4w.")] = None,
    since: Annotated[UtcDatetime | None, Query(alias="from", description="Inclusive.")] = None,
    until: Annotated[UtcDatetime | None, Query(alias="to", description="Exclusive.")] = None,
    tenant: Label | None = None,
    user: Label | None = None,
    agent: Label | None = None,
    version: VersionNumber | None = None,
    model: Label | None = None,
    key: Label | None = None,
    account: Label | None = None,
    purpose: Label | None = None,
    include_simulated: Annotated[
        bool, Query(description="Also count simulated tenants, as `tenant` and `account` do.")
    ] = False,
) -> UsageFilter:
    if window and since:
        raise UnprocessableContent("invalid_request", "Give `window` or `from`, not both.")
    window = window or _DEFAULT_WINDOW
    if not re.fullmatch("[1-9][0-9]{0,3}[mhdw]", window):
        raise UnprocessableContent(
            "invalid_request", "window: must be a duration such as 30m, 24h, 7d or 4w"
        )
    if since is None:
        duration = timedelta(**{_UNITS[window[-1]]: int(window[:-1])})
        since = (until or clock.now()) - duration
    if until and until <= since:
        raise UnprocessableContent("invalid_request", "`to` must be later than `from`.")
    values_by_column = {
        "tenant_id": tenant,
        "user_id": user,
        "agent": agent,
        "agent_version": version,
        "model": model,
        "key_id": key,
        "account_id": account,
        "purpose": purpose,
    }
    column_filters = {
        column: parse_name(value) for column, value in values_by_column.items() if value
    }
    return UsageFilter(
        caller,
        since,
        requested_until=until or clock.now(),
        until=until or clock.now() + _CLOCK_SKEW,
        column_values=column_filters,
        includes_simulated=include_simulated or account is not None,
    )


UsageFilterDep = Annotated[UsageFilter, Depends(_parse_usage_filter)]
