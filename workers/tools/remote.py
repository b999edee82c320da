"""Sends an HTTP or MCP tool's request with its secrets and the user's OAuth token."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import quote

from yarl import URL

from app.connections import authorization_flow
from app.connections.service import ConnectionKey, get_provider
from app.connections.token_refresh import get_access_token
from app.core import clock
from app.core.errors import Conflict, NotFound
from app.outbound.client import OutboundError, TokenRejected
from app.runs.events import types as events
from app.tools.credentials import Credentials, ToolPreconditionError, resolve_header_secrets
from app.tools.result import UNKNOWN_OUTCOME_NOTE, ToolResult, build_error_result
from app.tools.specs.remote import Headers, RemoteTool
from workers.tools.invocation import Invocation

_CONNECT_TIMEOUT_SECONDS = 7 * 24 * 3600


def build_identity_headers(invocation: Invocation) -> dict[str, str]:
    """The values come from the run's credential, so the model cannot influence them."""
    run = invocation.run
    user = {"Warmloop-User": quote(run.user_id, safe="@")} if run.user_id else {}
    return {"Warmloop-Tenant": run.tenant_id, **user}


async def send_authorized(
    tool: RemoteTool,
    invocation: Invocation,
    url: URL,
    send: Callable[[Credentials], Awaitable[ToolResult]],
    headers: Headers,
    values: Mapping[str, Any] | None = None,
) -> ToolResult:
    """Call `send` with credentials. Server failures become error results that omit `url`.

    `headers` are templates, filled with secrets and `values`. `send` must redact its result.
    """
    backend, run = invocation.backend, invocation.run
    token = None
    try:
        for _ in range(2):
            credentials = await resolve_header_secrets(
                backend, headers, run.agent_owner, run.tenant_id, values
            )
            if tool.connection:
                token = await _get_access_token(invocation, tool.connection, url, rejected=token)
                credentials.add_bearer(token)
            try:
                return await send(credentials)
            except TokenRejected:
                if not tool.connection:
                    break
    except ToolPreconditionError as error:
        return build_error_result(f"The tool was not called: {error}.")
    except OutboundError as error:
        if error.may_have_arrived:
            return build_error_result(f"The tool failed: {error}. {UNKNOWN_OUTCOME_NOTE}")
        return build_error_result(f"The tool was not called: {error}.")
    return build_error_result("HTTP 401: the server refuses the credentials.")


async def _get_access_token(
    invocation: Invocation, provider_id: str, url: URL, rejected: str | None
) -> str:
    backend, run = invocation.backend, invocation.run
    if run.user_id is None:
        raise ToolPreconditionError("it acts as the user, and this run has no `user`")
    try:
        provider = await backend.config_cache.get(get_provider, run.tenant_id, provider_id)
    except NotFound:
        raise ToolPreconditionError(f"the tenant has no OAuth provider {provider_id!r}") from None
    if not {url.raw_host, f"{url.raw_host}:{url.port}"} & {*provider.hosts}:
        raise ToolPreconditionError(
            f"its host is not among the `hosts` of the provider {provider_id!r}"
        )
    key = ConnectionKey(run.tenant_id, run.user_id, provider_id)
    try:
        if token := await get_access_token(backend, key, rejected):
            return token
    except OutboundError as error:
        raise ToolPreconditionError(
            f"the user's token could not be refreshed, as {error}"
        ) from None
    try:
        link = authorization_flow.create_connect_link(
            backend, key, clock.get_time_after(_CONNECT_TIMEOUT_SECONDS)
        )
    except Conflict:
        cause = "no link can be made until the operator sets WARMLOOP_PUBLIC_URL"
        raise ToolPreconditionError(
            f"the user has not connected {provider_id}, and {cause}"
        ) from None
    invocation.defer(
        _CONNECT_TIMEOUT_SECONDS, events.ConnectionRequired, provider=provider_id, url=link.url
    )
    raise ToolPreconditionError(f"the user did not connect their {provider_id} account in time")
