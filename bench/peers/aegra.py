"""LangGraph on Aegra. It queues a turn through Redis, and checkpoints every step."""

import json
import time
import uuid
from collections.abc import AsyncGenerator

import orjson

from app.cli.dev.datastores import Valkey
from bench.peers.environment import Environment
from bench.peers.peer import APPS_DIRECTORY, Peer, prepend_context
from bench.sse import read_events
from bench.system import Event, Turn


class Aegra(Peer):
    environment = Environment("aegra", "aegra-api", python="3.12")
    application = "aegra_api.main:app"

    async def run(self, agent: str, turn: Turn) -> AsyncGenerator[Event]:
        # Starting a run creates its thread if necessary, which saves a request.
        thread = uuid.uuid5(uuid.NAMESPACE_OID, turn.session) if turn.session else uuid.uuid4()
        body = {
            "assistant_id": agent,
            "input": {"messages": [{"role": "user", "content": prepend_context(turn)}]},
            # Deltas only. The other modes repeat earlier content.
            "stream_mode": ["messages-tuple"],
        }
        http = self._get_next_client()
        outcome = None
        async with http.post(f"/threads/{thread}/runs/stream", json=body) as response:
            async for name, data in read_events(response):
                if name == b"end":
                    outcome = orjson.loads(data)
                elif name == b"messages" and (text := _extract_text(orjson.loads(data)[0])):
                    yield Event("text", time.time(), text=text)
                else:
                    yield Event("other", time.time())
        if outcome is None:  # Under load, a few streams close without their `end` event.
            async with http.get(response.headers["Content-Location"]) as run:
                outcome = await run.json()
        yield Event("completed" if outcome["status"] == "success" else "failed", time.time())

    def _configure(self, agents: list[str]) -> dict[str, str]:
        config = self._directory / "aegra.json"
        graphs = {agent: f"{APPS_DIRECTORY / 'aegra_app.py'}:{agent}" for agent in agents}
        config.write_text(json.dumps({"graphs": graphs}))
        return {
            "AEGRA_CONFIG": str(config),
            "DATABASE_URL": self._postgres.url,
            "REDIS_BROKER_ENABLED": "true",
            "REDIS_URL": self._start_datastore(Valkey(self._directory)).url,
            "REDIS_MAX_CONNECTIONS": "4000",  # One connection per open stream.
            "N_JOBS_PER_WORKER": "400",
            # The default 50 Postgres connections are too few. Two processes' pools must still fit.
            "SQLALCHEMY_POOL_SIZE": "100",
            "SQLALCHEMY_MAX_OVERFLOW": "0",
            "LANGGRAPH_MAX_POOL_SIZE": "40",
            # Otherwise, under load, Aegra treats slow runs as lost and restarts them.
            "LEASE_DURATION_SECONDS": "600",
            "STUCK_PENDING_THRESHOLD_SECONDS": "600",
            "ENV_MODE": "PRODUCTION",
            "LOG_LEVEL": "WARNING",
            "LANGSMITH_TRACING": "false",
        }


def _extract_text(message: dict) -> str:
    if message["type"] != "AIMessageChunk":
        return ""
    if isinstance(content := message["content"], str):
        return content
    return "".join(block["text"] for block in content if block["type"] == "text")
