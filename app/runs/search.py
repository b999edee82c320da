"""Lists runs, filtered by attributes and by text."""

from datetime import datetime
from functools import partial

from sqlmodel import col, select
from sqlmodel.sql.expression import SelectOfScalar

from app.auth.caller import Caller
from app.core.db import Database
from app.core.ids import build_id_lower_bound, has_id_format
from app.core.pagination import Page, PageRequest
from app.runs.models import Run
from app.runs.schemas import RunView, Status
from app.runs.service import build_run_view
from app.sessions.models import Session

_OMITTED_COLUMNS = ("input", "context", "progress")


def build_run_query(
    caller: Caller,
    session_id: str | None = None,
    tenant: str | None = None,
    user: str | None = None,
    agent: str | None = None,
    status: Status | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> SelectOfScalar[Run]:
    filters = {"tenant_id": tenant, "user_id": user, "agent": agent, "status": status}
    query = (
        select(Run)
        .where(caller.build_row_filter(Run))
        .filter_by(**{column: value for column, value in filters.items() if value})
    )
    # The remaining conditions are written so that Postgres can use its indexes.
    if session_id:
        session_query = select(Session.pk).where(
            caller.build_row_filter(Session), Session.id == session_id
        )
        if tenant:
            session_query = session_query.where(Session.tenant_id == tenant)
        query = query.where(col(Run.session_pk).in_(session_query))
    if status and status != "completed":
        is_finished = status in ("failed", "cancelled")
        is_unfinished = col(Run.finished_at).is_(None)
        query = query.where(
            ~is_unfinished & col(Run.output).is_(None) if is_finished else is_unfinished
        )
    if since:
        query = query.where(Run.id >= build_id_lower_bound("run", since))
    if until:
        query = query.where(Run.id < build_id_lower_bound("run", until))
    return query


async def find_runs(
    db: Database, caller: Caller, query: SelectOfScalar[Run], text: str | None, paging: PageRequest
) -> Page[RunView]:
    build_view = partial(build_run_view, caller)
    if text and not has_id_format("run", text):
        in_title = col(Run.title).icontains(text, autoescape=True)
        in_output = col(Run.output).icontains(text, autoescape=True)
        return await paging.scan_page(
            db, query, in_title | in_output, build_view, Run.id, _OMITTED_COLUMNS
        )
    if text:
        query = query.where(Run.id == text)
    return await paging.read_page(
        db, query, build_view, Run.id, descending=True, omitted=_OMITTED_COLUMNS
    )
