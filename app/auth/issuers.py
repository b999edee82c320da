"""Registration of a tenant's OIDC issuers."""

import zlib
from collections.abc import Sequence

from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.auth.caller import Caller
from app.auth.models import Issuer
from app.auth.schemas import IssuerPut
from app.auth.user_prefixes import assign_prefix
from app.core import clock
from app.core.config_cache import depends_on, lock_scopes
from app.core.db import get_row_or_404
from app.core.errors import Conflict, Unauthorized

_CONFLICT_MESSAGE = (
    "This issuer and audience are registered already. Use an audience of your own, or if they are "
    "yours, ask the operator to reassign them."
)


def _get_url_scope(url: str) -> str:
    """Return the cache scope of all registrations of `url`. Hashing bounds the scope count."""
    return f"issuer-url:{zlib.crc32(url.encode()) % 65_536}"


@depends_on(lambda tenant_id, id: [f"issuers:{tenant_id}"])
async def get_issuer(db: AsyncSession, tenant_id: str, id: str) -> Issuer:
    return await get_row_or_404(db, Issuer, "issuer", tenant_id=tenant_id, id=id)


@depends_on(lambda url: [_get_url_scope(url)])
async def list_registrations(db: AsyncSession, url: str) -> Sequence[Issuer]:
    """Return all tenants' registrations of `url`, oldest first."""
    query = select(Issuer).where(Issuer.issuer == url).order_by(col(Issuer.created_at))
    if issuers := (await db.exec(query)).all():
        return issuers
    raise build_unknown_issuer_error(url)


def build_unknown_issuer_error(url: str) -> Unauthorized:
    message = f"No tenant has registered the `issuer` {url[:200]!r}. It must equal `iss` exactly."
    return Unauthorized("invalid_token", message)


async def put_issuer(
    db: AsyncSession, caller: Caller, tenant_id: str, id: str, changes: IssuerPut
) -> tuple[Issuer, list[str]]:
    """Return the saved issuer and warnings. The operator can replace a conflicting registration."""
    issuer = await db.get(Issuer, {"tenant_id": tenant_id, "id": id})
    body = _merge_changes(issuer, changes) if issuer else changes
    body.restrict_scopes_to(caller)
    urls = {body.issuer, issuer.issuer} if issuer else {body.issuer}
    await lock_scopes(db, *map(_get_url_scope, urls))
    registrations = (await db.exec(select(Issuer).where(Issuer.issuer == body.issuer))).all()
    is_url_new = all(row.tenant_id != tenant_id for row in registrations)
    existing = next((row for row in registrations if row.audience == body.audience), None)
    warnings = []
    if existing and existing is not issuer:
        if not caller.is_operator:
            raise Conflict("issuer_taken", _CONFLICT_MESSAGE)
        await db.delete(existing)
        await db.flush()
        warnings.append(
            f"The issuer '{existing.id}' of the tenant '{existing.tenant_id}' is deleted."
        )
    fields = body.model_dump(exclude={"user_prefix"})
    if issuer:
        # A changed audience is a new registration, and must not take precedence over older ones.
        if existing is not issuer or issuer.audience_claim != body.audience_claim:
            issuer.created_at = clock.now()
        issuer.sqlmodel_update(fields)
    else:
        issuer = Issuer(tenant_id=tenant_id, id=id, **fields)
        db.add(issuer)
    warnings += await assign_prefix(db, issuer, body.user_prefix, is_url_new=is_url_new)
    return issuer, warnings + await _check_precedence(db, issuer)


def _merge_changes(issuer: Issuer, changes: IssuerPut) -> IssuerPut:
    stored = issuer.model_dump(include=set(IssuerPut.model_fields))
    if changes.issuer != issuer.issuer:  # The old issuer's keys must not sign for the new one.
        del stored["jwks_uri"]
    return IssuerPut(**stored | changes.model_dump(exclude_unset=True))


async def delete_issuer(db: AsyncSession, tenant_id: str, id: str) -> None:
    issuer = await get_issuer(db, tenant_id, id)
    await lock_scopes(db, _get_url_scope(issuer.issuer))
    await db.delete(issuer)


async def _check_precedence(db: AsyncSession, issuer: Issuer) -> list[str]:
    """Return a warning if another tenant's registration can match first, by another claim."""
    others = select(Issuer.id).where(
        Issuer.issuer == issuer.issuer,
        Issuer.tenant_id != issuer.tenant_id,
        Issuer.audience_claim != issuer.audience_claim,
    )
    if (await db.exec(others.limit(1))).first() is None:
        return []
    return [
        "Another tenant has registered this issuer with another `audience_claim`. Check with "
        "GET /v1/me that your users' tokens reach your tenant."
    ]
