from datetime import datetime
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response
from sqlmodel import col, select

from app.api.dependencies import BackendDep, FileReader, FileWriter, Paging, UserParam
from app.api.routers import create_router
from app.core.pagination import Page
from app.core.schemas import ResponseModel
from app.files.models import File
from app.files.workspace import Workspace, normalize_path, validate_path

router = create_router("/v1/files", "Files", audited=False)

_BINARY_CONTENT: dict[str, Any] = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}


class FileView(ResponseModel):
    path: str
    size: int
    updated_at: datetime


@router.get("")
async def list_files(
    caller: FileReader, user: UserParam, paging: Paging, backend: BackendDep, prefix: str = ""
) -> Page[FileView]:
    query = (
        select(File)
        .filter_by(tenant_id=caller.tenant, user_id=user)
        .where(col(File.path).startswith(normalize_path(prefix), autoescape=True))
    )
    return await paging.read_page(
        backend.db, query, FileView.model_validate, File.path, omitted=("content",)
    )


@router.put("/{path:path}", openapi_extra={"requestBody": _BINARY_CONTENT})
async def upload_file(
    path: str, request: Request, caller: FileWriter, user: UserParam, backend: BackendDep
) -> FileView:
    """Create or replace a file. The body is its content."""
    workspace = Workspace(backend.db, caller.tenant, user, request.state.received_at)
    return FileView.model_validate(await workspace.write(path, await request.body()))


@router.get("/{path:path}", response_class=Response, responses={200: _BINARY_CONTENT})
async def download_file(
    path: str, caller: FileReader, user: UserParam, backend: BackendDep
) -> Response:
    content = await Workspace(backend.db, caller.tenant, user).read(path)
    name = quote(validate_path(path).rpartition("/")[2], safe="")
    # The content is untrusted, so a browser must never render it.
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(content, media_type="application/octet-stream", headers=headers)


@router.delete("/{path:path}", status_code=204)
async def delete_file(path: str, caller: FileWriter, user: UserParam, backend: BackendDep) -> None:
    await Workspace(backend.db, caller.tenant, user).delete(path)
