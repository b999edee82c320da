"""A reader of a run's server-sent events."""

import time
from dataclasses import dataclass, field

import httpx2

from tests.harness.records import Record, parse_json


@dataclass(frozen=True)
class Event:
    id: str | None
    name: str
    data: Record
    at: float = field(compare=False, repr=False)  # time.monotonic() when it was read


class Events(list):
    @property
    def names(self):
        return [event.name for event in self]

    def filter_by_name(self, name):
        return Events(event for event in self if event.name == name)

    @property
    def text(self):
        """The text that a client displays: all deltas except those of discarded attempts."""
        deltas = []
        for event in self:
            if event.name == "text.delta":
                deltas.append(event.data)
            elif event.name == "step.discarded":
                deltas = [delta for delta in deltas if delta.step != event.data.step]
        return "".join(delta.text for delta in deltas)


class EventStream:
    """An open event stream. It reads lazily, and appends each parsed event to `seen`."""

    def __init__(self, send):
        self.sent_at = time.monotonic()
        self.response = send()
        self.seen = Events()
        self.pings = []  # The time.monotonic() of each SSE comment.
        self._deadline = None
        self._events = self._parse_events()

    @property
    def last_id(self):
        return next((event.id for event in reversed(self.seen) if event.id), None)

    def read_until(self, name, timeout=30):
        """Read up to the next event named `name`, and return it."""
        __tracebackhide__ = True
        self._deadline = time.monotonic() + timeout
        for event in self._events:
            if event.name == name:
                return event
        raise AssertionError(f"The stream ended without {name}: {self.seen}")

    def read(self, timeout=60):
        """Read to the end, and return every event of the stream."""
        self._deadline = time.monotonic() + timeout
        for _ in self._events:
            pass
        return self.seen

    def iter_with_timeout(self, timeout):
        """Iterate over the events, with `timeout` as the limit for the whole iteration."""
        self._deadline = time.monotonic() + timeout
        return self._events

    def close(self):
        self.response.close()

    def __iter__(self):
        self._deadline = None
        return self._events

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _parse_events(self):
        fields = {}
        for line in self._read_lines():
            if line.startswith(":"):
                self.pings.append(time.monotonic())
            elif line:
                name, _, value = line.partition(":")
                fields.setdefault(name, []).append(value.removeprefix(" "))
            else:
                event_fields, fields = fields, {}
                if "data" in event_fields:
                    self.seen.append(_build_event(event_fields))
                    yield self.seen[-1]

    def _read_lines(self):
        # Not `iter_lines`, which also breaks at U+2028 and others that JSON text may contain.
        partial_line = b""
        try:
            for chunk in self.response.iter_bytes():
                *lines, partial_line = (partial_line + chunk).split(b"\n")
                yield from (line.removesuffix(b"\r").decode() for line in lines)
                # Pings reset the connection's read timeout, so check the deadline here.
                if self._deadline and time.monotonic() > self._deadline:
                    raise TimeoutError(f"The stream's deadline passed after {self.seen.names}")
        except httpx2.ReadTimeout as error:
            raise TimeoutError(f"Reading the stream timed out after {self.seen.names}") from error


def _build_event(fields):
    return Event(
        id=fields.get("id", [None])[-1],
        name=fields.get("event", ["message"])[-1],
        data=parse_json("\n".join(fields["data"])),
        at=time.monotonic(),
    )
