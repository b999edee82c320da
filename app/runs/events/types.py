"""Run event types. Streams, redaction, timelines, AG-UI, the CLI and OpenAPI derive from them.

An end user without `show_details` receives only the `Public` fields, so every other field has a
default.
"""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import TypeAdapter

from app.billing.tokens import Usage
from app.core.schemas import Problem

_PUBLIC = object()
_Value = TypeVar("_Value")
Public = Annotated[_Value, _PUBLIC]  # A `type` alias would get a schema of its own in OpenAPI.

ToolInput = dict[str, Any]


@dataclass(kw_only=True)
class RunEvent:
    event_name: ClassVar[str]
    run_id: Public[str] = ""
    """Set by `Journal.emit`."""


@dataclass(kw_only=True)
class RunCreated(RunEvent):
    """Always the first event."""

    event_name = "run.created"
    session_id: Public[str]
    agent: Public[str]
    agent_version: int | None = None


@dataclass(kw_only=True)
class RunStarted(RunEvent):
    """A worker has started the run."""

    event_name = "run.started"
    session_id: Public[str]
    agent: Public[str]
    agent_version: int | None = None


@dataclass(kw_only=True)
class RunStalled(RunEvent):
    """The run is delayed before a model call. The times are estimates."""

    event_name = "run.stalled"
    reason: Public[str]
    bucket: str | None = None
    model: str | None = None
    retry_after_ms: Public[int]
    resume_at: Public[datetime]


@dataclass(kw_only=True)
class RunResumed(RunEvent):
    """A stall has ended."""

    event_name = "run.resumed"
    waited_ms: Public[int]


@dataclass(kw_only=True)
class RunFinished(RunEvent):
    """A run's last event is one of this class's subclasses."""

    session_id: Public[str]
    parent_id: str | None = None
    output: str | None = None
    output_json: dict[str, Any] | None = None
    stop_reason: Public[str | None]
    usage: Usage | None = None
    cost_usd: float | None = None
    error: Public[Problem | None]


@dataclass(kw_only=True)
class RunCompleted(RunFinished):
    """The run finished successfully, with `output`."""

    event_name = "run.completed"
    output: Public[str | None] = None
    output_json: Public[dict[str, Any] | None] = None


@dataclass(kw_only=True)
class RunFailed(RunFinished):
    """The run failed with `error`."""

    event_name = "run.failed"


@dataclass(kw_only=True)
class RunCancelled(RunFinished):
    """The run was cancelled."""

    event_name = "run.cancelled"


@dataclass(kw_only=True)
class StepEvent(RunEvent):
    step: Public[int]


@dataclass(kw_only=True)
class StepStarted(StepEvent):
    """A model call is about to be sent."""

    event_name = "step.started"
    model: str | None = None


@dataclass(kw_only=True)
class TextDelta(StepEvent):
    """Text to append to the step."""

    event_name = "text.delta"
    text: Public[str]


@dataclass(kw_only=True)
class StepDiscarded(StepEvent):
    """Discard the step's text so far. The step is retried, or the run finishes."""

    event_name = "step.discarded"
    reason: Public[str | None]


@dataclass(kw_only=True)
class StepCompleted(StepEvent):
    """The model's reply is complete and stored."""

    event_name = "step.completed"
    model: str | None = None
    stop_reason: Public[str | None]
    usage: Usage | None = None
    cost_usd: float | None = None


@dataclass(kw_only=True)
class RouteMoved(StepEvent):
    """The session has moved to another model or account."""

    event_name = "route.moved"
    from_model: str | None = None
    model: str | None = None


@dataclass(kw_only=True)
class HistoryRepaired(StepEvent):
    """The provider rejected the context, which is repaired and sent again."""

    event_name = "history.repaired"
    action: str | None = None
    cause: str | None = None


@dataclass(kw_only=True)
class CompactionStarted(StepEvent):
    """The history is being summarised."""

    event_name = "compaction.started"


@dataclass(kw_only=True)
class CompactionCompleted(StepEvent):
    """Compaction has finished. If it succeeded, the summary is stored."""

    event_name = "compaction.completed"
    succeeded: Public[bool]


@dataclass(kw_only=True)
class ToolCalled(StepEvent):
    """The model has requested a tool call. Validation and approval follow."""

    event_name = "tool.called"
    name: Public[str]
    tool_use_id: Public[str]
    input: ToolInput | None = None


