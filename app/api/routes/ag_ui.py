from typing import Annotated, Any

from fastapi import Body, Depends, Header, Response

from app.api.ag_ui.options import RunOptions, read_header_options
from app.api.dependencies import BackendDep, DispatcherDep, RunWriter
from app.api.routers import create_router
from app.api.sse import EventStream
from app.core.schemas import Slug, validate_model
from app.runs.events.reader import EventReader

router = create_router("/v1/ag-ui", "Runs", audited=False)

_EXAMPLE = {
    "threadId": "chat-1",
    "runId": "turn-1",
    "messages": [{"id": "1", "role": "user", "content": "What date is next Tuesday?"}],
}


@router.post(
    "/{id}", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}}
)
async def run_over_ag_ui(
    id: Slug,
    body: Annotated[dict[str, Any], Body(description="A `RunAgentInput`.", examples=[_EXAMPLE])],
    caller: RunWriter,
    header_options: Annotated[RunOptions, Depends(read_header_options)],
    backend: BackendDep,
    dispatcher: DispatcherDep,
    warmloop_show_details: Annotated[
        bool, Header(description="Let the `Warmloop-User` see costs, and tools' input and output.")
    ] = False,
) -> Response:
    """Run the agent `id` for an AG-UI client. The thread is the session."""
    # Imported lazily: the protocol's models take 0.2 s and several megabytes to load.
    from ag_ui.core import RunAgentInput

    from app.api.ag_ui.event_adapter import AgUiEventAdapter
    from app.api.ag_ui.request_handler import handle_request

    request = validate_model(RunAgentInput, body)
    viewer = caller
    if user_id := header_options.get("user"):
        viewer = caller.narrow_to_user(user_id, sees_details=warmloop_show_details)
    run_id = await handle_request(backend, caller, viewer, id, request, header_options)
    adapter = AgUiEventAdapter(backend, viewer, run_id, request)
    return EventStream(EventReader(dispatcher, viewer, run_id), adapter.render_frames)
