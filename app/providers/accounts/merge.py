"""Merges a PUT body with the stored account, so that omitted fields keep their values."""

from typing import Any

from app.core.schemas import validate_model
from app.providers.accounts.models import Account
from app.providers.accounts.schemas import AccountPut, AccountSettings

CLAUDE_API = "https://api.anthropic.com"


def merge_settings(account: Account | None, body: AccountPut) -> AccountSettings:
    updates = body.model_dump(exclude_unset=True)
    if account is None:
        return validate_model(AccountSettings, updates)
    stored = account.model_dump(include={"models", "reserved"})
    if updates.get("kind", account.kind) != account.kind:  # The other fields depend on the kind.
        return validate_model(AccountSettings, stored | updates)

    stored |= account.model_dump(include={"kind", "limits", "ramp"})
    # Drop a default Bedrock endpoint, so that it is derived again if the region changes.
    if not (account.bedrock and account.base_url == account.bedrock.url):
        stored["base_url"] = account.base_url
    if account.aws:
        updates["aws"] = _merge_aws(account.aws, body)
    settings = validate_model(AccountSettings, stored | updates)
    if "diagnostics" not in updates and resolve_base_url(settings) == account.base_url:
        settings.diagnostics = account.diagnostics
    return settings


def resolve_base_url(settings: AccountSettings) -> str:
    return (settings.base_url or (settings.aws.url if settings.aws else CLAUDE_API)).rstrip("/")


def _merge_aws(stored: dict[str, Any], body: AccountPut) -> dict[str, Any]:
    if body.api_key or (body.aws and body.aws.keys):  # A new credential replaces the host's.
        stored = stored | {"use_host_credentials": False}
    return stored | (body.aws.model_dump(exclude_unset=True) if body.aws else {})
