"""Decodes server-sent events, accepting any framing that loses no data."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

_decode = json.JSONDecoder(strict=False).raw_decode
_CONTENT_EVENTS = (b"message_", b"content_block_")


class SseDecoder:
    """An event is yielded as soon as its JSON is complete, without waiting for a blank line."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._event_name = b""
        self._data_lines: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[dict[str, Any]]:
        """Yield the events that `chunk` completes. Raise `ValueError` on invalid content JSON."""
        self._buffer += chunk
        if b"\n" not in chunk and b"\r" not in chunk:
            return
        # A final CR may be half of a CRLF, so it stays in the buffer.
        end = max(self._buffer.rfind(b"\n"), self._buffer.rfind(b"\r", 0, -1)) + 1
        lines = bytes(self._buffer[:end]).removeprefix(BOM_UTF8).splitlines()
        del self._buffer[:end]
        for line in lines:
            if line.startswith(b"data:"):
                self._data_lines.append(line[5:])
                if len(self._data_lines) == 1 and (event := self._parse_data()):
                    yield event
            elif not line or line.startswith(b"event:"):
                if self._data_lines:
                    yield from self._end_event()
                self._event_name = line[6:].strip()

    def flush(self) -> Iterator[dict[str, Any]]:
        """Yield the last event, if the body ended without a line break."""
        return self.feed(b"\n\n")

    def _parse_data(self) -> dict[str, Any] | None:
        try:
            event = _decode(b"\n".join(self._data_lines).lstrip().decode(errors="replace"))[0]
        except ValueError:
            return None
        if not isinstance(event, dict):
            return None
        self._data_lines.clear()
        if "type" not in event:
            event["type"] = "error" if event.get("error") else self._event_name.decode()
        return event

    def _end_event(self) -> Iterator[dict[str, Any]]:
        if event := self._parse_data():
            yield event
            return
        data = b"".join(self._data_lines).strip()
        self._data_lines.clear()
        if self._event_name == b"message_stop":  # It has no fields.
            yield {"type": "message_stop"}
        elif data.startswith(b"{") or self._event_name.startswith(_CONTENT_EVENTS):
            raise ValueError("an event's data is not JSON")
        # Anything else is a gateway's keep-alive or its `[DONE]`.
