"""A worker's capacity, in runs and in context bytes, and each run's reservation of it."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from app.core.settings import Settings
from app.runs.leases import Flow
from app.scheduling.wait_estimates import WaitEstimate

SlotState = Literal["starting", "queued", "active"]

_MAX_LEASES_PER_SLOT = 5
_MAX_WINDOW_RUNS = 500
_MAX_WINDOW_BYTES = 16 * 1024 * 1024
_MAX_STARTING_PER_TENANT = 16
_MAX_DIRECT_CLAIMS = 16

UNKNOWN_FLOW = Flow("", "", "")
"""The flow of a direct claim (of a run id from Celery), until the claim returns the run's row."""


@dataclass(eq=False)
class Load:
    """The totals of a set of reservations. A pending one is starting, or queued for quota."""

    counts: dict[SlotState, int] = field(
        default_factory=lambda: {"starting": 0, "queued": 0, "active": 0}
    )
    byte_count: int = 0
    pending_bytes: int = 0

    @property
    def in_use(self) -> int:
        return self.counts["starting"] + self.counts["active"]

    @property
    def pending_count(self) -> int:
        return self.counts["starting"] + self.counts["queued"]

    @property
    def leased_count(self) -> int:
        return self.in_use + self.counts["queued"]

    def add(self, reservation: SlotReservation, sign: int) -> None:
        self.counts[reservation.state] += sign
        self.byte_count += sign * reservation.byte_count
        if reservation.state != "active":
            self.pending_bytes += sign * reservation.byte_count


@dataclass(eq=False)
class FlowLoad(Load):
    reservations: set[SlotReservation] = field(default_factory=set)
    run_seconds: float | None = None
    """A moving average of how long the flow's runs stay leased."""


@dataclass(eq=False)
class TenantLoad(Load):
    write_limit: asyncio.Semaphore = field(kw_only=True)
    """Limits concurrent commits, to leave database connections for other tenants."""


