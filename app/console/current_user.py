"""The signed-in user and their menu. The key is authenticated on every request."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from fastapi import Depends, Request

from app.auth.caller import Scope
from app.console.client import ApiResponseError, InProcessApiClient, Json
from app.console.login_sessions import LoginSessionStore

Permission = Scope | Literal["operator"]


@dataclass(frozen=True)
class MenuItem:
    group: str
    name: str
    path: str
    required_permissions: list[Permission]


_MENU_ITEMS = (
    MenuItem("Operate", "Playground", "playground", ["runs:write", "runs:read"]),
    MenuItem("Operate", "Runs", "runs", ["runs:read"]),
    MenuItem("Operate", "Approvals", "approvals", ["approvals:write"]),
    MenuItem("Build", "Agents", "agents", ["agents:write"]),
    MenuItem("Build", "Prompts", "prompts", ["agents:write"]),
    MenuItem("Measure", "Usage", "usage", ["usage:read"]),
    MenuItem("Measure", "Cache", "cache", ["usage:read"]),
    MenuItem("Measure", "Capacity", "capacity", ["operator"]),
    MenuItem("Measure", "Planner", "planner", ["operator"]),
    MenuItem("Manage", "Tenants", "tenants", ["operator"]),
    MenuItem("Manage", "Accounts", "accounts", ["operator"]),
    MenuItem("Manage", "Audit log", "audit", ["settings:write"]),
)


@dataclass(frozen=True)
class ConsoleUser:
    api: InProcessApiClient = field(repr=False)
    me: Json

    @property
    def is_operator(self) -> bool:
        return self.me["tenant_id"] is None

    def has_permissions(self, *permissions: Permission) -> bool:
        """Used only to decide what to show. The API enforces the permissions."""
        return self.is_operator or set(permissions) <= set(self.me["scopes"])

    @property
    def menu_items(self) -> list[MenuItem]:
        return [item for item in _MENU_ITEMS if self.has_permissions(*item.required_permissions)]


async def _get_current_user(request: Request) -> ConsoleUser:
    login_sessions: LoginSessionStore = request.app.state.login_sessions
    if not (key := await login_sessions.get_key(request)):
        raise ApiResponseError(401, "Your sign-in has ended.")
    api = request.app.state.api.with_key(key)
    user = ConsoleUser(api, await api.get("/v1/me"))
    request.state.current_user = user
    return user


CurrentUser = Annotated[ConsoleUser, Depends(_get_current_user)]
