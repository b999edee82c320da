"""Schedules and injects faults into the processes and datastores."""

import time
from dataclasses import dataclass

from tests.harness.fault_fixtures import restore_stack

PROCESS_FAULTS = [
    *((action, kind) for action in ("kill", "stop", "freeze") for kind in ("worker", "api")),
    ("kill", "redis"),
    ("stop", "postgres"),
    ("kill", "postgres"),
]
ALL_FAULTS = [
    *PROCESS_FAULTS,
    *(
        (action, datastore)
        for action in ("fail over", "silence")
        for datastore in ("postgres", "redis")
    ),
    ("pause", "postgres"),
    ("burst", "noisy tenant"),
]
_WORKER_KILL_TIMEOUT_SECONDS = 7
_DOUBLE_FAULT_PROBABILITY = 0.3
_SLOW_RECOVERY_PROBABILITY = 0.3


@dataclass(frozen=True)
class FaultPhase:
    delay_seconds: float  # From the start of its conversations to its first fault.
    faults: list[tuple[str, str, int]]  # Action, target kind, and target index (0 or 1).
    outlasts_lease: bool  # Recovery is delayed until the leases have expired.

    def __str__(self):
        text = " and ".join(f"{action} {kind}" for action, kind, _ in self.faults)
        return f"{text}, past the lease" if self.outlasts_lease else text


def plan_phases(rng, fault_types, count):
    """Return `count` phases. Sampling without replacement covers all faults even in a short run."""
    remaining = []
    phases = []
    for _ in range(count):
        if not remaining:
            remaining = rng.sample(fault_types, len(fault_types))
        selected = [remaining.pop()]
        if rng.random() < _DOUBLE_FAULT_PROBABILITY:
            selected.append(rng.choice(PROCESS_FAULTS))
        outlasts_lease = rng.random() < _SLOW_RECOVERY_PROBABILITY or "freeze" in dict(selected)
        faults = [(*fault, rng.randrange(2)) for fault in selected]
        phases.append(FaultPhase(rng.uniform(0.3, 1.5), faults, outlasts_lease))
    return phases


def inject_faults(stack, noisy_tenant, phase, outage_seconds):
    """Inject the faults of `phase`, then restore the stack.

    Return the names of the processes that had exited unexpectedly before the phase.
    """
    exited_processes = [
        service.name for service in (*stack.apis, *stack.workers) if not service.is_running
    ]
    for action, kind, index in phase.faults:
        match action, kind:
            case "burst", _:
                noisy_tenant.start_burst()
            case "fail over", "postgres":
                standby = stack.start_standby()
                # The old primary becomes unreachable without closing its connections.
                if index == 1:
                    stack.postgres_relay.silence()
                stack.promote_standby(standby)
            case "fail over", "redis":
                stack.promote_replica()
            case "silence", _:
                getattr(stack, f"{kind}_relay").silence()
                # Otherwise a kill in the next phase could close the connections.
                time.sleep(outage_seconds)
            case "pause", _:
                stack.postgres_relay.pause()
                time.sleep(outage_seconds)
                stack.postgres_relay.resume()
            case "stop", "worker":
                stack.workers[index].stop(_WORKER_KILL_TIMEOUT_SECONDS)
            case _:
                target = {
                    "worker": stack.workers[index],
                    "api": stack.apis[index],
                    "redis": stack.valkey,
                    "postgres": stack.postgres,
                }[kind]
                getattr(target, action)()
    if phase.outlasts_lease:
        time.sleep(outage_seconds)
    restore_stack(stack)
    return exited_processes
