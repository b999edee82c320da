from psycopg.rows import DictRow
from sqlmodel import col, select
from sqlmodel.sql.expression import SelectOfScalar

from app.agents.service import get_current_functions
from app.auth.caller import Caller
from app.backend import Backend
from app.core import clock
from app.core.db import Database
from app.core.errors import Conflict, NotFound, UnprocessableContent
from app.core.sanitize import dumps
from app.runs.approvals.models import Approval
from app.runs.approvals.schemas import Decision
from app.runs.models import Run
from app.runs.wakeups import WAKE_ASSIGNMENTS
from app.tools.json_schema.validation import validate_value

_DECIDE = f"""
WITH run AS (
    UPDATE runs SET {WAKE_ASSIGNMENTS} WHERE id = %(run)s AND finished_at IS NULL RETURNING id
)
UPDATE approvals
SET decision = %(decision)s, edited_input = %(input)s, decided_by = %(by)s, decided_at = now()
WHERE id = %(id)s AND run_id IN (TABLE run) AND decision IS NULL AND expires_at > now()
"""

_EXPIRE_AND_GET_DECISION = """
UPDATE approvals
SET decision = coalesce(decision, CASE WHEN expires_at <= %(now)s THEN 'expired' END)
WHERE id = %(id)s RETURNING decision, edited_input, expires_at
"""


def select_visible_approvals(caller: Caller) -> SelectOfScalar[Approval]:
    query = select(Approval).join(Run)
    if caller.user_id is None:
        return query.where(caller.build_row_filter(Run))
    # A user also decides sub-agents' approvals, although the token does not list those agents or
    # grant access to their runs.
    user = caller.model_copy(update={"agents": None, "sees_details": True})
    sub_agent_filter = user.build_row_filter(Run) & (col(Run.depth) > 0)
    return query.where(col(Approval.by_user), caller.build_row_filter(Run) | sub_agent_filter)


def select_pending_approvals(caller: Caller) -> SelectOfScalar[Approval]:
    is_open = col(Approval.decision).is_(None) & col(Run.finished_at).is_(None)
    return select_visible_approvals(caller).where(is_open, Approval.expires_at > clock.now())


async def get_approval(db: Database, caller: Caller, id: str) -> Approval:
    async with db.transaction() as session:
        if approval := (
            await session.exec(select_visible_approvals(caller).where(Approval.id == id))
        ).first():
            return approval
    raise NotFound("approval", id)


async def record_decision(backend: Backend, caller: Caller, id: str, body: Decision) -> Approval:
    """Record a decision. The first one is final, and repeating it is idempotent."""
    approval = await get_approval(backend.db, caller, id)
    if body.input is not None:
        await _validate_edited_input(backend, approval, body)
    if caller.user_id:
        decided_by = f"user:{caller.user_id}"
    else:
        decided_by = caller.key_id or "operator"
        if body.by:
            decided_by += f" for {body.by}"
    params = {
        "id": id,
        "run": approval.run_id,
        "decision": body.decision,
        "input": None if body.input is None else dumps(body.input),
        "by": decided_by,
    }
    await backend.db.fetch(_DECIDE, params)
    backend.queue.enqueue_run(approval.run_id)
    approval = await get_approval(backend.db, caller, id)
    if (approval.decision, approval.edited_input) != (body.decision, body.input):
        message = "The approval has been decided or has expired, or its run has finished."
        raise Conflict("approval_closed", message)
    return approval


async def get_decision(db: Database, id: str) -> DictRow:
    """Return the current decision. After `expires_at`, store `expired` to block a late one."""
    (row,) = await db.fetch(_EXPIRE_AND_GET_DECISION, {"id": id, "now": clock.now()})
    return row


async def _validate_edited_input(backend: Backend, approval: Approval, body: Decision) -> None:
    if body.decision != "approve":
        raise UnprocessableContent(
            "invalid_request", "input: allowed only if `decision` is `approve`"
        )
    async with backend.db.transaction() as db:
        run = await db.get_one(Run, approval.run_id)
    functions = await backend.config_cache.get(get_current_functions, run.agent_owner, run.agent)
    if function := functions.get(approval.name):
        _, errors = await validate_value(run.tenant_id, function.input_schema, body.input)
        if errors:
            message = f"The edited input does not fit the tool's input schema. {errors}"
            raise UnprocessableContent("invalid_request", message)
