from collections.abc import Callable

from pydantic_core import from_json
from sqlmodel import col, select

from app.agents.canary import PromptSecrets
from app.agents.service import get_pinned_agent
from app.auth.caller import Caller
from app.backend import Backend
from app.core.errors import NotFound
from app.core.pagination import Page, PageRequest
from app.core.sanitize import Block
from app.sessions.models import Session, StoredMessage
from app.sessions.schemas import MessageView
from app.sessions.transcript import SessionState
from app.tenants.service import get_tenant


async def read_messages(
    backend: Backend,
    caller: Caller,
    session: Session,
    paging: PageRequest,
    run_id: str | None = None,
) -> Page[MessageView]:
    query = select(StoredMessage).where(StoredMessage.session_pk == session.pk)
    if run_id:
        query = query.where(StoredMessage.run_id == run_id)
    if not caller.sees_details:
        query = query.where(col(StoredMessage.kind).in_(["input", "reply"]))
    build_view = await build_message_viewer(backend, caller, session)
    return await paging.read_page(backend.db, query, build_view, StoredMessage.seq)


async def read_unstarted_input(
    backend: Backend, caller: Caller, session: Session, run_id: str
) -> Page[MessageView] | None:
    """Return a queued run's input as a message, or None if the run has since started."""
    row = await backend.db.fetch_one(
        "SELECT input, created_at FROM runs WHERE id = %(id)s", {"id": run_id}
    )
    if not (row and row["input"]):
        return None
    message = StoredMessage(
        session_pk=session.pk,
        seq=-1,
        run_id=run_id,
        kind="input",
        content=row["input"],
        created_at=row["created_at"],
    )
    build_view = await build_message_viewer(backend, caller, session)
    view = build_view(message)
    return Page(data=[view.model_copy(update={"seq": None})], next_page=None)


async def get_session(backend: Backend, caller: Caller, id: str) -> Session:
    # Ids are unique only within a tenant, so even the operator needs a tenant's key.
    query = select(Session).where(
        Session.tenant_id == caller.tenant, Session.id == id, caller.build_row_filter(Session)
    )
    async with backend.db.transaction() as db:
        if session := (await db.exec(query)).first():
            return session
    raise NotFound("session", id)


async def build_message_viewer(
    backend: Backend, caller: Caller, session: Session
) -> Callable[[StoredMessage], MessageView]:
    """Return a function that converts a stored message to its view for `caller`.

    Stored replies must remain unmodified, so secrets are redacted on read.
    """
    agent = await backend.config_cache.get(get_pinned_agent, session.agent_pk)
    tenant = await backend.config_cache.get(get_tenant, session.tenant_id)
    secrets = PromptSecrets(agent.canary, tenant.salt)
    memory = SessionState.model_validate(session.memory)

    def build_view(message: StoredMessage) -> MessageView:
        blocks = from_json(secrets.redact(message.content))
        return MessageView(
            seq=message.seq,
            run_id=message.run_id,
            role="assistant" if message.kind == "reply" else "user",
            kind=message.kind,
            content=blocks if caller.sees_details else filter_visible_blocks(blocks),
            set_aside=not memory.is_in_context(message.seq),
            created_at=message.created_at,
        )

    return build_view


def filter_visible_blocks(blocks: list[Block]) -> list[Block]:
    content_blocks = (block for block in blocks if block["type"] in ("text", "image", "document"))
    return [
        block for block in content_blocks if not block.get("text", "").startswith("<variables>")
    ]