class Slots:
    """Admission control for a worker's runs.

    A run that waits for quota uses no slot, and only a bounded window of each flow's pending runs
    is loaded. When slots or bytes are exhausted, tenants with low usage can still use a reserve.
    """

    def __init__(self, settings: Settings) -> None:
        self.size = settings.worker_slots
        self.max_bytes = settings.worker_context_bytes
        window_bytes = min(_MAX_WINDOW_BYTES, self.max_bytes // 2)
        self.max_direct_claim_bytes = window_bytes // _MAX_DIRECT_CLAIMS
        """The bytes reserved for a run that is claimed before its size is known."""
        self.is_draining = False
        self.on_capacity_change: Callable[[], object] = lambda: None
        self.total = Load()
        self.flows: dict[Flow, FlowLoad] = {}
        self._tenants: dict[str, TenantLoad] = {}
        self._reserve = Load()
        self._writes_per_tenant = max(settings.database_pool_size // 2, 1)

    @property
    def in_use(self) -> int:
        return self.total.in_use

    @property
    def is_near_capacity(self) -> bool:
        """Whether the leased runs are near their limit, as when many flows each have one queued."""
        return self.total.leased_count > self.size * (_MAX_LEASES_PER_SLOT - 1)

    @property
    def can_claim_directly(self) -> bool:
        """Whether a small run can be claimed before its flow is known."""
        total = self.total
        byte_count = total.pending_bytes + self.max_direct_claim_bytes
        return (
            self._has_capacity
            and total.counts["starting"] < _MAX_DIRECT_CLAIMS
            and self._is_within_window(total.pending_count + 1, byte_count, flow_count=1)
        )

    def get_dominant_share(self, tenant_id: str) -> float:
        """Return the larger of the tenant's fractions of slots (plus one run) and of bytes."""
        load = self._tenants.get(tenant_id) or Load()
        return max((load.in_use + 1) / self.size, load.byte_count / self.max_bytes)

    def try_reserve(self, flow: Flow, byte_count: int) -> SlotReservation | None:
        tenant = self._tenants.get(flow.tenant_id) or Load()
        load = self.flows.get(flow) or Load()
        fits_window = not load.pending_count or self._is_within_window(
            load.pending_count + 1, load.pending_bytes + byte_count, len(self.flows)
        )
        if (
            not fits_window
            or tenant.counts["starting"] >= _MAX_STARTING_PER_TENANT
            or tenant.pending_count >= 2 * self.size
        ):
            return None
        if self._has_capacity:
            return SlotReservation(self, flow, byte_count)
        if self._has_reserve_for(tenant, byte_count):
            return SlotReservation(self, flow, byte_count, uses_reserve=True)
        return None

    def is_over_window(self, reservation: SlotReservation) -> bool:
        """Whether to suspend a queued run: the worker is busy and the flow is twice its window."""
        total, load = self.total, self.flows[reservation.flow]
        if total.pending_count <= 2 * self.size and total.byte_count <= self.max_bytes / 2:
            return False
        run_count = (load.pending_count - 1) // 2
        byte_count = load.pending_bytes - reservation.byte_count
        return not self._is_within_window(run_count, byte_count // 2, len(self.flows))

    def is_over_memory(self, reservation: SlotReservation) -> bool:
        """Whether to suspend a started run, because contexts have outgrown the memory limit."""
        tenant = self._tenants[reservation.flow.tenant_id]
        others_bytes = self.total.byte_count - reservation.byte_count
        return others_bytes > self.max_bytes * 1.25 and tenant.byte_count > self.max_bytes / 8

    def get_write_limit(self, tenant_id: str) -> asyncio.Semaphore:
        return self._tenants[tenant_id].write_limit

    def attach(self, reservation: SlotReservation) -> list[Load]:
        """Register `reservation`, and return the loads that it counts toward."""
        flow = reservation.flow
        if flow.tenant_id not in self._tenants:
            write_limit = asyncio.Semaphore(self._writes_per_tenant)
            self._tenants[flow.tenant_id] = TenantLoad(write_limit=write_limit)
        if flow not in self.flows:
            self.flows[flow] = FlowLoad()
        self.flows[flow].reservations.add(reservation)
        loads = [self.total, self._tenants[flow.tenant_id], self.flows[flow]]
        return [*loads, self._reserve] if reservation.uses_reserve else loads

    def detach(self, reservation: SlotReservation) -> None:
        flow = reservation.flow
        leased_seconds = time.monotonic() - reservation.created_at
        load = self.flows[flow]
        load.reservations.remove(reservation)
        load.run_seconds = 0.9 * (load.run_seconds or leased_seconds) + 0.1 * leased_seconds
        if not load.reservations:
            del self.flows[flow]
        if not self._tenants[flow.tenant_id].leased_count:
            del self._tenants[flow.tenant_id]

    @property
    def _has_capacity(self) -> bool:
        total = self.total
        return (
            not self.is_draining
            and total.in_use < self.size
            and total.leased_count < self.size * _MAX_LEASES_PER_SLOT
            and total.byte_count < self.max_bytes
        )

    def _has_reserve_for(self, tenant: Load, byte_count: int) -> bool:
        reserve = self._reserve
        return (
            not self.is_draining
            and tenant.leased_count < self.size / 16
            and tenant.byte_count + byte_count <= self.max_bytes / 8
            and reserve.leased_count < self.size // 4
            and reserve.byte_count < self.max_bytes / 4
        )

    def _is_within_window(self, run_count: int, byte_count: int, flow_count: int) -> bool:
        max_runs = min(_MAX_WINDOW_RUNS, 2 * self.size / flow_count)
        max_bytes = min(_MAX_WINDOW_BYTES, self.max_bytes / 2 / flow_count)
        return run_count <= max_runs and byte_count <= max_bytes


class SlotReservation:
    """One run's slot and bytes in its worker, from before its claim until after its release."""

    def __init__(
        self, slots: Slots, flow: Flow, byte_count: int, *, uses_reserve: bool = False
    ) -> None:
        self.slots = slots
        self.flow = flow
        self.byte_count = byte_count
        self.uses_reserve = uses_reserve
        self.state: SlotState = "starting"
        self.created_at = time.monotonic()
        self.estimate: QueueEstimate | None = None
        self._loads = slots.attach(self)
        self._update_loads(1)

    def assign(self, flow: Flow, byte_count: int) -> None:
        self._update_loads(-1)
        self.slots.detach(self)
        self.flow, self.byte_count = flow, byte_count
        self._loads = self.slots.attach(self)
        self._update_loads(1)

    def update(self, state: SlotState, byte_count: int) -> None:
        self._update_loads(-1)
        self.state, self.byte_count = state, byte_count
        self._update_loads(1)
        self.slots.on_capacity_change()

    def release(self) -> None:
        self._update_loads(-1)
        self.slots.detach(self)
        self.slots.on_capacity_change()

    @contextmanager
    def mark_queued(self, byte_count: int) -> Iterator[None]:
        self.update("queued", byte_count)
        try:
            yield
        finally:
            self.estimate = None
            self.update("active", byte_count)

    def record_wait(self, wait: WaitEstimate, model: str | None) -> None:
        first_seconds = self.estimate.first_seconds if self.estimate else wait.seconds
        self.estimate = QueueEstimate(wait, model, time.monotonic() + wait.seconds, first_seconds)

    def _update_loads(self, sign: int) -> None:
        for load in self._loads:
            load.add(self, sign)


@dataclass(frozen=True, slots=True)
class QueueEstimate:
    """The scheduler's latest wait estimate for a queued run."""

    wait: WaitEstimate
    model: str | None
    resume_at: float
    first_seconds: float
    """The estimated wait when the run joined the queue."""
