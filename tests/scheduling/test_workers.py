"""Slot sharing within a worker, and the queue after the loss of a worker or of Redis data."""

from app.simulator.client import Fault, Limits, Settings
from tests.scheduling.support import (
    Gate,
    assert_runs_complete,
    start_runs,
    wait_for_queue,
    wait_for_stall,
)


def test_slots_are_shared_between_tenants_and_a_wait_for_quota_takes_none(make_stack):
    stack = make_stack(worker_slots=2)
    blocked_env, tenant_env = stack.create_tenant_env(), stack.create_tenant_env()
    Gate(blocked_env)
    start_runs(blocked_env.api, blocked_env.agent, 3)
    wait_for_queue(blocked_env, 3)
    tenant_env.api.run(tenant_env.agent)
    tenant_env.model.configure(Settings(instant=False, delay=0.2, deltas_per_second=1000))
    tenant_env.model.script(Fault(kind="hang", times=2))
    backlog = start_runs(tenant_env.api, tenant_env.agent, 16)
    quiet = tenant_env.create_client()
    run = quiet.start_run(tenant_env.agent)
    assert wait_for_stall(quiet, run).reason == "queued"

    tenant_env.model.release()

    started_at = quiet.wait_for(run).started_at
    assert (
        sum(
            other.started_at < started_at for other in assert_runs_complete(tenant_env.api, backlog)
        )
        <= 5
    )


def test_queue_survives_a_worker_kill_and_a_redis_flush(make_stack):
    stack = make_stack(workers=2, lease_seconds=2)
    tenant_env = stack.create_tenant_env()
    tenant_env.model.set_limits(Limits(input_tokens_per_minute=300_000, fill=0.01))
    runs = start_runs(tenant_env.api, tenant_env.agent, 20, tokens=1000)
    tenant_env.model.wait_for_calls(3)

    stack.workers[0].kill()
    tenant_env.model.wait_for_calls(8, timeout=20)
    stack.redis.flushall()

    assert_runs_complete(tenant_env.api, runs)
    assert tenant_env.model.bill().refusals <= 1
