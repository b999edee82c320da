"""Simulate the demo's users. Each is a thread that starts runs and serves their client tools."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field

from app.cli.client import ApiClient, Json
from app.cli.demo.scenario import Agent, Scenario, Tenant
from app.cli.errors import ApiResponseError, CommandError, FailedResultError
from app.cli.run_stream import Event, RunStream
from app.core.formatting import format_count
from app.runs.events import types as events
from app.simulator.client import filler

_ARRIVAL_INTERVAL_SECONDS = 0.4  # Interval between the starts of a tenant's users.
_TOOL_DURATION_RANGE_SECONDS = (0.1, 0.5)
_FIRST_REPLY_TIMEOUT_SECONDS = 20
# Uncached context per run. If a first call consumed no quota, all of a tenant's waiting runs would
# start together and empty its queue, and its share would go to the other tenants.
_CONTEXT_TOKENS = 400
_RUN_TIMEOUT_SECONDS = 120  # Terminates the runs of a demo that was killed.


@dataclass
class Run:
    tenant: str
    stream: RunStream
    status: str = "running"
    calls: int = 0
    waited_seconds: float = 0
    cost_usd: float = 0
    tokens: Counter[str] = field(default_factory=Counter)
    tokens_at_deadline: int = 0
    """`rate_limited_tokens` at the demo's deadline, after which tenants only finish their runs."""
    error: str | None = None

    @property
    def is_finished(self) -> bool:
        return f"run.{self.status}" in events.TERMINAL_EVENTS

    @property
    def rate_limited_tokens(self) -> int:
        return self.tokens["input_tokens"] + self.tokens["cache_write_tokens"]

    def record_event(self, event: Event) -> None:
        match event.parse():
            case events.RunStalled():
                self.status = "stalled"
            case events.RunResumed(waited_ms=waited_ms):
                self.status = "running"
                self.waited_seconds += waited_ms / 1000
            case events.StepCompleted(cost_usd=cost_usd):
                self.calls += 1
                self.cost_usd += cost_usd or 0
                self.tokens = self.tokens + Counter(event.data["usage"])
            case events.RunFinished(error=error):
                self.status = event.name.removeprefix("run.")
                self.error = error.message if error else None


class LoadGenerator:
    def __init__(self, service: ApiClient, scenario: Scenario, duration_seconds: int) -> None:
        self.scenario = scenario
        self.duration_seconds = duration_seconds
        self.runs: list[Run] = []
        self.pools: list[Json] = []
        self._service = service
        self._tenant_clients = {
            tenant.id: service.impersonate(tenant.id, duration_seconds + _RUN_TIMEOUT_SECONDS)
            for tenant in scenario.tenants
        }
        self._started_at = time.monotonic()
        self._stop_event = threading.Event()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started_at

    def generate_load(self) -> None:
        """Start runs for `duration_seconds`, then wait for them to finish. Ctrl-C cancels them."""
        users = [
            (tenant, user_index)
            for tenant in self.scenario.tenants
            for user_index in range(tenant.users)
        ]
        with ThreadPoolExecutor(len(users)) as executor:
            try:
                pending = {executor.submit(self._simulate_user, *user) for user in users}
                while pending:
                    done, pending = wait(pending, timeout=0.5, return_when=FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    self._poll_status()
            finally:
                self._stop_event.set()
                for run in self.runs:
                    if not run.is_finished:
                        run.stream.cancel()

    def raise_for_failures(self) -> None:
        if errors := [run.error for run in self.runs if run.status == "failed"]:
            raise FailedResultError(
                f"{format_count(len(errors), 'run')} failed. The first: {errors[0]}"
            )

    def _poll_status(self) -> None:
        if self.elapsed_seconds > self.duration_seconds:
            self._stop_event.set()
        if self.elapsed_seconds > _FIRST_REPLY_TIMEOUT_SECONDS and not any(
            run.calls for run in self.runs
        ):
            raise CommandError(
                f"No reply within {_FIRST_REPLY_TIMEOUT_SECONDS} s. The demo needs a worker "
                "that runs on this machine, outside any container. `warmloop doctor` lists the "
                "workers."
            )
        pools = self._service.get("/v1/admin/capacity")["data"]
        self.pools = [pool for pool in pools if self.scenario.account in pool["accounts"]]

    def _simulate_user(self, tenant: Tenant, user_index: int) -> None:
        agents = [agent for agent in self.scenario.agents if agent.id in tenant.agents]
        delay_seconds = (
            tenant.joins_at * self.duration_seconds + user_index * _ARRIVAL_INTERVAL_SECONDS
        )
        while not self._stop_event.wait(delay_seconds):
            self._execute_run(tenant, f"user-{user_index + 1}", random.choice(agents))
            delay_seconds = random.uniform(0, 2 * tenant.pause_seconds)

    def _execute_run(self, tenant: Tenant, user: str, agent: Agent) -> None:
        request = {
            "agent": agent.id,
            "input": random.choice(agent.questions),
            "context": filler(_CONTEXT_TOKENS, seed=random.getrandbits(64)),
            "user": user,
            "timeout_seconds": _RUN_TIMEOUT_SECONDS,
        }
        stream = RunStream(
            self._service,
            request,
            creator=self._tenant_clients[tenant.id],
            reconnect_timeout_seconds=2,
        )
        run = Run(tenant.id, stream)
        self.runs.append(run)
        for event in stream.iter_events():
            run.record_event(event)
            if not self._stop_event.is_set():
                run.tokens_at_deadline = run.rate_limited_tokens
            if event.name == "tool.requested":
                time.sleep(random.uniform(*_TOOL_DURATION_RANGE_SECONDS))
                output = agent.steps[run.calls - 1].build_result()
                result = {"tool_use_id": event.data["tool_use_id"], "output": output}
                with suppress(ApiResponseError):  # The run may have been cancelled in the meantime.
                    self._service.send("POST", f"/v1/runs/{stream.run_id}/tool-results", result)
