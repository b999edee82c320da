"""Generates the tenants, their conversations, and the provider faults in each turn."""

import random
from dataclasses import dataclass, field

from app.simulator.client import Fault, Reply, Settings, filler
from tests.harness import TenantEnv
from tests.harness.events import Events

# An unscripted run has three steps. Each of the first two calls both tools in parallel.
_SIMULATOR_SETTINGS = Settings(
    tool_calls=2,
    parallel_tools=2,
    deltas=10,
    instant=False,
    delay=0.05,
    deltas_per_second=40,
    record_requests=True,
)

SINGLE_CALL = Settings(tool_calls=0, instant=True)

_PROVIDER_FAULTS = [
    Fault.overloaded(),
    Fault.rate_limit(retry_after=1),
    Fault(status=500),
    Fault(kind="drop"),
    Fault(kind="garbage"),
    Fault(kind="hang", seconds=2),
    Reply(fault=Fault.overloaded(), fault_after=5),
    Reply(fault=Fault(kind="hang", seconds=2), fault_after=5),
    *(Reply(fault=Fault(kind=kind), fault_after=5) for kind in ("drop", "close", "garbage")),
]
_PROVIDER_FAULT_PROBABILITY = 0.15
_CANCEL_PROBABILITY = 0.05
_PIPELINING_PROBABILITY = 0.2


@dataclass
class Turn:
    input: str  # Unique. Also the Idempotency-Key, and identifies the run in the provider's log.
    script: list = field(default_factory=list)
    cancel_after: int | None = None  # Cancel the run after this number of events.
    context: str | None = None

    # Set by the client.
    run_id: str | None = None
    events: Events = field(default_factory=Events)
    has_ended: bool = False


@dataclass
class Conversation:
    id: str
    tenant_env: TenantEnv
    turns: list[Turn]
    is_pipelined: bool  # All turns are sent without waiting, and queue in the session.
    rng: random.Random
    final_turn: Turn | None  # Sent after all faults.
    errors: list[str] = field(default_factory=list)


def create_tools(stack):
    """Return the endpoint of the `once` tool, and the definitions of both tools."""
    once_endpoint = stack.tools.add("pay", "payé 💸", delay=0.2)
    read_endpoint = stack.tools.add("lookup", "日本語 😀", delay=0.1)
    return once_endpoint, [once_endpoint.tool(effect="once"), read_endpoint.tool(effect="read")]


def create_tenant_envs(stack, tools, count):
    tenant_envs = [stack.create_tenant_env(system=filler(1500), tools=tools) for _ in range(count)]
    for tenant_env in tenant_envs:
        tenant_env.model.configure(_SIMULATOR_SETTINGS)
    return tenant_envs


def plan_conversations(rng, tenant_envs, run_count, first_index):
    conversations = []
    while run_count:
        id = f"chat-{first_index + len(conversations)}"
        turn_count = min(rng.randint(1, 4), run_count)
        turns = [_build_turn(rng, f"[{id} turn {number}]") for number in range(turn_count)]
        is_pipelined = rng.random() < _PIPELINING_PROBABILITY
        tenant_env = rng.choice(tenant_envs)
        client_rng = random.Random(rng.random())
        final_turn = Turn(f"[{id} final turn]")
        conversations.append(
            Conversation(id, tenant_env, turns, is_pipelined, client_rng, final_turn)
        )
        run_count -= turn_count
    return conversations


def _build_turn(rng, input):
    turn = Turn(input)
    if rng.random() < _PROVIDER_FAULT_PROBABILITY:
        turn.script = [Reply()] * rng.randrange(3) + [rng.choice(_PROVIDER_FAULTS)]
    if rng.random() < _CANCEL_PROBABILITY:
        turn.cancel_after = rng.randint(1, 15)
    return turn
