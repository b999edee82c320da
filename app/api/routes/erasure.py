from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse

from app.api.dependencies import BackendDep, ContentEraser, ContentExporter
from app.api.routers import create_admin_router, create_router
from app.backend import Backend
from app.core.schemas import Label, SessionId, Slug
from app.maintenance import erasure
from app.maintenance.export import UserExport
from app.maintenance.schemas import Erased
from app.sessions.service import get_session
from app.tenants.service import get_tenant
from app.tenants.tombstones import Subject

MEDIA_TYPE = "application/jsonl"


def build_export_response(backend: Backend, tenant_id: str, user_id: str) -> StreamingResponse:
    headers = {
        "Content-Disposition": 'attachment; filename="export.jsonl"',
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    lines = UserExport(backend, tenant_id, user_id).stream_lines()
    return StreamingResponse(lines, media_type=MEDIA_TYPE, headers=headers)


router = create_router("/v1", "Erasure and export")
admin_router = create_admin_router("/tenants", "Erasure and export")

_EXPORT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "A JSON object on each line, with its `type`. The last has the type `end`.",
        "content": {MEDIA_TYPE: {"schema": {"type": "string"}}},
    }
}


@router.delete("/sessions/{session_id}")
async def erase_session(
    session_id: SessionId, caller: ContentEraser, backend: BackendDep
) -> Erased:
    """Cancel the session's runs, and delete it with its messages, runs and events."""
    return await erasure.erase_session(backend, await get_session(backend, caller, session_id))


@router.delete("/users/{user:path}/content")
async def erase_user(user: Label, caller: ContentEraser, backend: BackendDep) -> Erased:
    """Erase the sessions, files and connections of one of your users.

    Their cost records and audit entries are kept, under a pseudonym.
    """
    return await erasure.erase_subject(backend, Subject(caller.tenant, user))


@admin_router.delete("/{tenant_id}/content")
async def erase_tenant(tenant_id: Slug, backend: BackendDep, user: Label | None = None) -> Erased:
    """Erase the sessions, files and connections of a tenant or one user. Usage totals are kept."""
    await backend.config_cache.get(get_tenant, tenant_id)
    return await erasure.erase_subject(backend, Subject(tenant_id, user))


@router.get("/users/{user:path}/export", response_class=Response, responses=_EXPORT_RESPONSES)
async def export_user(user: Label, caller: ContentExporter, backend: BackendDep) -> Response:
    """Stream a user's sessions, runs, messages, media, approvals, files, connections and calls."""
    return build_export_response(backend, caller.tenant, user)


@admin_router.get(
    "/{tenant_id}/users/{user:path}/export", response_class=Response, responses=_EXPORT_RESPONSES
)
async def export_tenant_user(tenant_id: Slug, user: Label, backend: BackendDep) -> Response:
    """Stream the data of one user of a tenant."""
    await backend.config_cache.get(get_tenant, tenant_id)
    return build_export_response(backend, tenant_id, user)
