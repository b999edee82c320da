from collections.abc import Sequence
from importlib.util import find_spec

from sqlmodel import col, select, update
from sqlmodel.ext.asyncio.session import AsyncSession

from app.core import clock
from app.core.cipher import Cipher
from app.core.config_cache import ConfigCache, depends_on
from app.core.db import get_row_or_404
from app.core.errors import UnprocessableContent
from app.core.preconditions import check_if_match
from app.core.sanitize import dumps
from app.providers.accounts.merge import CLAUDE_API, merge_settings, resolve_base_url
from app.providers.accounts.models import NOT_SUSPENDED, Account
from app.providers.accounts.schemas import AccountPut, AccountSettings, AccountView
from app.providers.bedrock import NOT_INSTALLED, Bedrock


@depends_on(lambda: ["accounts"])
async def load_accounts(db: AsyncSession) -> Sequence[Account]:
    return (await db.exec(select(Account).order_by(col(Account.created_at), Account.id))).all()


@depends_on(lambda id: ["accounts"])
async def get_account(db: AsyncSession, id: str) -> Account:
    return await get_row_or_404(db, Account, "account", id=id)


async def put_account(
    db: AsyncSession, cipher: Cipher, id: str, changes: AccountPut, if_match: str | None = None
) -> Account:
    existing = await db.get(Account, id)
    check_if_match(if_match, "account", existing.version if existing else None)
    settings = merge_settings(existing, changes)
    if settings.aws and not find_spec("botocore"):
        raise UnprocessableContent("bedrock_not_installed", NOT_INSTALLED)
    base_url = resolve_base_url(settings)
    # A stored credential must only be sent to the endpoint that it was saved for.
    same_endpoint_account = None
    if existing and (existing.kind, existing.base_url) == (settings.kind, base_url):
        same_endpoint_account = existing
    credential = _get_request_credential(settings) or _get_stored_credential(
        cipher, same_endpoint_account
    )
    account = Account(
        id=id,
        kind=settings.kind,
        encrypted_key=cipher.encrypt(credential),
        base_url=base_url,
        aws=settings.aws.model_dump(include=set(Bedrock.model_fields)) if settings.aws else None,
        diagnostics=base_url == CLAUDE_API
        if settings.diagnostics is None
        else settings.diagnostics,
        models=settings.models,
        reserved=settings.reserved,
        limits=settings.limits.model_dump(exclude_none=True),
        ramp=settings.ramp.model_dump(exclude_none=True),
        organization=settings.organization,
        saved_at=clock.now(),
    )
    if existing and "organization" not in changes.model_fields_set:
        # A new credential may belong to another organization, so a discovered one is reset.
        has_same_credential = (
            same_endpoint_account
            and cipher.decrypt(same_endpoint_account.encrypted_key) == credential
        )
        if has_same_credential or not existing.is_organization_learned:
            account.organization = existing.organization
            account.is_organization_learned = existing.is_organization_learned
    if existing:
        return existing.sqlmodel_update(account.model_dump(exclude={"created_at"}))
    db.add(account)
    return account


def _get_request_credential(settings: AccountSettings) -> str | None:
    """Return the API key, or for Bedrock a JSON object of secrets (empty for host credentials)."""
    api_key = settings.api_key.get_secret_value() if settings.api_key else None
    if settings.aws is None:
        return api_key
    secrets = {"api_key": api_key} if api_key else settings.aws.keys
    return dumps(secrets) if secrets or settings.aws.use_host_credentials else None


def _get_stored_credential(cipher: Cipher, account: Account | None) -> str:
    has_stored_credential = account and not (
        account.bedrock and account.bedrock.use_host_credentials
    )
    if account and has_stored_credential and (credential := cipher.decrypt(account.encrypted_key)):
        return credential
    raise UnprocessableContent(
        "invalid_request",
        "Give `api_key`, or for Bedrock the credentials in `aws`. A stored credential is kept only "
        "while the account's `kind` and endpoint stay the same.",
    )


def build_account_view(cipher: Cipher, account: Account) -> AccountView:
    account_view = AccountView.model_validate(account)
    account_view.credential_readable = cipher.decrypt(account.encrypted_key) is not None
    return account_view


def clear_suspension(account: Account) -> Account:
    return account.sqlmodel_update(NOT_SUSPENDED)


async def record_organization(catalog: ConfigCache, account: Account) -> None:
    await update_if_key_unchanged(
        catalog, account, organization=account.organization, is_organization_learned=True
    )


async def mark_refresh_unsupported(catalog: ConfigCache, account: Account) -> None:
    await update_if_key_unchanged(catalog, account, refuses_refresh=True)


async def update_if_key_unchanged(catalog: ConfigCache, account: Account, **values: object) -> None:
    """Update the account with `values`, unless its key has been replaced since it was loaded."""
    same_key = col(Account.encrypted_key) == account.encrypted_key
    async with catalog.edit("accounts") as db:
        await db.exec(update(Account).where(col(Account.id) == account.id, same_key).values(values))
