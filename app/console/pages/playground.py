"""The chat page. The server renders each turn's input, and the browser renders its events."""

import asyncio
import secrets

from fastapi import APIRouter, Request, Response

from app.console.client import ApiResponseError, InProcessApiClient, Json
from app.console.current_user import ConsoleUser, CurrentUser
from app.console.forms import Form, FormFields, Query
from app.console.impersonation import ImpersonationTokenCache
from app.console.rendering import build_url, render
from app.console.turns import load_run_input
from app.core import clock

router = APIRouter(prefix="/playground")

_MAX_TURNS = 20


@router.get("")
async def show_chat(request: Request, user: CurrentUser, query: Query) -> Response:
    if not user.has_permissions("runs:write", "runs:read"):
        raise ApiResponseError(
            403, "The playground needs a key with the scopes 'runs:write' and 'runs:read'."
        )
    chat = {name: query[name] for name in ("tenant", "agent", "user", "session")}
    context: Json = dict.fromkeys(["runs", "tenants", "agents", "problem"])
    if chat["session"]:
        session = {"tenant": chat["tenant"], "session_id": chat["session"]}
        runs = await user.api.get("/v1/runs", **session, limit=_MAX_TURNS)
        if runs["data"] and user.is_operator:  # A tenant's URL omits the tenant.
            chat["tenant"] = runs["data"][0]["tenant_id"]
            runs["data"] = [run for run in runs["data"] if run["tenant_id"] == chat["tenant"]]
        turns = await asyncio.gather(*(load_run_input(user.api, run) for run in runs["data"]))
        context["runs"] = runs | {"data": turns}
    else:
        chat["session"] = f"console-{secrets.token_hex(8)}"
        if user.is_operator:
            context["tenants"] = await user.api.get_page("/v1/admin/tenants")
        try:
            context["agents"] = await _list_agents(request, user, query)
        except ApiResponseError as error:
            context["problem"] = error.message
    return await render(request, "playground.html", chat=chat, **context)


@router.post("")
async def send_message(request: Request, user: CurrentUser, form: Form) -> Response:
    api = await _get_tenant_client(request, user, form)
    turn = {"input": form.get_text("input"), "session_id": form["session"]}
    if (
        form["timezone"] in clock.get_zone_names()
    ):  # Ignore an unknown zone: the user cannot fix it.
        turn["timezone"] = form["timezone"]
    run = await api.send("POST", "/v1/runs", turn | form.get_non_empty("agent", "user"))
    response = await render(request, "parts/turn.html", run=run | turn)
    chat = form.get_non_empty("tenant", "agent", "user", "session")
    response.headers["Content-Location"] = build_url("playground", **chat)
    return response


async def _get_tenant_client(
    request: Request, user: ConsoleUser, fields: FormFields
) -> InProcessApiClient:
    if not user.is_operator:
        return user.api
    tokens: ImpersonationTokenCache = request.app.state.impersonation_tokens
    return await tokens.get_tenant_client(user, fields.get_slug("tenant"))


async def _list_agents(request: Request, user: ConsoleUser, query: FormFields) -> Json | None:
    """Return the selectable agents, or None if the key cannot list them."""
    if not user.has_permissions("agents:write"):
        return None
    # Impersonation is audited, so list only the shared agents until the operator selects a tenant.
    api = await _get_tenant_client(request, user, query) if query["tenant"] else user.api
    heads: Json = await api.get_page("/v1/agents")
    active_heads = {head["id"]: head for head in heads["data"] if not head["archived"]}
    return heads | {"data": list(active_heads.values())}
