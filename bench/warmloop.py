"""The Warmloop adapter: default settings, on a durable Postgres."""

import asyncio
import io
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

import aiohttp
import orjson
import psutil

from bench.sse import connect, read_events
from bench.system import TOOL, Agent, Event, EventKind, Turn
from tests.harness import Stack

_KIND_BY_EVENT_NAME: dict[bytes, EventKind] = {
    b"route.moved": "moved",
    b"run.completed": "completed",
    b"run.failed": "failed",
    b"run.cancelled": "failed",
}


class Warmloop:
    def __init__(self, stack: Stack, http: aiohttp.ClientSession) -> None:
        self.stack = stack
        self._http = http
        self._keys: list[str] = []

    @classmethod
    @asynccontextmanager
    async def start(cls, workers: int) -> AsyncIterator[Self]:
        with Stack(workers=workers, shutdown_grace_seconds=None) as stack:
            async with connect(stack.apis[0].url) as http:
                yield cls(stack, http)

    async def define(self, agents: Sequence[Agent], tenants: int) -> list[str]:
        while self.tenant_count < tenants:
            self.add_tenant()
        return [self._save_agent(agent) for agent in agents]

    async def run(self, agent: str, turn: Turn) -> AsyncGenerator[Event]:
        async with await self._post_run(agent, turn, stream=True) as response:
            async for name, data in read_events(response):
                if name == b"text.delta":
                    yield Event("text", time.time(), text=orjson.loads(data)["text"])
                elif name == b"run.stalled":
                    yield Event("stalled", time.time(), orjson.loads(data)["retry_after_ms"] / 1000)
                else:
                    yield Event(_KIND_BY_EVENT_NAME.get(name, "other"), time.time())

    def get_cpu_seconds(self) -> float:
        return sum(self.stack.cpu_seconds().values())

    # The remaining methods are for benchmarks that run only on Warmloop.

    @property
    def tenant_count(self) -> int:
        return len(self._keys)

    def add_tenant(self) -> None:
        admin = self.stack.admin
        self._keys.append(admin.create_key(admin.put_tenant()).key)

    async def submit(self, agent: str, turn: Turn) -> str:
        """Start a run without streaming its events, and return its id."""
        async with await self._post_run(agent, turn, stream=False) as response:
            return (await response.json())["id"]

    async def open_event_stream(self, run: str, tenant: int) -> aiohttp.ClientResponse:
        return await self._http.get(
            f"/v1/runs/{run}/events", headers=self._build_auth_headers(tenant)
        )

    async def submit_copies(
        self, body: dict[str, object], key: str, count: int, client_count: int
    ) -> None:
        """Start `count` runs with this body, from `client_count` connections."""
        content = orjson.dumps(body)
        remaining = iter(range(count))
        headers = {"X-API-Key": key, "Content-Type": "application/json"}

        async def submit_remaining() -> None:
            for _ in remaining:
                request = self._http.post("/v1/runs", data=io.BytesIO(content), headers=headers)
                async with request as response:
                    await response.read()

        await asyncio.gather(*(submit_remaining() for _ in range(client_count)))

    def limit_worker_memory(self, byte_count: int) -> None:
        """Limit the worker's data segment. Allocations over `byte_count` fail the benchmark."""
        process = psutil.Process(self.stack.workers[0].pid)
        process.rlimit(psutil.RLIMIT_DATA, (byte_count, byte_count))

    def get_worker_peak_bytes(self) -> int:
        status = Path(f"/proc/{self.stack.workers[0].pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def add_worker(self) -> None:
        self.stack.add_worker()

    def kill_first_worker(self) -> None:
        self.stack.workers[0].kill()

    def count_waiting_runs(self) -> int:
        return self.stack.sql("SELECT count(*) FROM runs WHERE status = 'waiting'")[0].count

    def count_database_connections(self) -> int:
        clients = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
        return self.stack.sql(clients)[0].count

    def get_resident_bytes(self) -> dict[str, int]:
        """Return the RSS of each process whose memory can grow with open streams."""
        processes = [*self.stack.apis, *self.stack.workers, self.stack.valkey.process]
        return {
            process.name: psutil.Process(process.pid).memory_info().rss for process in processes
        }

    def _save_agent(self, agent: Agent) -> str:
        admin = self.stack.admin
        tool = {"type": "http", "url": agent.tool_url, "approval": agent.needs_approval, **TOOL}
        return admin.put_agent(
            prompt=admin.put_prompt(text=agent.prompt),
            tools=[tool],
            accounts=[admin.put_account(**account._asdict()) for account in agent.accounts],
            models=agent.models,
            routing="spread" if len(agent.models) > 1 else "prefer",
        )

    async def _post_run(self, agent: str, turn: Turn, *, stream: bool) -> aiohttp.ClientResponse:
        body = {
            "agent": agent,
            "input": turn.input,
            "user": turn.user,
            "session_id": turn.session,
            "context": turn.context,
            "stream": stream,
        }
        return await self._http.post(
            "/v1/runs", json=body, headers=self._build_auth_headers(turn.tenant)
        )

    def _build_auth_headers(self, tenant: int) -> dict[str, str]:
        return {"X-API-Key": self._keys[tenant]}
