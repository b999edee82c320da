import secrets
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from sqlmodel import select
from yarl import URL

from app.api.dependencies import BackendDep, ConnectionWriter, Paging, SettingsWriter, UserParam
from app.api.routers import create_router
from app.connections import authorization_flow, service
from app.connections.models import Connection, OAuthProvider
from app.connections.oauth import CALLBACK_PATH, OAuthGrant, get_public_url
from app.connections.schemas import (
    Confirm,
    ConnectionView,
    GrantImport,
    Link,
    OAuthProviderPut,
    OAuthProviderView,
    PendingConnection,
)
from app.connections.service import ConnectionKey
from app.connections.token_response import ERROR_CODE
from app.core import clock
from app.core.errors import Forbidden, UnprocessableContent
from app.core.pagination import Page
from app.core.schemas import Slug

router = create_router("/v1", "Connections")
browser_router = APIRouter(tags=["Connections"], default_response_class=PlainTextResponse)

_LINK_TTL_SECONDS = 3600
_COOKIE_PREFIX = "warmloop_oauth_"
_PRIVACY_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
_MANUAL_CONFIRMATION_TEXT = (
    "To finish, paste this code into the application in which you are signed in. "
    "Give it to nobody else: it opens the account that you have just chosen.\n\n"
)


@router.put("/oauth/providers/{provider_id}", response_model=OAuthProviderView)
async def put_oauth_provider(
    provider_id: Slug, body: OAuthProviderPut, caller: SettingsWriter, backend: BackendDep
) -> OAuthProvider:
    """Register a provider. Its redirect URI is `/v1/oauth/callback/{tenant_id}/{provider_id}`.

    An omitted field keeps its value.
    """
    async with backend.config_cache.edit(f"providers:{caller.tenant}") as db:
        return await service.put_provider(db, backend.cipher, caller.tenant, provider_id, body)


@router.get("/oauth/providers")
async def list_oauth_providers(
    caller: SettingsWriter, paging: Paging, backend: BackendDep
) -> Page[OAuthProviderView]:
    query = select(OAuthProvider).where(caller.build_tenant_filter(OAuthProvider))
    return await paging.read_page(
        backend.db,
        query,
        OAuthProviderView.model_validate,
        OAuthProvider.tenant_id,
        OAuthProvider.id,
    )


@router.delete("/oauth/providers/{provider_id}", status_code=204)
async def delete_oauth_provider(
    provider_id: Slug, caller: SettingsWriter, backend: BackendDep
) -> None:
    """Delete a provider, and every user's connection to it."""
    async with backend.config_cache.edit(f"providers:{caller.tenant}") as db:
        await db.delete(await service.get_provider(db, caller.tenant, provider_id))


async def _get_connection_key(
    provider_id: Slug, caller: ConnectionWriter, user: UserParam, backend: BackendDep
) -> ConnectionKey:
    await backend.config_cache.get(service.get_provider, caller.tenant, provider_id)
    return ConnectionKey(caller.tenant, user, provider_id)


ConnectionKeyDep = Annotated[ConnectionKey, Depends(_get_connection_key)]


@router.get("/connections")
async def list_connections(
    caller: ConnectionWriter, user: UserParam, paging: Paging, backend: BackendDep
) -> Page[ConnectionView]:
    query = select(Connection).filter_by(tenant_id=caller.tenant, user_id=user)
    query = query.where(Connection.status != "revoked")
    return await paging.read_page(
        backend.db, query, ConnectionView.model_validate, Connection.provider
    )


@router.post("/connections/{provider_id}/link", status_code=201)
async def create_connection_link(key: ConnectionKeyDep, backend: BackendDep) -> Link:
    """Create a link that the user opens to connect their account."""
    return authorization_flow.create_connect_link(
        backend, key, clock.get_time_after(_LINK_TTL_SECONDS)
    )


@router.post(
    "/connections/{provider_id}/confirm",
    response_model=ConnectionView | PendingConnection,
    responses={202: {"model": PendingConnection}},
)
async def confirm_connection(
    key: ConnectionKeyDep, body: Confirm, backend: BackendDep, response: Response
) -> Connection | PendingConnection:
    """Confirm a consent, as the user who is signed in to the application at `return_url`.

    On a 202, redirect the user's browser to `finish_url`.
    """
    result = await authorization_flow.confirm_authorization(backend, key, body.confirmation)
    if isinstance(result, PendingConnection):
        response.status_code = 202
    return result


