from sqlalchemy import func
from sqlmodel import select

from app.api.dependencies import BackendDep, Paging
from app.api.routers import create_admin_router
from app.core.pagination import Page
from app.runs.models import Worker, WorkerView

router = create_admin_router("/workers", "Workers")


@router.get("")
async def list_workers(paging: Paging, backend: BackendDep) -> Page[WorkerView]:
    """List the workers whose heartbeat is current."""
    query = select(Worker).where(Worker.expires_at > func.now())
    return await paging.read_page(backend.db, query, WorkerView.model_validate, Worker.id)
