"""Waits for quota, budget or backoff before a model call, and emits `run.stalled` for each wait."""

import asyncio
import time
from weakref import WeakValueDictionary

from app.billing import budgets
from app.core import clock
from app.providers.route import Route
from app.runs import lifecycle
from app.scheduling.admission import admit_call
from app.scheduling.admission_request import AdmissionRequest
from app.scheduling.reservation import Reservation
from app.scheduling.wait_estimates import WaitEstimate
from app.tenants.service import get_tenant
from workers.loop.budget_holds import compute_max_cost
from workers.loop.run_context import RunContext, RunSuspended

_SUSPEND_THRESHOLD_SECONDS = 10
_MAX_SUSPEND_SECONDS = 60
_MIN_STALL_EVENT_INTERVAL_SECONDS = 1
_BUDGET_POLL_SECONDS = 0.1

# One lock per set of budgets, so that only the first blocked run polls Postgres.
_budget_locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


class AdmissionWaiter:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._last_wait: WaitEstimate | None = None
        self._last_emitted_at = 0.0

    async def acquire_reservation(self, admission_request: AdmissionRequest) -> Reservation:
        run = self._context.run
        if run.budget_usd is not None and run.cost_usd >= run.budget_usd:
            raise budgets.build_exceeded_error("run's", run.budget_usd)
        with self._context.slot.mark_queued(self._context.journal.context_bytes):
            reservation = await admit_call(
                self._context.router, admission_request, self._on_queue_update
            )
            # Hold the budget after admission, or queued runs would exhaust it with holds.
            has_hold = False
            try:
                has_hold = await self._try_hold_budget(admission_request)
            finally:
                if not has_hold:
                    reservation.close(0)
            if not has_hold:
                await self._wait_for_budget_hold(admission_request)
                reservation = await admit_call(
                    self._context.router, admission_request, self._on_queue_update
                )
        self._last_wait = None
        lifecycle.resume_run(self._context.journal)
        return reservation

    async def emit_stall(self, wait: WaitEstimate, model: str | None) -> None:
        """Emit `run.stalled`, unless the last one had nearly the same estimate as `wait`."""
        if self._has_estimate_changed(wait):
            self._last_wait = wait
            self._last_emitted_at = time.monotonic()
            lifecycle.stall_run(self._context.journal, wait, model)
            await self._context.journal.commit()
        self._context.suspend_if_draining()

    async def wait_for_backoff(self, wait: WaitEstimate, model: str) -> None:
        await self.emit_stall(wait, model)
        if wait.seconds > _SUSPEND_THRESHOLD_SECONDS:
            raise RunSuspended(clock.get_time_after(wait.seconds))
        await asyncio.sleep(wait.seconds)

    async def _on_queue_update(self, wait: WaitEstimate, route: Route) -> None:
        # Fail early, rather than queue with an exhausted budget.
        if self._last_wait is None and (monthly_budgets := await self._get_budgets()):
            await budgets.raise_if_exhausted(
                self._context.db, self._context.tenant.id, monthly_budgets
            )
        slot = self._context.slot
        slot.record_wait(wait, route.model)
        await self.emit_stall(wait, route.model)
        if wait.seconds <= _SUSPEND_THRESHOLD_SECONDS:
            return
        if slot.slots.is_over_window(slot):
            raise RunSuspended
        if slot.slots.is_near_capacity:
            # Resume early, since the queue may shrink or another route become available.
            raise RunSuspended(clock.get_time_after(min(wait.seconds / 2, _MAX_SUSPEND_SECONDS)))

    def _has_estimate_changed(self, wait: WaitEstimate) -> bool:
        if self._last_wait is None:
            return True
        elapsed = time.monotonic() - self._last_emitted_at
        drift = abs(wait.seconds - (self._last_wait.seconds - elapsed))
        is_overdue = elapsed > self._last_wait.seconds + _MIN_STALL_EVENT_INTERVAL_SECONDS / 2
        return is_overdue or (
            elapsed > _MIN_STALL_EVENT_INTERVAL_SECONDS and drift > max(1, wait.seconds / 4)
        )

    async def _get_budgets(self) -> list[budgets.Budget]:
        run, config_cache = self._context.run, self._context.config_cache
        return budgets.list_monthly_budgets(
            await config_cache.get(get_tenant, run.tenant_id), run.user_id
        )

    async def _try_hold_budget(self, admission_request: AdmissionRequest) -> bool:
        context, run, backend = self._context, self._context.run, self._context.resources.backend
        if not (monthly_budgets := await self._get_budgets()):
            return True
        await context.journal.commit_if_billed()  # Store the last call's cost, and clear its hold.
        routes = await context.router.list_available_routes(admission_request.models)
        max_cost = max(compute_max_cost(admission_request, route.price) for route in routes)
        hold = budgets.build_run_hold(run.id, run.lease, max_cost)
        if has_hold := await budgets.try_hold(backend.db, run.tenant_id, monthly_budgets, hold):
            run.hold_usd = max_cost
        return has_hold

    async def _wait_for_budget_hold(self, admission_request: AdmissionRequest) -> None:
        context = self._context
        wait = WaitEstimate("budget_hold", context.router.stats.call_seconds.value)
        context.slot.record_wait(wait, None)
        await self.emit_stall(wait, None)
        lock_key = (context.tenant.id, *await self._get_budgets())
        async with _budget_locks.setdefault(lock_key, asyncio.Lock()):
            while not await self._try_hold_budget(admission_request):
                context.suspend_if_draining()
                await asyncio.sleep(_BUDGET_POLL_SECONDS)
