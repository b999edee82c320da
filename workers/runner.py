"""Claims runs for one worker, starts a task for each, and hands them off at shutdown."""

import asyncio
import logging
import time
from fractions import Fraction

from psycopg.rows import DictRow

from app.core.background import DATASTORE_ERRORS, WakeSignal
from app.runs.backlog import report_stalls
from app.runs.journal import Journal
from app.runs.leases import Flow, Leases
from app.telemetry import logs
from workers import spans
from workers.backlog import estimate_backlog, iterate_fairly
from workers.resources import WorkerResources
from workers.run_task import RunTask
from workers.slots import UNKNOWN_FLOW, SlotReservation, Slots

log = logging.getLogger(__name__)

_SWEEP_INTERVAL_SECONDS = 0.5
_DRAIN_COMMIT_TIMEOUT_SECONDS = 60
_MIN_SWEEP_DELAY_SECONDS = 0.005
_IDLE_SWEEP_DELAY_SECONDS = 0.04
_CELERY_GRACE_SECONDS = 1
_REPORT_INTERVAL_SECONDS = 0.25
_REPORT_DUTY_CYCLE = 0.1

# Poison-run isolation. A worker crash increments `crashes` on every run that it had leased. The
# weights of a worker's runs sum to at most 1: 128 runs with 2 crashes, 12 with 3, or one with 4.
_WEIGHT_BY_CRASH_COUNT = {2: Fraction(1, 128), 3: Fraction(1, 12), 4: Fraction(1)}


