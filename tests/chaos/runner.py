"""Runs one chaos test: phases of conversations, with injected faults in each phase."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from tests.chaos.call_log import CallLog
from tests.chaos.checks import audit_results
from tests.chaos.clients import Client
from tests.chaos.fault_injection import ALL_FAULTS, PROCESS_FAULTS, inject_faults, plan_phases
from tests.chaos.noisy_tenant import NoisyTenant
from tests.chaos.workload import SINGLE_CALL, create_tenant_envs, create_tools, plan_conversations
from tests.harness import Stack, wait_until
from tests.harness.failover import FailoverStack

LEASE_SECONDS = 2

_TENANTS_PER_ROUND = 4
_RUNS_PER_PHASE = 333
# Each round has its own tenants, whose calls are collected while the simulator has their bodies.
_RUNS_PER_ROUND = 500


def run_chaos_test(directory, runs, seed, *, processes_only=False):
    """Return the `Report`. `processes_only` omits failovers, network faults and noisy bursts."""
    rng = random.Random(seed)
    started_at = time.monotonic()
    fault_types = PROCESS_FAULTS if processes_only else ALL_FAULTS
    client_count = min(max(runs // 80, 40), 125)
    burst_size = max(runs // 25, 200)
    stack_class = Stack if processes_only else FailoverStack
    with stack_class(
        directory,
        apis=2,
        workers=2,
        durable=False,
        lease_seconds=LEASE_SECONDS,
        worker_slots=burst_size // 2,
    ) as stack:
        once_endpoint, tools = create_tools(stack)
        noisy_tenant = NoisyTenant(stack, burst_size)
        call_log = CallLog()
        rounds = []
        conversations = []
        for run_indexes in itertools.batched(range(runs), _RUNS_PER_ROUND, strict=False):
            rounds.append(create_tenant_envs(stack, tools, _TENANTS_PER_ROUND))
            conversations += plan_conversations(
                rng, rounds[-1], len(run_indexes), len(conversations)
            )
        tenant_envs = list(itertools.chain(*rounds))
        phases = plan_phases(rng, fault_types, max(runs // _RUNS_PER_PHASE, len(fault_types)))
        clients = []
        exited_processes = []
        futures = []
        pool = ThreadPoolExecutor(client_count)
        try:
            for phase_number, phase in enumerate(phases, 1):
                end_index = len(conversations) * phase_number // len(phases)
                for conversation in conversations[len(clients) : end_index]:
                    clients.append(Client(conversation))
                    futures.append(pool.submit(clients[-1].run_conversation))
                time.sleep(phase.delay_seconds)
                exited_processes += inject_faults(
                    stack, noisy_tenant, phase, outage_seconds=2 * LEASE_SECONDS
                )
                ended_count = sum(t.has_ended for c in conversations for t in c.turns)
                elapsed_seconds = time.monotonic() - started_at
                print(f"{elapsed_seconds:4.0f} s {ended_count:6} runs ended; {phase}", flush=True)
                wait_until(
                    lambda: sum(not future.done() for future in futures) < client_count,
                    600,
                    interval=0.1,
                )
                if any(client.is_aborted for client in clients):
                    break
                while rounds and _have_all_turns_ended(rounds[0], conversations):
                    call_log.collect(rounds.pop(0))
            wait(futures)
            call_log.collect(itertools.chain(*rounds))

            # Validate each transcript by sending it to the provider again.
            for tenant_env in tenant_envs:
                tenant_env.model.clear_script()
                tenant_env.model.configure(SINGLE_CALL)
            for future in futures:
                future.result()
            for round_envs in itertools.batched(tenant_envs, _TENANTS_PER_ROUND, strict=True):
                round_clients = [c for c in clients if c.conversation.tenant_env in round_envs]
                list(pool.map(Client.send_final_turn, round_clients))
                call_log.collect(round_envs)
            _wait_for_unfinished_runs(stack)
        finally:
            for client in clients:
                client.abort()
            pool.shutdown(cancel_futures=True)
        for worker in stack.workers:  # After this, no cache refresh changes the ledger or the log.
            worker.stop()
        call_log.collect([*tenant_envs, noisy_tenant.tenant_env])
        conversations = [client.conversation for client in clients]
        return audit_results(
            stack, conversations, noisy_tenant, call_log, once_endpoint, exited_processes
        )


def _have_all_turns_ended(tenant_envs, conversations):
    return all(
        turn.has_ended
        for conversation in conversations
        if conversation.tenant_env in tenant_envs
        for turn in conversation.turns
    )


def _wait_for_unfinished_runs(stack):
    query = "SELECT 1 FROM runs WHERE finished_at IS NULL LIMIT 1"
    with suppress(TimeoutError):  # The audit reports them as lost.
        wait_until(lambda: not stack.sql(query), 120, interval=0.5)
