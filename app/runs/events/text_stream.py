"""Publishes the text that a worker's runs are generating.

Redis does not store it. A reader that subscribes late or misses a chunk requests a replay, and the
worker, which retains the full text, publishes it again.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from app.core.flush_interval import get_seconds_until_flush
from app.core.pubsub import PubSub
from app.runs.events.messages import TextChunk

_FLUSH_OFFSET_SECONDS = 0.008
"""The delay after each flush tick, so that provider replies read on that tick are included."""


class TextStream:
    __slots__ = (
        "_parts",
        "_position",
        "_publisher",
        "_sent_characters",
        "_sent_parts",
        "started_at",
    )

    def __init__(self, publisher: TextStreamPublisher, run_id: str, seq: int, step: int) -> None:
        self.started_at: float | None = None
        self._publisher = publisher
        self._position = (run_id, seq, step)
        self._parts: list[str] = []
        self._sent_parts = self._sent_characters = 0

    def __str__(self) -> str:
        return "".join(self._parts)

    def write(self, text: str) -> None:
        if not text:
            return
        self._parts.append(text)
        if len(self._parts) == 1:
            self.started_at = time.time()
            self.flush()
        elif len(self._parts) == self._sent_parts + 1:
            self._publisher.schedule_flush(self)

    def move_after(self, seq: int) -> None:
        """Reposition the stream after the durable event `seq`, emitted before the first text."""
        self._position = (self._position[0], seq, self._position[2])

    def flush(self) -> None:
        if text := "".join(self._parts[self._sent_parts :]):
            chunk = TextChunk(*self._position, self._sent_characters, text)
            self._publisher.bus.publish("events", tuple(chunk))
            self._sent_parts = len(self._parts)
            self._sent_characters += len(text)

    def rewind(self) -> None:
        self._sent_parts = self._sent_characters = 0
        self._publisher.schedule_flush(self)


class TextStreamPublisher:
    def __init__(self, bus: PubSub) -> None:
        self.bus = bus
        self._by_run: dict[str, TextStream] = {}
        self._pending: list[TextStream] = []
        bus.subscribe("replay", self._replay)

    @contextmanager
    def open_stream(self, run_id: str, seq: int, step: int) -> Iterator[TextStream]:
        """Open a stream for the text that follows the run's durable event `seq`."""
        stream = TextStream(self, run_id, seq, step)
        self._by_run[run_id] = stream
        try:
            yield stream
        finally:
            self._by_run.pop(run_id, None)

    def schedule_flush(self, stream: TextStream) -> None:
        """Flush `stream` on the next tick. All runs share one timer, and so one Redis call."""
        if not self._pending:
            asyncio.get_running_loop().call_later(
                get_seconds_until_flush(_FLUSH_OFFSET_SECONDS), self._flush_pending
            )
        self._pending.append(stream)

    def _flush_pending(self) -> None:
        pending, self._pending = self._pending, []
        for stream in pending:
            stream.flush()

    def _replay(self, run_id: str) -> None:
        if stream := self._by_run.get(run_id):
            stream.rewind()
