"""Route parameters: the process's resources, and callers with each scope."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request

from app.auth.caller import Caller, Scope
from app.backend import Backend
from app.core.errors import Forbidden, NotFound, UnprocessableContent
from app.core.pagination import PageRequest
from app.core.schemas import Label
from app.runs.events.dispatcher import EventDispatcher


async def _get_backend(request: Request) -> Any:
    return request.app.state.backend


async def _get_dispatcher(request: Request) -> Any:
    return request.app.state.hub


async def _get_caller(request: Request) -> Any:
    return request.state.caller


async def require_operator(request: Request) -> None:
    caller: Caller = request.state.caller
    if not caller.is_operator:
        raise Forbidden("operator_key_required", "This needs the operator's key.")


def _require_scope(
    scope: Scope, *, allows_run_token: bool = False
) -> Callable[[Request], Awaitable[Caller]]:
    async def check_scope(request: Request) -> Caller:
        caller: Caller = request.state.caller
        caller.require_scope(scope)
        if not allows_run_token:
            caller.reject_run_token()
        return caller

    return check_scope


async def _resolve_user(
    request: Request,
    user: Annotated[Label | None, Query(description="Optional with a user's own token.")] = None,
) -> str:
    caller: Caller = request.state.caller
    user = user or caller.user_id
    if user is None:
        raise UnprocessableContent(
            "invalid_request", "user: required, unless the credential is a user's token"
        )
    if not caller.can_act_for_user(user):
        raise NotFound("user", user)
    return user


UserParam = Annotated[str, Depends(_resolve_user)]
BackendDep = Annotated[Backend, Depends(_get_backend)]
DispatcherDep = Annotated[EventDispatcher, Depends(_get_dispatcher)]
AnyCaller = Annotated[Caller, Depends(_get_caller)]
RunWriter = Annotated[Caller, Depends(_require_scope("runs:write"))]
RunReader = Annotated[Caller, Depends(_require_scope("runs:read"))]
OneRunReader = Annotated[Caller, Depends(_require_scope("runs:read", allows_run_token=True))]
UsageReader = Annotated[Caller, Depends(_require_scope("usage:read"))]
AgentWriter = Annotated[Caller, Depends(_require_scope("agents:write"))]
Approver = Annotated[Caller, Depends(_require_scope("approvals:write"))]
ContentEraser = Annotated[Caller, Depends(_require_scope("content:erase"))]
ContentExporter = Annotated[Caller, Depends(_require_scope("content:export"))]
TokenWriter = Annotated[Caller, Depends(_require_scope("tokens:write"))]
ConnectionWriter = Annotated[Caller, Depends(_require_scope("connections:write"))]
FileReader = Annotated[Caller, Depends(_require_scope("files:read"))]
FileWriter = Annotated[Caller, Depends(_require_scope("files:write"))]
SettingsWriter = Annotated[Caller, Depends(_require_scope("settings:write"))]


IfMatch = Annotated[
    str | None, Header(description="The version that you edited. If it is outdated, returns 412.")
]


async def _parse_page_request(
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    page: Annotated[str | None, Query(max_length=2000, description="A `next_page`.")] = None,
) -> PageRequest:
    return PageRequest(limit, page)


Paging = Annotated[PageRequest, Depends(_parse_page_request)]
