"""User id namespaces for a tenant's issuers. A `sub` is unique only within its issuer."""

import hashlib
from dataclasses import dataclass

from sqlalchemy import text
from sqlmodel import select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.auth.models import Issuer, UserPrefix
from app.core.config_cache import depends_on

_MAX_USER_ID_LENGTH = 256

# Ensures that correcting a mistyped `issuer` does not count as adding a second issuer.
_DELETE_UNUSED = text("""
DELETE FROM user_prefixes
WHERE tenant_id = :tenant AND issuer NOT IN (SELECT issuer FROM issuers WHERE tenant_id = :tenant)
  AND NOT EXISTS (SELECT FROM sessions WHERE tenant_id = :tenant AND user_id IS NOT NULL)
  AND NOT EXISTS (SELECT FROM files WHERE tenant_id = :tenant)
  AND NOT EXISTS (SELECT FROM connections WHERE tenant_id = :tenant)
""")


@dataclass(frozen=True)
class UserNamespace:
    prefix: str
    reserved_prefixes: frozenset[str]
    """The prefixes of the tenant's other issuers, which an unprefixed issuer must not produce."""

    def build_user_id(self, claim_value: str) -> str:
        name, colon, _ = claim_value.partition(":")
        if colon and name + colon in self.reserved_prefixes:
            raise ValueError("its user id begins with the `user_prefix` of another issuer")
        user_id = self.prefix + claim_value
        if len(user_id) > _MAX_USER_ID_LENGTH:
            raise ValueError(
                f"with `user_prefix`, its user id is over {_MAX_USER_ID_LENGTH} characters long"
            )
        return user_id


@depends_on(lambda tenant_id, url: [f"issuers:{tenant_id}"])
async def get_namespace(db: AsyncSession, tenant_id: str, url: str) -> UserNamespace:
    """The cache key includes `url`, so a new registration never gets an older cached result."""
    prefixes = await _load_prefixes(db, tenant_id)
    prefix = prefixes.get(url, "")
    return UserNamespace(prefix, frozenset(() if prefix else prefixes.values()))


async def assign_prefix(
    db: AsyncSession, issuer: Issuer, requested_prefix: str | None, *, is_url_new: bool
) -> list[str]:
    """Return a warning if a prefix was generated. `is_url_new` refers to this tenant only."""
    await db.flush()
    await (await db.connection()).execute(_DELETE_UNUSED, {"tenant": issuer.tenant_id})
    prefixes = await _load_prefixes(db, issuer.tenant_id)
    prefix = prefixes.get(issuer.issuer) if requested_prefix is None else requested_prefix
    warnings = []
    if prefix is None and is_url_new and await _has_other_issuer(db, issuer, prefixes):
        prefix = f"iss-{hashlib.sha256(issuer.issuer.encode()).hexdigest()[:16]}:"
        warnings.append(
            f"The tenant has or had another issuer, so this one's user ids begin with {prefix!r}. "
            'If the same id at both is the same person, set `user_prefix` to "".'
        )
    await db.merge(
        UserPrefix(tenant_id=issuer.tenant_id, issuer=issuer.issuer, prefix=prefix or "")
    )
    return warnings


async def _load_prefixes(db: AsyncSession, tenant_id: str) -> dict[str, str]:
    query = select(UserPrefix.issuer, UserPrefix.prefix).where(UserPrefix.tenant_id == tenant_id)
    return dict((await db.exec(query)).all())


async def _has_other_issuer(db: AsyncSession, issuer: Issuer, prefixes: dict[str, str]) -> bool:
    # An issuer that the previous release saved during an upgrade has no row in `user_prefixes`.
    others = select(Issuer.id).where(Issuer.tenant_id == issuer.tenant_id, Issuer.id != issuer.id)
    return bool(prefixes or (await db.exec(others.limit(1))).first())
