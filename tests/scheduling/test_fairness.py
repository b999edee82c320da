"""The admission order when demand exceeds the quota."""

import threading
from contextlib import contextmanager

import pytest

from app.simulator.client import Limits
from tests.harness import ApiError
from tests.scheduling.support import (
    Gate,
    assert_runs_complete,
    generate_text,
    start_runs,
    wait_for_queue,
)


@contextmanager
def run_sequential_client(api, agent, tokens=10):
    """Start runs sequentially in a thread, so that the client has at most one queued call."""
    stop_event = threading.Event()

    def start_runs_until_stopped():
        while not stop_event.is_set():
            api.start_run(agent, generate_text(tokens), wait=True, timeout_seconds=3)

    client = threading.Thread(target=start_runs_until_stopped)
    client.start()
    try:
        yield
    finally:
        stop_event.set()
        client.join()


def test_tenant_with_one_run_does_not_wait_behind_another_tenants_backlog(tenant_env, api, agent):
    gate = Gate(tenant_env)
    start_runs(api, agent, 20, "flood")
    tenant_env.create_client().start_run(agent, "quiet")

    gate.open(600, queue_length=21)

    assert "quiet" in gate.get_call_order(4)


def test_tenants_share_by_weight(tenant_env, api, agent):
    gate = Gate(tenant_env)
    start_runs(api, agent, 16, "light")
    start_runs(tenant_env.create_client(tenant_env.admin.put_tenant(weight=3)), agent, 16, "heavy")

    gate.open(900, queue_length=32)

    assert gate.get_call_order(16).count("heavy") == pytest.approx(12, abs=1)


def test_fair_share_is_measured_in_tokens_not_calls(tenant_env, api, agent):
    gate = Gate(tenant_env, "input_tokens")
    other = tenant_env.create_client()
    for _ in range(14):
        api.start_run(agent, f"small {generate_text(500)}")
    for _ in range(6):
        other.start_run(agent, f"large {generate_text(2000)}")

    gate.open(600_000, queue_length=20)

    assert gate.get_call_order(15).count("large") == pytest.approx(3, abs=1)


def test_only_active_tenant_gets_the_full_quota_regardless_of_weight(tenant_env, agent):
    gate = Gate(tenant_env)
    api = tenant_env.create_client(tenant_env.admin.put_tenant(weight=0.001))
    runs = start_runs(api, agent, 10, priority="background")

    gate.open(1200, queue_length=10)

    assert_runs_complete(api, runs)


def test_interactive_has_priority_without_starving_background(tenant_env, api, agent):
    gate = Gate(tenant_env)
    start_runs(api, agent, 8, "background", priority="background")
    start_runs(api, agent, 24, "interactive")

    gate.open(1200, queue_length=32)

    assert 2 <= gate.get_call_order(20).count("background") <= 4


def test_background_is_not_starved_by_one_busy_client(tenant_env, api, agent):
    gate = Gate(tenant_env)
    runs = start_runs(api, agent, 2, priority="background")
    gate.open(300, queue_length=2)

    with run_sequential_client(api, agent):
        assert {api.wait_for(run, timeout=12).status for run in runs} == {"completed"}


def test_an_oversized_call_is_not_starved_by_small_ones(tenant_env, agent, model):
    busy, oversized_client = (
        tenant_env.create_client(tenant_env.admin.put_tenant(f"{prefix}-{tenant_env.tenant}"))
        for prefix in "az"
    )
    model.set_limits(Limits(input_tokens_per_minute=30_000))
    busy.run(agent, generate_text(500))

    with run_sequential_client(busy, agent, tokens=100):
        run = oversized_client.wait_for(
            oversized_client.start_run(agent, generate_text(30_100)), timeout=12
        )

    assert run.status == "completed"


def test_started_runs_have_priority_over_new_runs(tenant_env, api, tools):
    agent = tenant_env.put_agent(tools=[tools.add().tool()])
    gate = Gate(tenant_env)
    for index in range(12):
        api.start_run(agent, f"run{index}")

    gate.open(420, queue_length=12)

    # Each run makes two calls. If second calls were queued last, these would be 12 first calls.
    assert len(set(gate.get_call_order(12))) <= 9


def test_warm_session_has_priority_over_new_sessions(tenant_env, api, agent):
    api.run(agent, f"warm {generate_text(1000)}", session_id="chat")
    gate = Gate(tenant_env)
    start_runs(api, agent, 8, "new")
    api.start_run(agent, session_id="chat")

    gate.open(600, queue_length=9)

    assert "warm" in gate.get_call_order(2)


def test_cancelled_run_is_removed_from_the_queue(tenant_env, api, agent):
    gate = Gate(tenant_env)
    cancelled = api.start_run(agent, "cancelled")
    api.start_run(agent, "kept")
    wait_for_queue(tenant_env, 2)

    api.cancel(cancelled)
    gate.open(6000, queue_length=1)

    assert gate.get_call_order(1) == ["kept"]


def test_tenant_at_max_unfinished_runs_gets_429_with_retry_after(tenant_env, agent):
    Gate(tenant_env)
    api = tenant_env.create_client(tenant_env.admin.put_tenant(max_unfinished_runs=2))
    first, _ = start_runs(api, agent, 2)

    with pytest.raises(ApiError) as exc_info:
        api.start_run(agent)

    assert (exc_info.value.status, exc_info.value.code) == (429, "too_many_runs")
    assert int(exc_info.value.response.headers["Retry-After"]) > 0
    assert tenant_env.api.start_run(agent).status == "queued"
    api.wait_for(api.cancel(first))
    assert api.start_run(agent).status == "queued"
