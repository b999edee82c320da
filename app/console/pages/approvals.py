from fastapi import APIRouter, Request, Response

from app.console.current_user import CurrentUser
from app.console.forms import Form
from app.console.rendering import render, render_success
from app.core.schemas import Slug

router = APIRouter(prefix="/approvals")


@router.get("")
async def list_approvals(request: Request, user: CurrentUser, page: str = "") -> Response:
    approvals = await user.api.get_page("/v1/approvals", page=page)
    return await render(request, "approvals.html", approvals=approvals)


@router.post("/{approval_id}")
async def decide_approval(
    request: Request, user: CurrentUser, approval_id: Slug, form: Form
) -> Response:
    path = f"/v1/approvals/{approval_id}"
    approval = await user.api.send("POST", path, {"decision": form["decision"]})
    verb = "Approved" if approval["decision"] == "approve" else "Denied"
    return await render_success(request, f"{verb} {approval['name']}.")
