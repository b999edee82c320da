from sqlmodel.ext.asyncio.session import AsyncSession

from app.backend import Backend
from app.core.config_cache import depends_on
from app.tools.models import Secret


@depends_on(lambda owner, name: [f"secrets:{owner}"])
async def find_secret(db: AsyncSession, owner: str, name: str) -> Secret | None:
    return await db.get(Secret, {"owner": owner, "name": name})


async def get_secret_value(backend: Backend, owner: str, name: str) -> str | None:
    secret = await backend.config_cache.get(find_secret, owner, name)
    return backend.cipher.decrypt(secret.encrypted_value) if secret else None
