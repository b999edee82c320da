"""The context of a workload: the simulator, a tool server and the system under test."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from aiohttp import ClientError

from app.simulator.client import Limits, Settings, SimulatorClient, filler
from bench.log import CallLog, count_prompt_tokens
from bench.reference import Reference, run_reference
from bench.system import Account, Agent, Event, EventKind, System, Turn
from tests.harness import MODEL, ToolServer
from tests.harness.tools import Endpoint

PREFIX_TOKENS = 12_000
QUESTION_TOKENS = 20
_TOOL_DEFINITION_TOKENS = 437  # with the provider's hidden tool prompt
_STEP_MARKUP_TOKENS = 28
_SHORT_REPLY_TOKENS = 60
_WARM_UP_RUNS = 16
_CPU_SAMPLE_DELAY_SECONDS = 0.25

INSTANT = Settings(instant=True)


def build_streaming_settings(deltas: int, deltas_per_second: float = 25) -> Settings:
    """Return settings for replies of `deltas` text deltas, streamed at `deltas_per_second`."""
    output_tokens = max(3 * deltas, _SHORT_REPLY_TOKENS)
    return Settings(deltas=deltas, output_tokens=output_tokens, deltas_per_second=deltas_per_second)


def build_question(seed: int | str) -> str:
    """Return a question unique to `seed`, so that sessions share only the intended prefix."""
    return filler(QUESTION_TOKENS, seed=f"question {seed}")


def build_first_turns(count: int) -> list[Turn]:
    return [Turn(build_question(index)) for index in range(count)]


@dataclass
class Run:
    """The events of one turn, as its client received them."""

    sent_at: float = field(default_factory=time.time)
    events: list[Event] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return self.events[-1].at - self.sent_at

    @property
    def max_event_interval(self) -> float:
        """The longest interval between events, minus any wait that the earlier event announced."""
        events = [Event("other", self.sent_at), *self.events]
        return max(
            current.at - previous.at - previous.announced_wait_seconds
            for previous, current in pairwise(events)
        )

    @property
    def text(self) -> str:
        return "".join(event.text for event in self.events)

    def find_event(self, kind: EventKind) -> Event | None:
        return next((event for event in self.events if event.kind == kind), None)


def get_total_seconds(runs: Sequence[Run]) -> float:
    """Return the seconds from the first request to the last event."""
    return max(run.events[-1].at for run in runs) - min(run.sent_at for run in runs)


class IncompleteRunsError(Exception):
    """Some runs failed or skipped work, so the metrics would not describe the full workload."""


def require_completed(runs: Sequence[Run]) -> None:
    if failed_count := sum(not run.find_event("completed") for run in runs):
        raise IncompleteRunsError(f"{failed_count} of {len(runs)} runs did not complete")


@dataclass(frozen=True)
class AgentUnderTest:
    """An agent with dedicated accounts, so that its cache starts cold and its call log empty."""

    system: System
    id: str
    accounts: list[SimulatorClient]
    calls: int
    tool: Endpoint
    reference: Callable[[], Reference]

    async def run(self, turn: Turn) -> Run:
        return await _execute_run(self.system, self.id, turn)

    async def run_concurrently(self, turns: Iterable[Turn]) -> list[Run]:
        return await asyncio.gather(*map(self.run, turns))

    async def run_sequentially(self, turns: Iterable[Turn]) -> list[Run]:
        return [await self.run(turn) for turn in turns]

    def set_limits(self, limits: Limits) -> float:
        """Apply `limits` to every account, which resets the buckets, and return the Unix time."""
        for account in self.accounts:
            account.set_limits(limits)
        return time.time()

    def get_call_log(self) -> CallLog:
        return CallLog([call for account in self.accounts for call in account.calls()])

    def verify_runs(self, runs: Sequence[Run]) -> None:
        """Raise unless `runs`, which must be all of the agent's runs, did the expected work."""
        require_completed(runs)
        expected = self.reference()
        log = self.get_call_log()
        if mismatch_count := sum(run.text != expected.text for run in runs):
            raise IncompleteRunsError(
                f"{mismatch_count} of {len(runs)} runs streamed the wrong text"
            )
        step_count = sum(bool(call.output_tokens) for call in log.successful_calls)
        if (step_count, len(self.tool.calls)) != (
            len(runs) * self.calls,
            len(runs) * (self.calls - 1),
        ):
            raise IncompleteRunsError(
                f"{step_count} model calls and {len(self.tool.calls)} tool calls"
            )
        if min(map(count_prompt_tokens, log.final_calls)) < 0.99 * expected.final_context:
            raise IncompleteRunsError("part of a transcript was not sent")


@dataclass(frozen=True)
class BenchmarkContext[S: System]:
    system: S
    provider: SimulatorClient
    tools: ToolServer

    async def create_agent(
        self,
        *,
        calls: int,
        growth: int = 600,
        replies: Settings = INSTANT,
        accounts: int = 1,
        models: Sequence[str] = (MODEL,),
        tenants: int = 1,
        needs_approval: bool = False,
    ) -> AgentUnderTest:
        """Define the benchmark agent. A run makes `calls` calls, each `growth` tokens longer.

        The system is warmed up with a second agent, which has its own account.
        """
        output_tokens = replies.output_tokens or _SHORT_REPLY_TOKENS
        settings = replies.merge(Settings(tool_calls=calls - 1, output_tokens=output_tokens))
        account_clients = [self._create_account(settings) for _ in range(accounts)]
        result = filler(max(growth - output_tokens - _STEP_MARKUP_TOKENS, 1))
        tool = self.tools.add(body=result)
        prompt = filler(PREFIX_TOKENS - _TOOL_DEFINITION_TOKENS)
        agent = Agent(
            prompt, tool.url, list(map(_get_credentials, account_clients)), models, needs_approval
        )

        warm_up_account = _get_credentials(self._create_account(INSTANT))
        warm_up_agent = Agent(prompt, self.tools.add().url, [warm_up_account], models[:1])
        agent_id, warm_up_id = await self.system.define([agent, warm_up_agent], tenants)
        await self._warm_up(warm_up_id)

        reference_account = self._create_account(settings.merge(INSTANT))
        reference = partial(run_reference, reference_account, agent, build_question(0), result)
        return AgentUnderTest(self.system, agent_id, account_clients, calls, tool, reference)

    async def get_cpu_seconds(self) -> float:
        """Return the system's CPU time, after a delay for work that follows a run's last event."""
        await asyncio.sleep(_CPU_SAMPLE_DELAY_SECONDS)
        return self.system.get_cpu_seconds()

    def _create_account(self, settings: Settings) -> SimulatorClient:
        account = self.provider.for_key()
        # Replies are text and tool uses only, so that `deltas` sets what is streamed.
        account.configure(settings.merge(Settings(thinking_tokens=0)))
        return account

    async def _warm_up(self, agent: str) -> None:
        """Trigger imports, table creation and first connections before anything is timed."""
        first, *others = build_first_turns(1 + _WARM_UP_RUNS)
        require_completed([await _execute_run(self.system, agent, first)])
        require_completed(
            await asyncio.gather(*(_execute_run(self.system, agent, turn) for turn in others))
        )


async def _execute_run(system: System, agent: str, turn: Turn) -> Run:
    run = Run()
    try:
        async with aclosing(system.run(agent, turn)) as events:
            run.events = [event async for event in events]
    except ClientError as error:
        print(f"A run failed: {error}", file=sys.stderr)
        run.events = [Event("failed", time.time())]
    return run


def _get_credentials(account: SimulatorClient) -> Account:
    return Account(account.url, account.key or "")
