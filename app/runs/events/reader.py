"""A client's cursor over a run's events, which yields each event exactly once.

An event id is `seq` or `seq.offset`: the last durable event, and the number of characters that the
client has received of the text after it. That text later becomes the durable event `seq + 1`, of
which the client then receives only the remainder.
"""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from app.auth.caller import Caller
from app.core.background import DATASTORE_ERRORS
from app.core.limiter import hold_request_slot
from app.runs.events import redaction
from app.runs.events.dispatcher import EventDispatcher
from app.runs.events.messages import StoredEvent, TextChunk
from app.runs.events.types import TERMINAL_EVENTS

EVENT_ID = r"^[0-9]{1,9}(\.[0-9]{1,9})?$"

_PAGE_SIZE = 200
_PAGE_BYTES = 2**20
_SELECT_EVENTS_AFTER = f"""
SELECT seq, name, data, has_next, status, finished_at IS NOT NULL AS finished
FROM runs LEFT JOIN (
    SELECT seq, name, data, lead(seq) OVER by_seq IS NOT NULL AS has_next,
           sum(octet_length(data)) OVER by_seq - octet_length(data) AS byte_offset
    FROM events WHERE run_id = %(run)s AND seq > %(seq)s
    WINDOW by_seq AS (ORDER BY seq ROWS UNBOUNDED PRECEDING) ORDER BY seq LIMIT {_PAGE_SIZE}
) page ON byte_offset < {_PAGE_BYTES}
WHERE id = %(run)s ORDER BY seq
"""


class SseEvent(NamedTuple):
    id: str
    name: str
    data: str

    @property
    def seq(self) -> int:
        return int(self.id.partition(".")[0])


@dataclass(slots=True)
class EventReader:
    dispatcher: EventDispatcher
    caller: Caller
    run_id: str
    seq: int = 0
    offset: int = 0
    initial_event: StoredEvent | None = None
    _has_gap: bool = True
    _has_ended: bool = False

    @classmethod
    def from_event_id(
        cls, dispatcher: EventDispatcher, caller: Caller, run_id: str, event_id: str | None
    ) -> EventReader:
        seq, _, offset = (event_id or "0").partition(".")
        return cls(dispatcher, caller, run_id, int(seq), int(offset or 0))

    async def read_batches(self) -> AsyncGenerator[list[SseEvent]]:
        """Yield events until the run finishes, the credential expires or this process shuts down.

        An empty batch means that a keep-alive ping is due.
        """
        # Subscribe before reading from Postgres, so that no event is missed in between.
        with self.dispatcher.subscribe(self.run_id, self.caller) as subscription:
            if self.initial_event:
                self._has_gap = False
                subscription.put(self.initial_event)
            while not (self._has_ended or subscription.is_closed or self.dispatcher.is_closing):
                if self._has_gap:
                    messages = await self._read_from_database()
                else:
                    messages = await subscription.wait_for_messages()
                batch = list(filter(None, map(self._deduplicate, messages)))
                subscription.seq = self.seq
                if batch or not messages:
                    yield batch

    async def _read_from_database(self) -> Sequence[StoredEvent | TextChunk]:
        self._has_gap = False
        try:
            async with hold_request_slot():
                rows = await self.dispatcher.db.fetch(
                    _SELECT_EVENTS_AFTER, {"run": self.run_id, "seq": self.seq}
                )
        except DATASTORE_ERRORS:
            return []  # The dispatcher's poll for missed events triggers a retry.
        if rows and rows[-1]["has_next"]:
            self._has_gap = True
        elif not rows or rows[0]["finished"]:
            self._has_ended = True
        elif rows[0]["status"] == "running":
            self.dispatcher.bus.publish("replay", self.run_id)
        return [
            StoredEvent(self.run_id, row["seq"], row["name"], row["data"])
            for row in rows
            if row["seq"]
        ]

    def _deduplicate(self, message: StoredEvent | TextChunk) -> SseEvent | None:
        if isinstance(message, TextChunk):
            if message.seq == self.seq:
                return self._process_chunk(message)
        elif message.seq == self.seq + 1 and message.name:
            return self._process_stored_event(message.seq, message.name, message.data)
        if message.seq > self.seq:
            self._has_gap = True
        return None

    def _process_chunk(self, chunk: TextChunk) -> SseEvent | None:
        if chunk.offset > self.offset:
            self.dispatcher.bus.publish("replay", self.run_id)
            return None
        text = chunk.text[self.offset - chunk.offset :]
        self.offset += len(text)
        return self._build_text_event(f"{self.seq}.{self.offset}", chunk.step, text)

    def _process_stored_event(self, seq: int, name: str, data: str) -> SseEvent | None:
        sent_length = self.offset
        self.seq, self.offset = seq, 0
        if name in TERMINAL_EVENTS:
            self._has_ended = True
        if name == "text.delta" and sent_length:
            fields = orjson.loads(data)
            return self._build_text_event(str(seq), fields["step"], fields["text"][sent_length:])
        if not self.caller.sees_details:
            data = redaction.redact_event_data(name, data)
        return SseEvent(str(seq), name, data)

    def _build_text_event(self, id: str, step: int, text: str) -> SseEvent | None:
        data = orjson.dumps({"run_id": self.run_id, "step": step, "text": text}).decode()
        return SseEvent(id, "text.delta", data) if text else None
