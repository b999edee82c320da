"""Orders the due runs that no worker has loaded, and estimates when they will start."""

import heapq
import random
import time
from collections import defaultdict
from collections.abc import Iterator

from psycopg.rows import DictRow

from app.runs.backlog import BacklogEstimate
from workers.slots import FlowLoad, Slots

_BACKGROUND_DELAY_SECONDS = 300
_DEFAULT_RUN_SECONDS = 5


def iterate_fairly(runs: list[DictRow], slots: Slots) -> Iterator[DictRow]:
    """Yield `runs`, each from the tenant with the lowest current usage relative to its weight."""
    by_tenant: defaultdict[str, list[DictRow]] = defaultdict(list)
    for run in sorted(runs, key=_get_rank, reverse=True):
        by_tenant[run["tenant_id"]].append(run)

    def get_priority(tenant_id: str) -> tuple[float, float, str]:
        weight = by_tenant[tenant_id][0]["weight"] or 1
        return slots.get_dominant_share(tenant_id) / weight, random.random(), tenant_id

    heap = sorted(map(get_priority, by_tenant))
    while heap:
        *_, tenant_id = heapq.heappop(heap)
        yield by_tenant[tenant_id].pop()
        if by_tenant[tenant_id]:
            heapq.heappush(heap, get_priority(tenant_id))


def _get_rank(run: DictRow) -> tuple[bool, float]:
    delay = _BACKGROUND_DELAY_SECONDS if run["priority"] == "background" else 0
    return not run["is_continuation"], run["due_at"] + delay


def estimate_backlog(load: FlowLoad | None) -> BacklogEstimate | None:
    """Extrapolate from the flow's loaded runs. Return None if they have no estimate yet."""
    if load is None:
        return BacklogEstimate(0, _DEFAULT_RUN_SECONDS, run_count=1)
    now = time.monotonic()
    if estimates := [
        reservation.estimate for reservation in load.reservations if reservation.estimate
    ]:
        last = max(estimates, key=lambda estimate: estimate.resume_at)
        spread_seconds = last.resume_at - min(estimate.resume_at for estimate in estimates)
        count = len(estimates)
        return BacklogEstimate(
            first_seconds=max(last.resume_at - now, 0),
            turnover_seconds=spread_seconds * count / (count - 1)
            if count > 1
            else last.first_seconds,
            run_count=count,
            is_waiting_for_quota=True,
            reason=last.wait.reason,
            bucket=last.wait.bucket,
            model=last.model,
        )
    if not load.counts["active"]:
        return None
    oldest_seconds = now - min(reservation.created_at for reservation in load.reservations)
    run_seconds = load.run_seconds or max(oldest_seconds, _DEFAULT_RUN_SECONDS)
    return BacklogEstimate(0, run_seconds, run_count=load.leased_count)
