from fastapi import Depends

from app.api.audit import skip_audit
from app.api.dependencies import BackendDep
from app.api.routers import create_admin_router
from app.scheduling.planning_service import PlanCreate, PlanView, build_capacity_plan

router = create_admin_router("/plan", "Capacity")


@router.post("", dependencies=[Depends(skip_audit)])
async def create_plan(body: PlanCreate, backend: BackendDep) -> PlanView:
    """Estimate each route's session capacity, bottleneck and cost, with and without caching."""
    return await build_capacity_plan(backend, body)
