from fastapi import APIRouter, Request, Response

from app.console.current_user import CurrentUser
from app.console.rendering import render

router = APIRouter()


@router.get("/audit")
async def show_log(request: Request, user: CurrentUser, page: str = "") -> Response:
    path = "/v1/admin/audit" if user.is_operator else "/v1/audit"
    return await render(request, "audit.html", entries=await user.api.get_page(path, page=page))
