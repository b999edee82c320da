from datetime import datetime

from sqlmodel import select

from app.api.dependencies import BackendDep, Paging, SettingsWriter
from app.api.routers import create_router
from app.core import clock
from app.core.errors import NotFound
from app.core.pagination import Page
from app.core.schemas import HeaderSecret, RequestModel, ResponseModel, Slug
from app.tools.models import Secret
from app.tools.secrets import find_secret

router = create_router("/v1/secrets", "Secrets")


class SecretPut(RequestModel):
    value: HeaderSecret


class SecretView(ResponseModel):
    name: str
    updated_at: datetime


@router.put("/{name}", response_model=SecretView)
async def put_secret(
    name: Slug, body: SecretPut, caller: SettingsWriter, backend: BackendDep
) -> Secret:
    """Store a secret for tools' headers. It belongs to the caller: a tenant or the operator."""
    value = backend.cipher.encrypt(body.value.get_secret_value())
    secret = Secret(owner=caller.owner, name=name, encrypted_value=value, updated_at=clock.now())
    async with backend.config_cache.edit(f"secrets:{caller.owner}") as db:
        return await db.merge(secret)


@router.get("")
async def list_secrets(
    caller: SettingsWriter, paging: Paging, backend: BackendDep
) -> Page[SecretView]:
    """List the secrets' names. Values are never returned."""
    query = select(Secret).where(Secret.owner == caller.owner)
    return await paging.read_page(backend.db, query, SecretView.model_validate, Secret.name)


@router.delete("/{name}", status_code=204)
async def delete_secret(name: Slug, caller: SettingsWriter, backend: BackendDep) -> None:
    async with backend.config_cache.edit(f"secrets:{caller.owner}") as db:
        if (secret := await find_secret(db, caller.owner, name)) is None:
            raise NotFound("secret", name)
        await db.delete(secret)
