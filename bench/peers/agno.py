"""Agno's AgentOS. It runs a turn in its API process, and saves the session at the end."""

import time
from collections.abc import AsyncGenerator

import aiohttp
import orjson

from bench.peers.environment import Environment
from bench.peers.peer import Peer, prepend_context
from bench.sse import read_events
from bench.system import Event, EventKind, Turn

_KIND_BY_EVENT_NAME: dict[bytes, EventKind] = {
    b"RunCompleted": "completed",
    b"RunError": "failed",
    b"RunCancelled": "failed",
}


class Agno(Peer):
    environment = Environment("agno", "agno")
    application = "agno_app:app"

    async def run(self, agent: str, turn: Turn) -> AsyncGenerator[Event]:
        fields = {
            "message": prepend_context(turn),
            "user_id": turn.user,
            "session_id": turn.session,
        }
        if turn.context and self._settings.get("context_in_prompt"):
            dependencies = orjson.dumps({"context": turn.context}).decode()
            fields |= {"message": turn.input, "dependencies": dependencies}
        form_fields = {name: value for name, value in fields.items() if value}
        # Agno parses multipart faster.
        form = aiohttp.FormData(form_fields, default_to_multipart=True)
        async with self._get_next_client().post(f"/agents/{agent}/runs", data=form) as response:
            async for name, data in read_events(response):
                if name == b"RunContent" and (text := orjson.loads(data).get("content")):
                    yield Event("text", time.time(), text=text)
                else:
                    yield Event(_KIND_BY_EVENT_NAME.get(name, "other"), time.time())

    def _configure(self, agents: list[str]) -> dict[str, str]:
        return {"DATABASE_URL": self._postgres.url, "AGNO_TELEMETRY": "false"}
