"""Executes one run, from its claim until it finishes or is released."""

import asyncio
import logging
from contextlib import suppress
from typing import Literal

from app.agents.service import get_current_spec, get_pinned_agent
from app.core import clock
from app.core.background import DATASTORE_ERRORS
from app.core.errors import RunFailed
from app.runs import lifecycle, termination
from app.runs.journal import Journal, LeaseLostError
from app.tenants.service import get_tenant
from workers.loop import main_loop
from workers.loop.run_context import RunContext, RunSuspended
from workers.resources import WorkerResources
from workers.slots import SlotReservation

log = logging.getLogger(__name__)

MAX_CRASHES = 5

Interruption = Literal["cancel", "hand_off", "drop"]


class _RunInterrupted(Exception):
    """Raised after `RunTask.interrupt`, or at the run's deadline."""


class RunTask:
    def __init__(self, resources: WorkerResources, slot: SlotReservation, journal: Journal) -> None:
        self.journal = journal
        self._resources = resources
        self._slot = slot
        self._interruption: Interruption | None = None
        self._timeout: asyncio.Timeout | None = None
        self._context: RunContext | None = None

    @property
    def has_once_call_in_flight(self) -> bool:
        return bool(self._context and self._context.once_calls_in_flight)

    def interrupt(self, reason: Interruption) -> None:
        """Cancel the run's current wait: for admission, the model or its tools."""
        if self._timeout and not self._timeout.expired():
            self._interruption = reason
            self._timeout.reschedule(0)

    async def execute_run(self) -> None:
        with suppress(LeaseLostError):
            try:
                await self._execute_and_finish()
            except DATASTORE_ERRORS as error:
                log.warning("releasing the run: Postgres or Redis is unavailable: %s", error)
                if not self.journal.run.finished_at:
                    self.journal.run.error = None  # The next worker will reproduce the error.
                    await self._release(RunSuspended(clock.get_time_after(1)))
        # Once this task ends, the run counts as crashed, and a pending commit would be fenced out.
        await self.journal.wait_for_commits()

    async def _execute_and_finish(self) -> None:
        try:
            await self._execute_until_deadline()
        except RunFailed as error:
            await termination.fail_run(self.journal, error)
        except RunSuspended as suspension:
            await self._release(suspension)
        except _RunInterrupted:
            await self._on_interruption()

    async def _execute_until_deadline(self) -> None:
        run, catalog = self.journal.run, self._resources.backend.config_cache
        lifecycle.end_waiting(self.journal)
        if run.progress.is_cancelled:
            await termination.finish_as_cancelled(self.journal)
            return
        if run.crashes >= MAX_CRASHES:
            message = f"The worker crashed {run.crashes} times in one step (limit: {MAX_CRASHES})."
            raise RunFailed("worker_crashed", message)
        if (seconds_left := (run.deadline_at - clock.now()).total_seconds()) <= 0:
            raise _RunInterrupted
        try:
            async with asyncio.timeout(seconds_left) as self._timeout:
                agent = await catalog.get(get_pinned_agent, run.agent_pk)
                tenant = await catalog.get(get_tenant, run.tenant_id)
                accounts = (await catalog.get(get_current_spec, agent.owner, agent.id)).accounts
                context = RunContext(
                    self._resources, self._slot, self.journal, agent, tenant, accounts
                )
                self._context = context
                await main_loop.run_loop(context)
        except TimeoutError as error:
            if self._timeout and self._timeout.expired():
                raise _RunInterrupted from error
            raise
        finally:
            self._timeout = None

    async def _on_interruption(self) -> None:
        match self._interruption:
            case _ if self.journal.run.finished_at:
                pass
            case "cancel":
                await termination.finish_as_cancelled(self.journal)
            case "hand_off":
                await self._release(RunSuspended())
            case None:
                await termination.fail_overdue_run(self.journal)

    async def _release(self, suspension: RunSuspended) -> None:
        lifecycle.discard_attempt(self.journal, "handed_over")
        await self.journal.release(suspension.until)
        if suspension.until is None:
            self._resources.backend.queue.enqueue_run(self.journal.run.id)
