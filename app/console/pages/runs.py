from typing import Annotated, get_args

from fastapi import APIRouter, Header, Request, Response

from app.console import run_summary
from app.console.current_user import CurrentUser
from app.console.forms import Form, Query
from app.console.login_sessions import SessionBoundResponse
from app.console.periods import PERIODS, get_period
from app.console.rendering import render, render_success
from app.console.turns import load_run_input
from app.core.schemas import Slug
from app.runs.schemas import Status

router = APIRouter(prefix="/runs")

_STATUSES = {"": "Any"} | {status: status.capitalize() for status in get_args(Status)}
_PERIODS = {"": "Any"} | {value: period.name for value, period in PERIODS.items()}


@router.get("")
async def search_runs(request: Request, user: CurrentUser, query: Query) -> Response:
    filters = query.get_non_empty("q", "status", "tenant", "agent", "user", "session_id", "page")
    period_filter = get_period(query["period"]).build_query() if query["period"] else {}
    runs = await user.api.get_page("/v1/runs", **filters, **period_filter)
    return await render(request, "runs.html", runs=runs, statuses=_STATUSES, periods=_PERIODS)


@router.get("/{run_id}")
async def show_run(request: Request, user: CurrentUser, run_id: Slug) -> Response:
    run = await load_run_input(user.api, await user.api.get(f"/v1/runs/{run_id}"))
    timeline = await user.api.get_or_none(f"/v1/runs/{run_id}/timeline")
    return await render(
        request,
        "run.html",
        run=run,
        timeline=timeline,
        explain_latency=run_summary.explain_latency,
        explain_cost=run_summary.explain_cost,
        format_span_name=run_summary.format_span_name,
    )


@router.get("/{run_id}/events")
async def stream_events(
    request: Request,
    user: CurrentUser,
    run_id: Slug,
    after: str = "",
    last_event_id: Annotated[str, Header()] = "",
) -> Response:
    stream = user.api.proxy_get(f"/v1/runs/{run_id}/events", after=last_event_id or after)
    return SessionBoundResponse(stream, request)


@router.post("/{run_id}/cancel")
async def cancel_run(request: Request, user: CurrentUser, run_id: Slug) -> Response:
    run = await user.api.send("POST", f"/v1/runs/{run_id}/cancel")
    return await render_success(request, f"The run is {run['status']}.")


@router.post("/{run_id}/tool-results")
async def post_tool_result(
    request: Request, user: CurrentUser, run_id: Slug, form: Form
) -> Response:
    result = {"tool_use_id": form["tool_use_id"], "output": form.get_text("output")}
    await user.api.send("POST", f"/v1/runs/{run_id}/tool-results", result)
    return await render_success(request, "The result was sent.")
