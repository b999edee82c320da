from sqlmodel import select

from app.api.dependencies import BackendDep, Paging, RunReader
from app.api.routers import create_router
from app.core.errors import NotFound
from app.core.pagination import Page
from app.core.schemas import Label, SessionId, Slug
from app.sessions import service
from app.sessions.models import Media, Session
from app.sessions.schemas import MediaView, MessageView, SessionView

router = create_router("/v1/sessions", "Sessions")


@router.get("")
async def list_sessions(
    caller: RunReader,
    paging: Paging,
    backend: BackendDep,
    user: Label | None = None,
    agent: Label | None = None,
) -> Page[SessionView]:
    """List sessions, newest first."""
    query = select(Session).where(caller.build_row_filter(Session))
    if user:
        query = query.where(Session.user_id == user)
    if agent:
        query = query.where(Session.agent == agent)
    return await paging.read_page(
        backend.db,
        query,
        SessionView.model_validate,
        Session.pk,
        descending=True,
        omitted=("memory",),
    )


@router.get("/{session_id}", response_model=SessionView)
async def get_session(session_id: SessionId, caller: RunReader, backend: BackendDep) -> Session:
    return await service.get_session(backend, caller, session_id)


@router.get("/{session_id}/messages")
async def list_messages(
    session_id: SessionId, caller: RunReader, paging: Paging, backend: BackendDep
) -> Page[MessageView]:
    """List the session's transcript, oldest first."""
    session = await service.get_session(backend, caller, session_id)
    return await service.read_messages(backend, caller, session, paging)


@router.get("/{session_id}/media/{digest}")
async def get_media(
    session_id: SessionId, digest: Slug, caller: RunReader, backend: BackendDep
) -> MediaView:
    """Get an image or PDF that a message references by its `digest`."""
    session = await service.get_session(backend, caller, session_id)
    async with backend.db.transaction() as db:
        if media := await db.get(Media, {"session_pk": session.pk, "digest": digest}):
            return MediaView.model_validate(media)
    raise NotFound("media", digest)
