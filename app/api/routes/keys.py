from sqlmodel import select

from app.api.dependencies import AnyCaller, BackendDep, Paging
from app.api.routers import create_admin_router, create_router
from app.auth import keys
from app.auth.models import Key
from app.auth.schemas import KeyCreate, KeyRotate, KeyView, Me, NewKey
from app.core.pagination import Page
from app.core.schemas import Slug
from app.tenants.service import get_tenant

router = create_router("/v1", "Keys")
admin_router = create_admin_router("/tenants/{tenant_id}/keys", "Keys")


@router.get("/me")
async def get_me(caller: AnyCaller, backend: BackendDep) -> Me:
    """Get the credential's tenant, user and scopes."""
    can_read_budget = not caller.is_operator and caller.has_scope("usage:read")
    tenant = await backend.config_cache.get(get_tenant, caller.tenant) if can_read_budget else None
    return Me(
        monthly_budget_usd=tenant.monthly_budget_usd if tenant else None,
        tenant_id=caller.tenant_id,
        key_id=caller.key_id,
        user=caller.user_id,
        scopes=sorted(caller.scopes),
    )


@admin_router.post("", status_code=201)
async def create_key(tenant_id: Slug, body: KeyCreate, backend: BackendDep) -> NewKey:
    async with backend.db.transaction() as db:
        return await keys.create_key(db, tenant_id, body)


@admin_router.get("")
async def list_keys(tenant_id: Slug, paging: Paging, backend: BackendDep) -> Page[KeyView]:
    await backend.config_cache.get(get_tenant, tenant_id)
    query = select(Key).where(Key.tenant_id == tenant_id)
    return await paging.read_page(backend.db, query, KeyView.model_validate, Key.id)


@admin_router.post("/{key_id}/rotate", status_code=201)
async def rotate_key(
    tenant_id: Slug, key_id: Slug, backend: BackendDep, body: KeyRotate | None = None
) -> NewKey:
    """Create a key with the same scopes and expiry. The old key expires after the overlap."""
    async with backend.config_cache.edit(f"key:{key_id}") as db:
        return await keys.rotate_key(db, tenant_id, key_id, body or KeyRotate())


@admin_router.delete("/{key_id}", response_model=KeyView)
async def revoke_key(tenant_id: Slug, key_id: Slug, backend: BackendDep) -> Key:
    """Revoke a key, with its tokens and open streams, on every replica within seconds."""
    async with backend.config_cache.edit(f"key:{key_id}") as db:
        return await keys.revoke_key(db, tenant_id, key_id)
