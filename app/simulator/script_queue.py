"""Queue scripted steps, and track the hanging calls that wait for `release`."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

from app.simulator.request import Request
from app.simulator.script import Reply, Step


@dataclass(eq=False)
class ScriptEntry:
    step: Step
    key: str | None
    match: str | None
    model: str | None
    remaining: int | None

    def matches(self, request: Request, raw: bytes) -> bool:
        # A cache refresh has no output, so it must not consume the next call's reply.
        if isinstance(self.step, Reply) and request.params.max_tokens == 0:
            return False
        if self.model not in (None, request.params.model, request.model.id):
            return False
        return self.match is None or any(
            encoding.encode() in raw for encoding in _list_encodings(self.match)
        )


def _list_encodings(text: str) -> set[str]:
    """Return the encodings that `text` may have in a JSON body."""
    return {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}


class ScriptQueue:
    """Scripted steps by API key. A `key` of None applies to all keys."""

    def __init__(self) -> None:
        self._entries: dict[str | None, list[ScriptEntry]] = {}
        self._hangs: dict[asyncio.Event, str] = {}

    def add(self, key: str | None, steps: list[Step], match: str | None, model: str | None) -> None:
        entries = self._entries.setdefault(key, [])
        entries += [ScriptEntry(step, key, match, model, step.times) for step in steps]

    def find(self, key: str, request: Request, raw: bytes) -> ScriptEntry | None:
        entries = (*self._entries.get(key, ()), *self._entries.get(None, ()))
        return next((entry for entry in entries if entry.matches(request, raw)), None)

    def consume(self, entry: ScriptEntry) -> None:
        if entry.remaining is not None:
            entry.remaining -= 1
            if entry.remaining == 0:
                self._entries[entry.key].remove(entry)

    def clear(self, key: str | None) -> None:
        if key is None:
            self._entries.clear()
        else:
            self._entries.pop(key, None)

    async def hang(self, key: str, timeout_seconds: float | None) -> None:
        released = asyncio.Event()
        self._hangs[released] = key
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(released.wait(), timeout_seconds)
        finally:
            del self._hangs[released]

    def release(self, key: str | None) -> None:
        for released, hung_key in self._hangs.items():
            if key in (None, hung_key):
                released.set()
