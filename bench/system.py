"""The interface between workloads and the system under test, implemented by adapters."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol


class Account(NamedTuple):
    base_url: str
    api_key: str


@dataclass(frozen=True)
class Agent:
    prompt: str
    tool_url: str
    """The URL of the agent's only tool, which accepts a JSON POST."""
    accounts: Sequence[Account]
    models: Sequence[str]
    """Interchangeable: the system may use any of them."""
    needs_approval: bool = False


TOOL = {
    "name": "lookup",
    "description": "Look something up.",
    "input_schema": {
        "type": "object",
        "properties": {"query": {"type": "string"}},
        "required": ["query"],
    },
}


@dataclass(frozen=True)
class Turn:
    input: str
    tenant: int = 0
    user: str | None = None
    session: str | None = None
    context: str | None = None


EventKind = Literal["text", "stalled", "moved", "completed", "failed", "other"]


class Event(NamedTuple):
    """A stream event other than a ping."""

    kind: EventKind
    at: float
    """Unix time, as in the simulator's log."""
    announced_wait_seconds: float = 0
    """The wait that a `stalled` event announces."""
    text: str = ""


class System(Protocol):
    """A system under test, which runs for the duration of an `async with` block."""

    async def define(self, agents: Sequence[Agent], tenants: int) -> list[str]:
        """Make `agents` available to `tenants` tenants, and return the agents' ids."""

    def run(self, agent: str, turn: Turn) -> AsyncGenerator[Event]:
        """Send the turn, and yield its events as they arrive."""

    def get_cpu_seconds(self) -> float:
        """Return the total CPU time of its processes, including Postgres and Redis."""
