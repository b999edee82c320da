"""Caches the operator's impersonation tokens, as creating each one writes an audit entry."""

from datetime import datetime, timedelta

from app.console.client import InProcessApiClient, Json
from app.console.current_user import ConsoleUser
from app.core import clock

_EXPIRY_MARGIN = timedelta(minutes=1)


class ImpersonationTokenCache:
    def __init__(self) -> None:
        self._tokens: dict[str, Json] = {}

    async def get_tenant_client(self, operator: ConsoleUser, tenant_id: str) -> InProcessApiClient:
        token = self._tokens.get(tenant_id) if operator.is_operator else None
        if not token or datetime.fromisoformat(token["expires_at"]) < clock.now() + _EXPIRY_MARGIN:
            token = await operator.api.send("POST", f"/v1/admin/tenants/{tenant_id}/tokens")
            self._tokens[tenant_id] = token
        return operator.api.with_key(token["token"])
