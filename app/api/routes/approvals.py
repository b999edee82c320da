from app.api.dependencies import Approver, BackendDep, Paging
from app.api.routers import create_router
from app.core.pagination import Page
from app.core.schemas import Slug
from app.runs.approvals import service
from app.runs.approvals.models import Approval
from app.runs.approvals.schemas import ApprovalView, Decision

router = create_router("/v1/approvals", "Approvals", audited=False)


@router.get("")
async def list_approvals(
    caller: Approver, paging: Paging, backend: BackendDep
) -> Page[ApprovalView]:
    """List the pending approvals, oldest first."""
    query = service.select_pending_approvals(caller)
    return await paging.read_page(backend.db, query, ApprovalView.model_validate, Approval.id)


@router.get("/{approval_id}", response_model=ApprovalView)
async def get_approval(approval_id: Slug, caller: Approver, backend: BackendDep) -> Approval:
    return await service.get_approval(backend.db, caller, approval_id)


@router.post("/{approval_id}", response_model=ApprovalView)
async def decide_approval(
    approval_id: Slug, body: Decision, caller: Approver, backend: BackendDep
) -> Approval:
    return await service.record_decision(backend, caller, approval_id, body)
