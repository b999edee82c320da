from app.api.dependencies import BackendDep
from app.api.routers import create_admin_router
from app.core.pagination import Page
from app.scheduling.capacity import PoolView, read_capacity

router = create_admin_router("/capacity", "Capacity")


@router.get("")
async def get_capacity(backend: BackendDep) -> Page[PoolView]:
    """Get each bucket's limit, level and queue, for the pools used in the last hour."""
    return Page(data=await read_capacity(backend), next_page=None)
