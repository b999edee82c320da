"""Creates the default account from `ANTHROPIC_API_KEY`."""

import os

from pydantic import SecretStr, ValidationError

from app.backend import Backend
from app.core.errors import StartupError
from app.core.schemas import format_validation_errors
from app.providers.accounts.merge import CLAUDE_API
from app.providers.accounts.models import Account
from app.providers.accounts.schemas import AccountPut
from app.providers.accounts.service import put_account

ACCOUNT_ID = "default"


def read_environment_account() -> AccountPut | None:
    if not (api_key := os.environ.get("ANTHROPIC_API_KEY")):
        return None
    try:
        return AccountPut(api_key=api_key, base_url=os.environ.get("ANTHROPIC_BASE_URL") or None)
    except ValidationError as error:  # Pydantic's message would include the key.
        details = format_validation_errors(error.errors())
        raise StartupError(f"ANTHROPIC_API_KEY or ANTHROPIC_BASE_URL: {details}") from None


async def sync_default_account(backend: Backend) -> None:
    """Create the account `default`, or update its key. Its other settings are preserved.

    Do nothing if the operator has configured it for Bedrock, or for another endpoint while
    `ANTHROPIC_BASE_URL` is unset.
    """
    if (body := read_environment_account()) is None:
        return
    async with backend.config_cache.edit("accounts") as db:
        if account := await db.get(Account, ACCOUNT_ID):
            has_other_endpoint = account.base_url != (body.base_url or CLAUDE_API).rstrip("/")
            if account.aws or (has_other_endpoint and not body.base_url):
                return
            stored_key = SecretStr(backend.cipher.decrypt(account.encrypted_key) or "")
            if stored_key == body.api_key and not has_other_endpoint:
                return
        await put_account(db, backend.cipher, ACCOUNT_ID, body)
