from typing import Annotated, Any

from fastapi import Header, Query, Response

from app.api.deferred import DeferredResponse
from app.api.dependencies import (
    BackendDep,
    DispatcherDep,
    OneRunReader,
    Paging,
    RunReader,
    RunWriter,
)
from app.api.filters import RunQueryDep
from app.api.routers import create_router
from app.api.sse import EventStream
from app.auth.caller import Caller
from app.backend import Backend
from app.core.limiter import hold_request_slot
from app.core.pagination import Page
from app.core.schemas import Label, Slug
from app.runs import service, termination
from app.runs.creation import accept_run
from app.runs.events.dispatcher import EventDispatcher
from app.runs.events.reader import EVENT_ID, EventReader
from app.runs.events.service import has_more_events
from app.runs.schemas import RunCreate, RunView
from app.runs.search import find_runs
from app.runs.service import get_run_session
from app.runs.timeline import Timeline, read_timeline
from app.runs.tool_results import ToolResultCreate, store_client_result
from app.sessions.schemas import MessageView
from app.sessions.service import read_messages, read_unstarted_input

router = create_router("/v1/runs", "Runs", audited=False)

_MAX_WAIT_SECONDS = 600
_STREAM_CONTENT: dict[str, Any] = {
    "text/event-stream": {
        "x-events": {"$ref": "#/components/schemas/RunEvents"},
        "example": 'id: 3.5\nevent: text.delta\ndata: {"run_id":"…","step":1,"text":"Hello"}\n\n',
    }
}


@router.post(
    "",
    status_code=202,
    response_model=RunView,
    responses={
        200: {
            "model": RunView,
            "description": "With `wait` or `stream`.",
            "content": _STREAM_CONTENT,
        }
    },
)
async def create_run(
    body: RunCreate,
    caller: RunWriter,
    backend: BackendDep,
    dispatcher: DispatcherDep,
    idempotency_key: Annotated[
        Label | None, Header(description="A repeated request with this key returns the same run.")
    ] = None,
) -> RunView | Response:
    """Add a turn to a session. Disconnecting never cancels it."""
    run, only_event = await accept_run(backend, caller, body, idempotency_key)
    if body.stream:
        return EventStream(EventReader(dispatcher, caller, run.id, initial_event=only_event))
    if body.wait:
        return _respond_when_finished(backend, dispatcher, caller, run.id, _MAX_WAIT_SECONDS, 202)
    return run


def _respond_when_finished(
    backend: Backend,
    dispatcher: EventDispatcher,
    caller: Caller,
    run_id: str,
    timeout_seconds: float,
    timeout_status: int,
) -> Response:
    async def wait_for_run() -> tuple[int, RunView]:
        await service.wait_for_finish(dispatcher, caller, run_id, timeout_seconds)
        async with hold_request_slot():
            run = await service.get_run(backend, caller, run_id)
        status = 200 if run.finished_at else timeout_status
        return status, run

    return DeferredResponse(wait_for_run)


@router.get("")
async def list_runs(
    caller: RunReader,
    query: RunQueryDep,
    paging: Paging,
    backend: BackendDep,
    q: Annotated[
        Label | None, Query(description="A run's id, or text in its `title` or `output`.")
    ] = None,
) -> Page[RunView]:
    """List runs, newest first. With `q`, a short or empty page may still have a `next_page`."""
    return await find_runs(backend.db, caller, query, q, paging)


@router.get("/{run_id}", response_model=RunView)
async def get_run(
    run_id: Slug,
    caller: OneRunReader,
    backend: BackendDep,
    dispatcher: DispatcherDep,
    wait: Annotated[
        float, Query(ge=0, le=_MAX_WAIT_SECONDS, description="Seconds to wait for it to finish.")
    ] = 0,
) -> RunView | Response:
    run = await service.get_run(backend, caller, run_id)
    if run.finished_at or not wait:
        return run
    return _respond_when_finished(backend, dispatcher, caller, run_id, wait, 200)


@router.get(
    "/{run_id}/events",
    response_class=Response,
    responses={
        200: {"content": _STREAM_CONTENT},
        204: {"description": "The client already has the terminal event."},
    },
)
async def stream_events(
    run_id: Slug,
    caller: OneRunReader,
    backend: BackendDep,
    dispatcher: DispatcherDep,
    last_event_id: Annotated[str | None, Header(pattern=f"{EVENT_ID}|^$")] = None,
    after: Annotated[
        str | None, Query(pattern=EVENT_ID, description="For clients that cannot set the header.")
    ] = None,
    token: Annotated[
        str | None, Query(description="A user's or a run's token, for `EventSource`. Never a key.")
    ] = None,
) -> Response:
    """Stream the run's events to the terminal one, from the start or after the given event id."""
    run = await service.get_run(backend, caller, run_id)
    reader = EventReader.from_event_id(dispatcher, caller, run_id, last_event_id or after)
    if not await has_more_events(backend.db, run, reader.seq):
        return Response(status_code=204)
    return EventStream(reader)


@router.get("/{run_id}/messages")
async def list_run_messages(
    run_id: Slug, caller: RunReader, paging: Paging, backend: BackendDep
) -> Page[MessageView]:
    """List the run's transcript messages, oldest first, or its input if it has not started."""
    run = await service.get_run(backend, caller, run_id)
    session = await get_run_session(backend, run)
    if not run.started_at and (
        page := await read_unstarted_input(backend, caller, session, run_id)
    ):
        return page
    return await read_messages(backend, caller, session, paging, run_id)


@router.get("/{run_id}/timeline")
async def get_timeline(run_id: Slug, caller: RunReader, backend: BackendDep) -> Timeline:
    """Get a breakdown of the run's duration and cost."""
    return await read_timeline(backend, caller, await service.get_run(backend, caller, run_id))


@router.post("/{run_id}/cancel")
async def cancel_run(run_id: Slug, caller: RunWriter, backend: BackendDep) -> RunView:
    """Cancel a run and close its request to the provider. A finished run is not changed."""
    await service.get_run(backend, caller, run_id)
    await termination.cancel_run(backend, run_id)
    run = await service.get_run(backend, caller, run_id)
    hidden_fields = () if caller.has_scope("runs:read") else ("title", "output", "output_json")
    return run.model_copy(update=dict.fromkeys(hidden_fields))


@router.post("/{run_id}/tool-results", status_code=204)
async def post_tool_result(
    run_id: Slug, body: ToolResultCreate, caller: RunWriter, backend: BackendDep
) -> None:
    """Post the result for a `tool.requested` event."""
    await service.get_run(backend, caller, run_id)
    await store_client_result(backend, run_id, body)
