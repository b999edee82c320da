"""Creation, rotation, revocation and lookup of tenants' API keys."""

import hashlib
import secrets
from datetime import UTC, datetime

from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.auth.caller import Caller
from app.auth.models import Key
from app.auth.schemas import KeyCreate, KeyRotate, NewKey
from app.core import clock
from app.core.config_cache import depends_on, lock_scopes
from app.core.errors import Conflict, NotFound, Unauthorized, UnprocessableContent
from app.core.ids import generate_id
from app.tenants.service import get_tenant


async def create_key(db: AsyncSession, tenant_id: str, body: KeyCreate) -> NewKey:
    await get_tenant(db, tenant_id)
    if body.expires_at and body.expires_at <= clock.now():
        raise UnprocessableContent("invalid_request", "expires_at: is in the past")
    secret = f"wl_{secrets.token_urlsafe(32)}"
    key = Key(
        id=generate_id("key"),
        tenant_id=tenant_id,
        digest=hash_key(secret),
        name=body.name,
        expires_at=body.expires_at,
        scopes=sorted(set(body.scopes)),
    )
    db.add(key)
    return NewKey(id=key.id, key=secret, scopes=key.scopes, expires_at=key.expires_at)


async def revoke_key(db: AsyncSession, tenant_id: str, key_id: str) -> Key:
    key = await _get_key(db, tenant_id, key_id)
    await lock_scopes(db, f"key:{key.digest}")
    key.revoked_at = key.revoked_at or clock.now()
    return key


async def rotate_key(db: AsyncSession, tenant_id: str, key_id: str, body: KeyRotate) -> NewKey:
    old_key = await _get_key(db, tenant_id, key_id)
    if old_key.revoked_at:
        raise Conflict("key_revoked", "A revoked key cannot be rotated. Create a new key.")
    if not old_key.is_rotated:  # On a repeated rotation, `expires_at` is the end of the overlap.
        old_key.is_rotated = True
        old_key.original_expires_at = old_key.expires_at
    expires_at = body.expires_at
    if "expires_at" not in body.model_fields_set:
        expires_at = old_key.original_expires_at
        if expires_at and expires_at <= clock.now():
            message = "This key has expired. Give the new key an `expires_at`, or null for none."
            raise Conflict("key_expired", message)
    overlap_ends_at = clock.get_time_after(body.overlap_seconds)
    old_key.expires_at = min(old_key.expires_at or overlap_ends_at, overlap_ends_at)
    new_key_body = KeyCreate(scopes=old_key.scopes, name=old_key.name, expires_at=expires_at)
    return await create_key(db, tenant_id, new_key_body)


def build_invalid_key_error() -> Unauthorized:
    return Unauthorized("invalid_key", "This key is unknown or revoked. Request a new key.")


@depends_on(lambda digest: [f"key:{digest}"])
async def get_caller_by_key_digest(db: AsyncSession, digest: str) -> Caller:
    key = await db.scalar(select(Key).where(Key.digest == digest, col(Key.revoked_at).is_(None)))
    if key is None:
        raise build_invalid_key_error()
    return Caller.for_tenant(key.tenant_id, key_id=key.id, scopes=key.scopes)


@depends_on(lambda key_id: [f"key:{key_id}"])
async def get_key_expiry(db: AsyncSession, key_id: str) -> datetime | None:
    """Return the key's `expires_at`, or `datetime.min` if the key is revoked or does not exist."""
    key = await db.get(Key, key_id)
    return datetime.min.replace(tzinfo=UTC) if key is None or key.revoked_at else key.expires_at


async def _get_key(db: AsyncSession, tenant_id: str, key_id: str) -> Key:
    key = await db.get(Key, key_id)
    if key is None or key.tenant_id != tenant_id:
        raise NotFound("key", key_id)
    return key


def hash_key(secret: str) -> str:
    # A key is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
