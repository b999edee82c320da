from sqlmodel import select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.core.config_cache import depends_on
from app.core.db import get_row_or_404
from app.tenants.models import Tenant
from app.tenants.schemas import TenantPut


@depends_on(lambda id: [f"tenant:{id}"])
async def get_tenant(db: AsyncSession, id: str) -> Tenant:
    return await get_row_or_404(db, Tenant, "tenant", id=id)


async def put_tenant(db: AsyncSession, id: str, body: TenantPut) -> Tenant:
    if tenant := await db.get(Tenant, id):
        return tenant.sqlmodel_update(body.model_dump(exclude_unset=True))
    tenant = Tenant(id=id, **body.model_dump())
    db.add(tenant)
    return tenant


@depends_on(lambda: ["origins"])
async def get_tenants_by_origin(db: AsyncSession) -> dict[str, set[str]]:
    tenants: dict[str, set[str]] = {}
    for id, origins in await db.exec(select(Tenant.id, Tenant.cors_origins)):
        for origin in origins:
            tenants.setdefault(origin, set()).add(id)
    return tenants
