from sqlmodel import select

from app.api.dependencies import BackendDep, OneRunReader, Paging, SettingsWriter, TokenWriter
from app.api.routers import create_admin_router, create_router
from app.auth import issuers, tokens
from app.auth.caller import Caller
from app.auth.key_sets import check_key_set
from app.auth.models import Issuer
from app.auth.schemas import IssuerPut, IssuerView, SavedIssuer, StandInCreate, Token, TokenCreate
from app.auth.user_prefixes import get_namespace
from app.backend import Backend
from app.core.errors import Forbidden
from app.core.limiter import release_request_slot
from app.core.pagination import Page
from app.core.schemas import Slug
from app.runs.service import get_run
from app.tenants.service import get_tenant

router = create_router("/v1", "End users")
token_router = create_router("/v1", "End users", audited=False)
admin_router = create_admin_router("/tenants/{tenant_id}/tokens", "Keys")
admin_issuer_router = create_admin_router("/tenants/{tenant_id}/issuers", "End users")


@token_router.post("/tokens", status_code=201)
async def create_token(body: TokenCreate, caller: TokenWriter, backend: BackendDep) -> Token:
    """Create a token for one user's browser. Revoking the key that created it revokes it too."""
    body.restrict_scopes_to(caller)
    return tokens.create_user_token(backend.cipher, caller, body)


@token_router.post("/runs/{run_id}/token", status_code=201)
async def create_run_token(
    run_id: Slug, caller: OneRunReader, backend: BackendDep, show_details: bool = False
) -> Token:
    """Create a token that can only read this run, for the `token` parameter of its event stream."""
    await get_run(backend, caller, run_id)
    if caller.run_id:
        raise Forbidden("run_token", "A run's token cannot renew itself.")
    return tokens.create_run_token(backend.cipher, caller, run_id, show_details=show_details)


@admin_router.post("", status_code=201)
async def create_tenant_token(
    tenant_id: Slug, backend: BackendDep, body: StandInCreate | None = None
) -> Token:
    """Create a token with which the operator impersonates the tenant. Usage is billed to it."""
    await backend.config_cache.get(get_tenant, tenant_id)
    return tokens.create_impersonation_token(
        backend.cipher, tenant_id, (body or StandInCreate()).ttl_seconds
    )


@router.put("/issuers/{issuer_id}")
async def put_issuer(
    issuer_id: Slug, body: IssuerPut, caller: SettingsWriter, backend: BackendDep
) -> SavedIssuer:
    """Accept an OIDC issuer's JWTs as your users' credentials. An omitted field keeps its value."""
    async with backend.config_cache.edit(f"issuers:{caller.tenant}") as db:
        issuer, warnings = await issuers.put_issuer(db, caller, caller.tenant, issuer_id, body)
    return await _build_saved_issuer(backend, issuer, warnings)


@admin_issuer_router.put("/{issuer_id}")
async def assign_issuer(
    tenant_id: Slug, issuer_id: Slug, body: IssuerPut, backend: BackendDep
) -> SavedIssuer:
    """Register an issuer for a tenant, and delete any other registration of it and its audience."""
    async with backend.config_cache.edit() as db:  # All scopes: it may change another tenant too.
        await get_tenant(db, tenant_id)
        operator = Caller.for_operator()
        issuer, warnings = await issuers.put_issuer(db, operator, tenant_id, issuer_id, body)
    return await _build_saved_issuer(backend, issuer, warnings)


@admin_issuer_router.delete("/{issuer_id}", status_code=204)
async def delete_tenant_issuer(tenant_id: Slug, issuer_id: Slug, backend: BackendDep) -> None:
    async with backend.config_cache.edit(f"issuers:{tenant_id}") as db:
        await issuers.delete_issuer(db, tenant_id, issuer_id)


@router.get("/issuers")
async def list_issuers(
    caller: SettingsWriter, paging: Paging, backend: BackendDep
) -> Page[IssuerView]:
    query = select(Issuer).where(caller.build_tenant_filter(Issuer))
    page = await paging.read_page(
        backend.db, query, IssuerView.model_validate, Issuer.tenant_id, Issuer.id
    )
    for view in page.data:
        await _add_user_prefix(backend, view)
    return page


@router.delete("/issuers/{issuer_id}", status_code=204)
async def delete_issuer(issuer_id: Slug, caller: SettingsWriter, backend: BackendDep) -> None:
    async with backend.config_cache.edit(f"issuers:{caller.tenant}") as db:
        await issuers.delete_issuer(db, caller.tenant, issuer_id)


async def _build_saved_issuer(backend: Backend, issuer: Issuer, warnings: list[str]) -> SavedIssuer:
    saved = SavedIssuer.model_validate(issuer)
    await _add_user_prefix(backend, saved)
    async with release_request_slot():
        saved.warnings = warnings + await check_key_set(backend.outbound, issuer)
    return saved


async def _add_user_prefix(backend: Backend, view: IssuerView) -> None:
    namespace = await backend.config_cache.get(get_namespace, view.tenant_id, view.issuer)
    view.user_prefix = namespace.prefix
