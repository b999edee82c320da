"""Pub/sub messages about a run. Both types are serialized as JSON arrays."""

from typing import NamedTuple

from app.core.pubsub import PubSub
from app.runs.events import types as events

_MAX_INLINE_BYTES = 16_000
# These are not latency-sensitive. A stored `text.delta` repeats text that was already streamed.
_DEFERRABLE_EVENTS = frozenset(
    event_type.event_name
    for event_type in (
        events.RunStarted,
        events.StepStarted,
        events.TextDelta,
        events.StepCompleted,
        events.ToolCalled,
        events.ToolCompleted,
    )
)


class StoredEvent(NamedTuple):
    """A durable event. If `name` is empty, the event must be read from Postgres."""

    run_id: str
    seq: int
    name: str = ""
    data: str = ""


class TextChunk(NamedTuple):
    """A chunk of the text that is being streamed after the durable event `seq`."""

    run_id: str
    seq: int
    step: int
    offset: int
    text: str


def publish_event(bus: PubSub, event: StoredEvent) -> None:
    # Every replica receives every message, so large events are sent by reference.
    item = tuple(event) if len(event.data) <= _MAX_INLINE_BYTES else event[:2]
    bus.publish("events", item, allow_batching=event.name in _DEFERRABLE_EVENTS)
