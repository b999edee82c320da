from functools import partial

from fastapi import Response
from sqlmodel import select

from app.api.dependencies import BackendDep, IfMatch, Paging
from app.api.routers import create_admin_router
from app.core.pagination import Page
from app.core.schemas import Slug
from app.providers.accounts import service
from app.providers.accounts.cache_check import Check, CheckCreate, request_check
from app.providers.accounts.models import Account
from app.providers.accounts.schemas import AccountPut, AccountView

router = create_admin_router("/accounts", "Accounts")


@router.put("/{account_id}")
async def put_account(
    account_id: Slug,
    body: AccountPut,
    backend: BackendDep,
    response: Response,
    if_match: IfMatch = None,
) -> AccountView:
    """Create or update an account. An omitted field keeps its value; null restores its default.

    The key is encrypted and never returned. No request is sent to the provider.
    """
    async with backend.config_cache.edit("accounts") as db:
        account = await service.put_account(db, backend.cipher, account_id, body, if_match)
    response.headers["ETag"] = f'"{account.version}"'
    return service.build_account_view(backend.cipher, account)


@router.get("")
async def list_accounts(paging: Paging, backend: BackendDep) -> Page[AccountView]:
    build_view = partial(service.build_account_view, backend.cipher)
    return await paging.read_page(backend.db, select(Account), build_view, Account.id)


@router.get("/{account_id}")
async def get_account(account_id: Slug, backend: BackendDep, response: Response) -> AccountView:
    account = await backend.config_cache.get(service.get_account, account_id)
    response.headers["ETag"] = f'"{account.version}"'
    return service.build_account_view(backend.cipher, account)


@router.post("/{account_id}/resume")
async def resume_account(account_id: Slug, backend: BackendDep) -> AccountView:
    """Resume a suspended account without waiting for a probe."""
    async with backend.config_cache.edit("accounts") as db:
        account = service.clear_suspension(await service.get_account(db, account_id))
    return service.build_account_view(backend.cipher, account)


@router.post("/{account_id}/check")
async def check_account(
    account_id: Slug, backend: BackendDep, body: CheckCreate | None = None
) -> Check:
    """Send two small requests, billed to the operator, to check that the second hits the cache."""
    return await request_check(backend, account_id, body or CheckCreate())


@router.delete("/{account_id}", status_code=204)
async def delete_account(account_id: Slug, backend: BackendDep) -> None:
    """Delete an account. Its sessions move to another account; its cost records are kept."""
    async with backend.config_cache.edit("accounts") as db:
        await db.delete(await service.get_account(db, account_id))