@dataclass(kw_only=True)
class ToolCompleted(StepEvent):
    """A tool call has finished. `output` is the first 2,000 characters of its result."""

    event_name = "tool.completed"
    name: Public[str]
    tool_use_id: Public[str]
    is_error: Public[bool]
    output: str = ""
    output_truncated: bool = False


@dataclass(kw_only=True)
class ToolWaitEvent(RunEvent):
    """A tool call waits for external input, until `expires_at` at the latest."""

    tool_use_id: Public[str]
    name: Public[str]
    expires_at: Public[datetime]


@dataclass(kw_only=True)
class ApprovalRequested(ToolWaitEvent):
    """The run waits for an approval."""

    event_name = "approval.requested"
    approval_id: Public[str]
    input: ToolInput | None = None


@dataclass(kw_only=True)
class ToolRequested(ToolWaitEvent):
    """The run waits for a client tool's result."""

    event_name = "tool.requested"
    input: Public[ToolInput | None] = None


@dataclass(kw_only=True)
class ConnectionRequired(ToolWaitEvent):
    """The run waits for its user to connect an OAuth account at `url`."""

    event_name = "connection.required"
    provider: Public[str]
    url: Public[str]


@dataclass(kw_only=True)
class AgentStarted(ToolWaitEvent):
    """The run waits for a sub-agent."""

    event_name = "agent.started"
    child_run_id: str | None = None


@dataclass(kw_only=True)
class ChildApprovalRequested(ApprovalRequested):
    """A sub-agent waits for an approval."""

    event_name = "agent.waiting"
    event: Public[Literal["approval.requested"]]
    child_run_id: str | None = None


@dataclass(kw_only=True)
class ChildToolRequested(ToolRequested):
    """A sub-agent waits for a client tool's result."""

    event_name = "agent.waiting"
    event: Public[Literal["tool.requested"]]
    child_run_id: str | None = None


@dataclass(kw_only=True)
class ChildConnectionRequired(ConnectionRequired):
    """A sub-agent waits for the user to connect an OAuth account."""

    event_name = "agent.waiting"
    event: Public[Literal["connection.required"]]
    child_run_id: str | None = None


def _list_concrete_types(base: type[RunEvent]) -> list[type[RunEvent]]:
    descendants = [
        event_type
        for subclass in base.__subclasses__()
        for event_type in _list_concrete_types(subclass)
    ]
    return [base, *descendants] if hasattr(base, "event_name") else descendants


EVENT_TYPES = _list_concrete_types(RunEvent)
TERMINAL_EVENTS = frozenset(event_type.event_name for event_type in RunFinished.__subclasses__())

AGENT_WAITING = ChildApprovalRequested.event_name
CHILD_EVENT_TYPES: dict[str, type[RunEvent]] = {
    ApprovalRequested.event_name: ChildApprovalRequested,
    ToolRequested.event_name: ChildToolRequested,
    ConnectionRequired.event_name: ChildConnectionRequired,
}
"""Keyed by the name of the sub-agent's event that each type relays."""

_TYPES_BY_NAME = {event_type.event_name: event_type for event_type in EVENT_TYPES}
_PARSED_TYPES: list[type[RunEvent]] = [RunEvent, *EVENT_TYPES]
_PUBLIC_FIELDS = {
    event_type: frozenset(
        field.name for field in fields(event_type) if _PUBLIC in get_args(field.type)
    )
    for event_type in _PARSED_TYPES
}
ADAPTERS = {event_type: TypeAdapter(event_type) for event_type in _PARSED_TYPES}


def get_event_type(name: str, data: dict[str, Any]) -> type[RunEvent]:
    """Return the type for `name`, or `RunEvent` for an event from a later release."""
    if name == AGENT_WAITING:
        return CHILD_EVENT_TYPES.get(data["event"], RunEvent)
    return _TYPES_BY_NAME.get(name, RunEvent)


def parse_event(name: str, data: dict[str, Any]) -> RunEvent:
    return ADAPTERS[get_event_type(name, data)].validate_python(data)


def get_public_fields(event_type: type[RunEvent]) -> frozenset[str]:
    return _PUBLIC_FIELDS[event_type]
