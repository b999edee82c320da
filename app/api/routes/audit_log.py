from datetime import datetime
from typing import Any

from sqlmodel import select

from app.api.dependencies import BackendDep, Paging, SettingsWriter
from app.api.routers import create_admin_router, create_router
from app.auth.models import AuditEntry
from app.core.pagination import Page
from app.core.schemas import ResponseModel

router = create_router("/v1/audit", "Audit")
admin_router = create_admin_router("/audit", "Audit")


class AuditView(ResponseModel):
    id: str
    at: datetime
    tenant_id: str | None
    """The tenant whose credential made the change. Null for the operator's key."""
    key_id: str | None
    """Null for the operator, also when impersonating a tenant."""
    method: str
    path: str
    status: int | None
    """Null if the request was interrupted. The change may or may not have been applied."""
    result: dict[str, Any] | None
    """Selected fields of the response, such as the new version or budget. Never a secret."""


@router.get("")
@admin_router.get("")
async def list_changes(
    caller: SettingsWriter, paging: Paging, backend: BackendDep
) -> Page[AuditView]:
    """List audit entries, newest first. A tenant sees the changes made with its own keys."""
    query = select(AuditEntry).where(caller.build_tenant_filter(AuditEntry))
    return await paging.read_page(
        backend.db, query, AuditView.model_validate, AuditEntry.id, descending=True
    )
