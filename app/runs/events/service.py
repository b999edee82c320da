from app.core.db import Database
from app.core.errors import Gone, UnprocessableContent
from app.runs.schemas import RunView

_SELECT_LAST_SEQ = "SELECT max(seq) AS seq FROM events WHERE run_id = %(id)s"


def build_events_expired_error() -> Gone:
    return Gone("events_expired", "The run's events have expired. Read the run itself.")


async def has_more_events(db: Database, run: RunView, after_seq: int) -> bool:
    (last,) = await db.fetch(_SELECT_LAST_SEQ, {"id": run.id})
    if last["seq"] is None:
        raise build_events_expired_error()
    if run.finished_at:
        return bool(after_seq < last["seq"])
    if after_seq > last["seq"]:
        raise UnprocessableContent("invalid_event_id", "This run has sent no event with that id.")
    return True
