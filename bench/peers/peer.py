"""The base class of peers: uvicorn, private datastores, and agents defined at startup."""

import asyncio
import itertools
import json
import os
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import ClassVar, Self

from aiohttp import ClientSession

from app.cli.dev.datastores import DatastoreProcess, Postgres
from app.cli.dev.ports import HOST, find_free_port, is_listening
from app.cli.dev.process import Process
from bench.peers.environment import Environment
from bench.sse import connect
from bench.system import TOOL, Agent, Turn
from tests.harness.service import get_process_cpu_seconds

APPS_DIRECTORY = Path(__file__).with_name("apps")
_LOG_TAIL_CHARACTERS = 3000


class Peer(ABC):
    environment: ClassVar[Environment]
    application: ClassVar[str]

    def __init__(
        self, directory: Path, cleanup: AsyncExitStack, processes: int, settings: dict[str, object]
    ) -> None:
        self._directory = directory
        self._cleanup = cleanup
        self._settings = settings
        self._ports = [find_free_port() for _ in range(processes)]
        self._servers: list[Process] = []
        self._datastores: list[DatastoreProcess] = []
        self._postgres = self._start_datastore(Postgres(directory))
        clients = [connect(f"http://{HOST}:{port}") for port in self._ports]
        for client in clients:
            cleanup.push_async_callback(client.close)
        self._clients = itertools.cycle(clients)

    @classmethod
    @asynccontextmanager
    async def start(cls, processes: int = 1, **settings: object) -> AsyncIterator[Self]:
        """Start the peer's datastores. `settings` are passed to its module in `apps/`."""
        async with AsyncExitStack() as cleanup:
            directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="warmloop-peer-"))
            peer = cls(Path(directory), cleanup, processes, settings)
            try:
                yield peer
            except Exception:
                for server in peer._servers:
                    print(server.output[-_LOG_TAIL_CHARACTERS:], file=sys.stderr)
                raise

    async def define(self, agents: Sequence[Agent], tenants: int) -> list[str]:
        """Start the servers. A peer's agents are defined in code, so call this only once."""
        agents_by_name = {
            f"agent_{index}": _serialize_agent(agent) for index, agent in enumerate(agents)
        }
        plan = self._directory / "plan.json"
        plan.write_text(json.dumps({"agents": agents_by_name, "tool": TOOL, **self._settings}))
        # Inherit no environment variables, which could include a key, proxy or tracing endpoint.
        env = {
            "PATH": os.defpath,
            "HOME": str(self._directory),
            "PYTHONPATH": str(APPS_DIRECTORY),
            "PYTHONDONTWRITEBYTECODE": "1",
            "ANTHROPIC_BASE_URL": agents[0].accounts[0].base_url,
            "BENCH_PLAN": str(plan),
            **self._configure(list(agents_by_name)),
        }
        for port in self._ports:  # Sequentially, so that they do not race to create the tables.
            await asyncio.to_thread(self._start_server, port, env)
        return list(agents_by_name)

    def get_cpu_seconds(self) -> float:
        processes = [*self._servers, *(datastore.process for datastore in self._datastores)]
        return sum(get_process_cpu_seconds(process.pid) for process in processes)

    @abstractmethod
    def _configure(self, agents: list[str]) -> dict[str, str]:
        """Write the server's configuration, and return its environment variables."""

    def _get_next_client(self) -> ClientSession:
        """Select a server process by round robin, like a load balancer with no overhead."""
        return next(self._clients)

    def _start_server(self, port: int, env: dict[str, str]) -> None:
        command = [
            *(self.environment.ensure_interpreter(), "-m", "uvicorn", self.application),
            *("--host", HOST, "--port", str(port)),
            # The same options as Warmloop's server.
            *("--loop", "uvloop", "--http", "httptools", "--no-access-log"),
            *("--backlog", "4096", "--timeout-keep-alive", "75"),
        ]
        log = self._directory / f"server-{port}.log"
        server = Process("The peer", command, log=log, env=env, cwd=self._directory)
        self._servers.append(server)
        self._cleanup.callback(server.kill)
        server.start()
        server.wait_until(lambda: is_listening(port))

    def _start_datastore(self, datastore: DatastoreProcess) -> DatastoreProcess:
        self._datastores.append(self._cleanup.enter_context(datastore))
        return datastore


def prepend_context(turn: Turn) -> str:
    """Prepend the context to the input, because neither peer has a field for it."""
    return f"{turn.context}\n\n{turn.input}" if turn.context else turn.input


def _serialize_agent(agent: Agent) -> dict[str, str]:
    (account,) = agent.accounts
    (model,) = agent.models
    return {"prompt": agent.prompt, "tool_url": agent.tool_url, "model": model, **account._asdict()}
