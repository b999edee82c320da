"""Tenants, with their budgets and keys."""

import asyncio
from typing import get_args

from fastapi import APIRouter, Request, Response

from app.auth.caller import Scope
from app.console.client import ApiResponseError, InProcessApiClient
from app.console.current_user import CurrentUser
from app.console.forms import Form, FormFields, Query
from app.console.periods import PERIODS
from app.console.rendering import render, render_success
from app.core.schemas import Slug

router = APIRouter(prefix="/tenants")

_TENANTS_PATH = "/v1/admin/tenants"
_SETTINGS = ("monthly_budget_usd", "user_monthly_budget_usd", "weight", "max_unfinished_runs")


@router.get("")
async def list_tenants(request: Request, user: CurrentUser, query: Query) -> Response:
    tenants = await user.api.get_page(_TENANTS_PATH, **query.get_non_empty("q", "page"))
    return await render(
        request, "tenants.html", tenants=tenants, spent=await _get_monthly_spend(user.api)
    )


@router.get("/_suggestions")
async def suggest_tenants(user: CurrentUser, q: str = "") -> list[str]:
    return [tenant["id"] for tenant in (await user.api.get_page(_TENANTS_PATH, q=q))["data"]]


@router.post("")
async def create_tenant(request: Request, user: CurrentUser, form: Form) -> Response:
    id = form.get_slug("id")
    if await user.api.get_or_none(f"{_TENANTS_PATH}/{id}"):
        raise ApiResponseError(409, f"id: there is already a tenant '{id}'. Choose another id.")
    await user.api.send("PUT", f"{_TENANTS_PATH}/{id}", form.get_non_empty(*_SETTINGS))
    return await render_success(
        request, f"Created {id}. Now give it a key.", redirect_path=f"tenants/{id}"
    )


@router.get("/{id}")
async def show_tenant(request: Request, user: CurrentUser, id: Slug, page: str = "") -> Response:
    tenant = await user.api.get(f"{_TENANTS_PATH}/{id}")
    keys, spent = await asyncio.gather(
        user.api.get_page(f"{_TENANTS_PATH}/{id}/keys", page=page), _get_monthly_spend(user.api, id)
    )
    context = {"tenant": tenant, "keys": keys, "spent": spent.get(id, 0)}
    return await render(request, "tenant.html", scopes=get_args(Scope), **context)


@router.post("/{id}")
async def update_tenant(request: Request, user: CurrentUser, id: Slug, form: Form) -> Response:
    await user.api.get(f"{_TENANTS_PATH}/{id}")  # Raises on 404, where the PUT would create it.
    await user.api.send("PUT", f"{_TENANTS_PATH}/{id}", _get_changed_settings(form))
    return await render_success(request, f"Saved {id}.")


@router.post("/{id}/keys")
async def create_key(request: Request, user: CurrentUser, id: Slug, form: Form) -> Response:
    if not form["scopes"]:
        raise ApiResponseError(422, "Choose at least one scope.")
    body = {"scopes": form.get_all("scopes"), **form.get_non_empty("name", "expires_at")}
    key = await user.api.send("POST", f"{_TENANTS_PATH}/{id}/keys", body)
    return await render(request, "parts/new_key.html", key=key)


@router.post("/{id}/keys/{key_id}/rotate")
async def rotate_key(
    request: Request, user: CurrentUser, id: Slug, key_id: Slug, form: Form
) -> Response:
    path = f"{_TENANTS_PATH}/{id}/keys/{key_id}/rotate"
    key = await user.api.send("POST", path, form.get_non_empty("overlap_seconds", "expires_at"))
    return await render(request, "parts/new_key.html", key=key)


@router.post("/{id}/keys/{key_id}/revoke")
async def revoke_key(request: Request, user: CurrentUser, id: Slug, key_id: Slug) -> Response:
    await user.api.send("DELETE", f"{_TENANTS_PATH}/{id}/keys/{key_id}")
    return await render_success(request, f"Revoked {key_id}.")


def _get_changed_settings(form: FormFields) -> dict[str, str | None]:
    """Return only the edited fields, so that a stale page does not revert a concurrent change."""
    return {name: form[name] or None for name in _SETTINGS if form[name] != form[f"was.{name}"]}


async def _get_monthly_spend(api: InProcessApiClient, tenant: str = "") -> dict[str, float]:
    """Return this month's cost in USD, by tenant."""
    since = PERIODS["month"].build_query()
    summary = await api.get(
        "/v1/usage/summary", group_by="tenant", tenant=tenant, include_simulated="true", **since
    )
    return {group["key"]: group["cost_usd"] for group in summary["groups"]}
