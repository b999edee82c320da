"""The capacity and planner pages."""

import asyncio

from fastapi import APIRouter, Request, Response

from app.console.client import ApiResponseError, Json
from app.console.current_user import CurrentUser
from app.console.forms import FormFields, Query
from app.console.rendering import render
from app.providers.rate_limits import BUCKETS
from app.scheduling.planner import Workload

router = APIRouter()


@router.get("/capacity")
async def show_capacity(request: Request, user: CurrentUser) -> Response:
    pools, workers = await asyncio.gather(
        user.api.get("/v1/admin/capacity"), user.api.get("/v1/admin/workers")
    )
    return await render(request, "capacity.html", pools=pools["data"], workers=workers["data"])


@router.get("/planner")
async def show_planner(request: Request, user: CurrentUser, query: Query) -> Response:
    agents = await user.api.get_page("/v1/admin/agents")
    plan = None
    problem = None
    if plan_request := _build_plan_request(query):
        try:
            plan = await user.api.send("POST", "/v1/admin/plan", plan_request)
        except ApiResponseError as error:
            problem = error.message
    context = {"agents": agents, "plan": plan, "problem": problem}
    return await render(request, "planner.html", 422 if problem else 200, **context)


def _build_plan_request(query: FormFields) -> Json:
    fields = {
        "workload": query.get_non_empty(*Workload.model_fields),
        "models": query.get_words("models"),
        "limits": query.get_non_empty(*BUCKETS, prefix="limits."),
    }
    return query.get_non_empty("agent", "tenant") | {
        name: value for name, value in fields.items() if value
    }