@router.put("/connections/{provider_id}", response_model=ConnectionView)
async def import_grant(
    key: ConnectionKeyDep,
    body: GrantImport,
    request: Request,
    caller: ConnectionWriter,
    backend: BackendDep,
) -> Connection:
    """Store an existing grant. Tokens are encrypted and never returned.

    Without `refresh_token`, the stored one is kept. Null removes it.
    """
    if caller.user_id:
        raise Forbidden("tenant_key_required", "A user connects through a link.")
    is_omitted = "refresh_token" not in body.model_fields_set
    return await service.connect(
        backend,
        key,
        OAuthGrant.from_tokens(body),
        requested_at=request.state.received_at,
        keep_refresh_token=is_omitted,
    )


@router.delete("/connections/{provider_id}", status_code=204)
async def revoke_connection(key: ConnectionKeyDep, backend: BackendDep) -> None:
    await service.disconnect(backend, key)


@browser_router.get(
    authorization_flow.CONNECT_PATH, status_code=303, openapi_extra={"security": []}
)
async def begin_connecting(ticket: str, backend: BackendDep) -> Response:
    """The target of a connection link. Redirects the browser to the provider."""
    url, verifier = await authorization_flow.start_authorization(backend, ticket)
    response = RedirectResponse(url, 303, _PRIVACY_HEADERS)
    public_url = URL(get_public_url(backend))
    response.set_cookie(
        _COOKIE_PREFIX + secrets.token_hex(4),  # Unique, as two tabs may connect concurrently.
        verifier,
        max_age=authorization_flow.CONSENT_TTL_SECONDS,
        path=public_url.path.rstrip("/") + CALLBACK_PATH,
        secure=public_url.scheme == "https",
        httponly=True,
    )
    return response


@browser_router.get(CALLBACK_PATH + "/{tenant_id}/{provider_id}", openapi_extra={"security": []})
async def finish_connecting(
    tenant_id: Slug,
    provider_id: Slug,
    request: Request,
    backend: BackendDep,
    state: str = "",
    code: str = "",
    error: str = "",
) -> Response:
    """The OAuth redirect URI, to which the provider returns the browser."""
    if not code:
        cause = f" ({error})" if ERROR_CODE.fullmatch(error) else ""
        raise UnprocessableContent(
            "consent_denied", f"Access was not granted{cause}. Open the link again to retry."
        )
    sender = (tenant_id, provider_id)
    verifiers = _read_verifiers(request)
    provider, confirmation = await authorization_flow.handle_callback(
        backend, sender, state, code, verifiers
    )
    return _return_to_application(
        provider, _MANUAL_CONFIRMATION_TEXT + confirmation, confirmation=confirmation
    )


@browser_router.get(
    CALLBACK_PATH + "/{tenant_id}/{provider_id}" + authorization_flow.FINISH_PATH,
    status_code=303,
    openapi_extra={"security": []},
)
async def complete_connection(
    tenant_id: Slug, provider_id: Slug, ticket: str, request: Request, backend: BackendDep
) -> Response:
    """The target of a `finish_url`. Connects the account if this browser gave the consent."""
    sender = (tenant_id, provider_id)
    verifiers = _read_verifiers(request)
    provider = await authorization_flow.complete_connection(backend, sender, ticket, verifiers)
    return _return_to_application(provider, "The account is connected.", status="connected")


def _read_verifiers(request: Request) -> list[str]:
    return [value for name, value in request.cookies.items() if name.startswith(_COOKIE_PREFIX)]


def _return_to_application(provider: OAuthProvider, fallback_text: str, **query: str) -> Response:
    if provider.return_url is None:
        return PlainTextResponse(fallback_text, 200, _PRIVACY_HEADERS)
    url = URL(provider.return_url).update_query(provider=provider.id, **query)
    return RedirectResponse(str(url), 303, _PRIVACY_HEADERS)