class Runner:
    def __init__(self, resources: WorkerResources, slots: Slots, leases: Leases) -> None:
        self._resources = resources
        self._leases = leases
        self._slots = slots
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._claim_weights: dict[str, Fraction] = {}
        """The crash weights of the claims in flight, by run id."""
        self._run_tasks: dict[str, RunTask] = {}
        self._redelivered_ids: set[str] = set()
        self._has_backlog = False
        self._has_deferred_run = False
        self._blocked_flows: set[Flow] = set()
        self._next_report_times: dict[Flow, float] = {}
        self._sweep_signal = WakeSignal()
        resources.backend.pubsub.subscribe("cancel", self._cancel_run)
        slots.on_capacity_change = self._on_capacity_change

    def submit_run(self, run_id: str) -> None:
        """Claim a run that Celery delivered. A busy worker defers to the sweep's fair order."""
        if run_id in self._tasks:
            self._redelivered_ids.add(run_id)  # Its task may be about to release it.
        elif not self._has_backlog and self._slots.can_claim_directly:
            byte_count = self._slots.max_direct_claim_bytes
            reservation = SlotReservation(self._slots, UNKNOWN_FLOW, byte_count)
            self._start_task(run_id, reservation, crash_weight=Fraction(0))
        else:
            self._defer_to_sweep()

    async def sweep(self) -> None:
        """Claim due runs that Celery will not deliver: backlogged, reaped, suspended or dropped."""
        self._sweep_signal.notify(delay_seconds=_SWEEP_INTERVAL_SECONDS)
        await self._sweep_signal.wait()
        if self._slots.is_draining:
            return
        min_age_seconds = 0 if self._has_backlog else _CELERY_GRACE_SECONDS
        total_crash_weight = sum(self._claim_weights.values(), Fraction(0))
        for run_task in self._run_tasks.values():
            if run_task.journal.run.crashes > 1:
                total_crash_weight += _get_crash_weight(run_task.journal.run.crashes)
        self._has_deferred_run = False
        started_at = time.monotonic()
        due_runs = await self._leases.list_queue_heads(
            list(self._claim_weights), min_age_seconds, skip_crashed=total_crash_weight >= 1
        )
        started = self._start_fairly(due_runs, total_crash_weight)
        has_more = any(run["may_have_more"] for run in due_runs)
        self._has_backlog = has_more or bool(self._blocked_flows) or self._has_deferred_run
        if any(
            run["may_have_more"] and Flow.from_row(run) not in self._blocked_flows
            for run in started
        ):
            self._sweep_signal.notify()
        # The query also scans runs that are queued behind their session, which can make it slow.
        query_seconds = min(time.monotonic() - started_at, _SWEEP_INTERVAL_SECONDS / 2)
        min_delay_seconds = _MIN_SWEEP_DELAY_SECONDS if started else _IDLE_SWEEP_DELAY_SECONDS
        await asyncio.sleep(max(min_delay_seconds, query_seconds))

    async def report_backlog(self) -> None:
        """Emit `run.stalled` for the runs that the last sweep left in Postgres."""
        await asyncio.sleep(_REPORT_INTERVAL_SECONDS)
        self._next_report_times = {
            flow: self._next_report_times.get(flow, 0) for flow in self._blocked_flows
        }
        for flow, due_at in self._next_report_times.items():
            started_at = time.monotonic()
            if started_at >= due_at and (estimate := estimate_backlog(self._slots.flows.get(flow))):
                await report_stalls(self._resources.backend, flow, estimate)
                elapsed_seconds = time.monotonic() - started_at
                self._next_report_times[flow] = started_at + max(
                    elapsed_seconds / _REPORT_DUTY_CYCLE, 0.5
                )

    def get_run_tasks(self) -> dict[str, RunTask]:
        """Return a snapshot of the claimed runs, keyed by run id."""
        return dict(self._run_tasks)

    def has_task(self, run_id: str) -> bool:
        """True from before the run's claim is sent until after its release has returned."""
        return run_id in self._tasks

    def wake_sweep(self) -> None:
        self._sweep_signal.notify()

    async def drain(self, grace_seconds: float) -> None:
        """Hand off every run at its next step, or after `grace_seconds`.

        Calls of `once` tools, and commits that wait for Postgres, may exceed `grace_seconds`.
        """
        self._slots.is_draining = True
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=grace_seconds)
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _DRAIN_COMMIT_TIMEOUT_SECONDS
        while self._tasks and loop.time() < deadline:
            for run_task in self._run_tasks.values():
                if run_task.has_once_call_in_flight:  # Bounded by the tool's own timeout.
                    deadline = loop.time() + _DRAIN_COMMIT_TIMEOUT_SECONDS
                else:
                    run_task.interrupt("hand_off")
            await asyncio.wait(self._tasks.values(), timeout=0.25)

    def _start_fairly(self, due_runs: list[DictRow], total_crash_weight: Fraction) -> list[DictRow]:
        started = []
        self._blocked_flows = set()
        for run in iterate_fairly(due_runs, self._slots):
            flow, crash_weight = Flow.from_row(run), _get_crash_weight(run["crashes"])
            if (
                run["id"] in self._tasks
                or flow in self._blocked_flows
                or (crash_weight > 0 and total_crash_weight + crash_weight > 1)
            ):
                continue
            if reservation := self._slots.try_reserve(flow, run["byte_count"]):
                total_crash_weight += crash_weight
                started.append(run)
                self._start_task(run["id"], reservation, crash_weight)
            else:
                self._blocked_flows.add(flow)
        return started

    def _defer_to_sweep(self) -> None:
        self._has_backlog = self._has_deferred_run = True
        self._sweep_signal.notify()

    def _on_capacity_change(self) -> None:
        if self._has_backlog:
            self._sweep_signal.notify()

    def _start_task(
        self, run_id: str, reservation: SlotReservation, crash_weight: Fraction
    ) -> None:
        self._claim_weights[run_id] = crash_weight
        self._tasks[run_id] = asyncio.create_task(self._claim_and_execute(run_id, reservation))

    async def _claim_and_execute(self, run_id: str, reservation: SlotReservation) -> None:
        log_fields = {"run_id": run_id}
        logs.context_fields.set(log_fields)
        try:
            if run_task := await self._claim_run(run_id, reservation):
                log_fields["tenant_id"] = run_task.journal.run.tenant_id
                self._run_tasks[run_id] = run_task
                with spans.start_run_span(run_task.journal.run):
                    await run_task.execute_run()
        except DATASTORE_ERRORS as error:
            log.warning("Postgres or Redis is unavailable; the sweep will retry the run: %s", error)
        except Exception:
            log.exception("the run crashed")  # `reconcile_leases` releases it for a retry.
        finally:
            del self._tasks[run_id]
            self._run_tasks.pop(run_id, None)
            reservation.release()
        if run_id in self._redelivered_ids:
            self._redelivered_ids.discard(run_id)
            self.submit_run(run_id)

    async def _claim_run(self, run_id: str, reservation: SlotReservation) -> RunTask | None:
        is_direct_claim = reservation.flow == UNKNOWN_FLOW
        try:
            row = await self._leases.claim(
                run_id, reservation.byte_count if is_direct_claim else None
            )
        finally:
            del self._claim_weights[run_id]
        if row is None:
            if is_direct_claim and await self._leases.is_due(run_id):
                self._defer_to_sweep()
            return None
        if is_direct_claim:
            reservation.assign(Flow.from_row(row), row["byte_count"])
        write_limit = self._slots.get_write_limit(row["tenant_id"])
        journal = Journal.from_claim(self._resources.backend, row, write_limit)
        return RunTask(self._resources, reservation, journal)

    def _cancel_run(self, run_id: str) -> None:
        if run_task := self._run_tasks.get(run_id):
            run_task.interrupt("cancel")


def _get_crash_weight(crashes: int) -> Fraction:
    return _WEIGHT_BY_CRASH_COUNT.get(crashes, Fraction(0))
