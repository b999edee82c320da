from typing import Annotated

from fastapi import Query
from sqlmodel import col, select

from app.api.dependencies import BackendDep, Paging, SettingsWriter
from app.api.routers import create_admin_router, create_router
from app.core.config_cache import lock_scopes
from app.core.pagination import Page
from app.core.schemas import Label, Slug
from app.tenants import service
from app.tenants.models import Tenant
from app.tenants.schemas import OwnSettings, TenantPut, TenantView

router = create_admin_router("/tenants", "Tenants")
settings_router = create_router("/v1/settings", "End users")


@router.put("/{tenant_id}", response_model=TenantView)
async def put_tenant(tenant_id: Slug, backend: BackendDep, body: TenantPut | None = None) -> Tenant:
    """Create or update a tenant. An omitted field keeps its value; null removes a budget."""
    async with backend.config_cache.edit(f"tenant:{tenant_id}") as db:
        return await service.put_tenant(db, tenant_id, body or TenantPut())


@router.get("/{tenant_id}", response_model=TenantView)
async def get_tenant(tenant_id: Slug, backend: BackendDep) -> Tenant:
    return await backend.config_cache.get(service.get_tenant, tenant_id)


@router.get("")
async def list_tenants(
    paging: Paging,
    backend: BackendDep,
    q: Annotated[Label | None, Query(description="A substring of the id.")] = None,
) -> Page[TenantView]:
    query = select(Tenant).where(col(Tenant.id).icontains(q or "", autoescape=True))
    return await paging.read_page(backend.db, query, TenantView.model_validate, Tenant.id)


@settings_router.put("")
async def put_settings(
    body: OwnSettings, caller: SettingsWriter, backend: BackendDep
) -> OwnSettings:
    async with backend.config_cache.edit(f"tenant:{caller.tenant}") as db:
        await lock_scopes(db, "origins")
        tenant = await service.get_tenant(db, caller.tenant)
        tenant.sqlmodel_update(body.model_dump())
    return body


@settings_router.get("")
async def get_settings(caller: SettingsWriter, backend: BackendDep) -> OwnSettings:
    tenant = await backend.config_cache.get(service.get_tenant, caller.tenant)
    return OwnSettings(cors_origins=tenant.cors_origins)
