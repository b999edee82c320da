"""Unreachable, unresponsive, read-only or replaced datastores, at the default lease."""

import time

import httpx2
import pytest

from app.cli.dev.ports import HOST, find_free_port
from tests.harness import wait_until
from tests.harness.failover import FailoverStack, set_parameter
from tests.harness.invariants import assert_run_invariants, get_tool_results
from tests.harness.replies import build_paused_reply, build_tool_use_reply, start_paused_run

WORKER_PORT = find_free_port()
STACK = {"stack_class": FailoverStack, "own_postgres": True, "lease_seconds": None, "workers": 0}
RECOVERY_SECONDS = 15


@pytest.fixture(autouse=True)
def worker(stack):
    return stack.add_worker(worker_host=HOST, worker_port=WORKER_PORT)


def probe_worker(path):
    response = httpx2.get(f"http://{HOST}:{WORKER_PORT}{path}", trust_env=False)
    return response.status_code, response.json()["status"]


class WorkInFlight:
    """A run in a model call and a run in a `once` tool."""

    def __init__(self, stack):
        self.pay = stack.tools.add("pay", "paid", hang=True)
        self.tenant_env = tenant_env = stack.create_tenant_env(tools=[self.pay.tool()])
        tenant_env.model.script(build_tool_use_reply(self.pay), "Done.")
        self.tool_run = tenant_env.api.start_run(tenant_env.agent)
        self.pay.wait_for_calls()
        self.call_env = stack.create_tenant_env()
        self.call_run, self.stream = start_paused_run(self.call_env)

    def release(self):
        self.pay.release()
        self.call_env.model.release()

    def assert_nothing_lost(self):
        assert self.stream.read().text == "Half and half"
        assert self.tenant_env.api.wait_for(self.tool_run).output == "Done."
        results = get_tool_results(self.tenant_env.api, self.tool_run)
        assert [result.content for result in results] == ["paid"]
        assert (len(self.pay.calls), len(self.tenant_env.model.calls())) == (1, 2)
        assert len(self.call_env.model.calls()) == 1
        assert_run_invariants(self.tenant_env, self.tool_run)


def assert_redis_recovers(stack, tenant_env):
    """Commands, Celery's sender and consumer, and pub/sub all use the current primary."""
    started_at = time.monotonic()
    stack.redis.config_resetstat()
    assert tenant_env.api.run(tenant_env.agent).status == "completed"

    def has_consumed_messages():
        statistics = stack.redis.info("commandstats")
        was_used = {"cmdstat_lpush", "cmdstat_brpop"} <= statistics.keys()
        return was_used and not stack.redis.llen("warmloop")

    wait_until(has_consumed_messages)
    wait_until(
        lambda: stack.redis.info("commandstats").get("cmdstat_subscribe", {}).get("calls") == 2
    )
    assert time.monotonic() - started_at < RECOVERY_SECONDS
    _, stream = start_paused_run(tenant_env)
    assert stream.seen.text == "Half"
    assert probe_worker("/readyz") == (200, "ok")


@pytest.mark.slow
def test_a_promotion_that_leaves_connections_silent_loses_nothing(stack):
    standby = stack.start_standby()
    work = WorkInFlight(stack)

    stack.postgres_relay.silence()
    work.release()
    stack.promote_standby(standby)

    work.assert_nothing_lost()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["pause", "drop"])
def test_eight_second_outage_interrupts_no_run_on_two_workers(stack, tenant_env, fault):
    stack.add_worker()
    tenant_env.model.script(*[build_paused_reply()] * 20)
    runs = [tenant_env.api.start_run(tenant_env.agent) for _ in range(20)]
    tenant_env.model.wait_for_calls(20, ended=False)
    assert len(stack.sql("SELECT DISTINCT worker_id FROM runs WHERE worker_id IS NOT NULL")) == 2

    getattr(stack.postgres_relay, fault)()
    time.sleep(8)
    stack.postgres_relay.resume()
    time.sleep(5)
    tenant_env.model.release()

    assert {tenant_env.api.wait_for(run).output for run in runs} == {"Half and half"}
    assert len(tenant_env.model.calls()) == 20


@pytest.mark.slow
def test_silent_postgres_connections_are_replaced_before_a_lease_expires(stack):
    work = WorkInFlight(stack)
    stack.add_worker(database_url=stack.database_url)  # It bypasses the relay, and keeps reaping.
    time.sleep(4)
    started_at = time.monotonic()

    stack.postgres_relay.silence()
    work.release()

    work.assert_nothing_lost()
    assert work.tenant_env.api.get("/v1/runs").data
    assert time.monotonic() - started_at < RECOVERY_SECONDS


@pytest.mark.slow
def test_a_read_only_postgres_fails_readiness_and_loses_nothing(stack):
    work = WorkInFlight(stack)
    api = work.tenant_env.api

    set_parameter(stack.postgres, "default_transaction_read_only", "on")
    try:
        wait_until(lambda: not api.is_ready())
        work.release()
        assert stack.admin.request("PUT", "/v1/admin/tenants/new", json={}).status_code == 503
        wait_until(lambda: probe_worker("/readyz") == (503, "heartbeat_failing"))
        assert probe_worker("/healthz") == (200, "heartbeat_failing")
    finally:
        set_parameter(stack.postgres, "default_transaction_read_only", "off")

    wait_until(api.is_ready, RECOVERY_SECONDS)
    work.assert_nothing_lost()
    assert probe_worker("/readyz") == (200, "ok")


@pytest.mark.slow
def test_datastore_error_in_one_tool_is_retried_without_cancelling_parallel_tools(stack, tools):
    pay = tools.add("pay", "paid", hang=True)
    slow_tools = [tools.add(f"slow{index}", hang=True) for index in range(31)]
    refund = tools.add("refund", "refunded")
    # It is the 33rd, so it starts and loads its secret only when another has ended.
    refund_tool = refund.tool(headers={"X-Key": "{tenant_secret.shop}"})
    tenant_env = stack.create_tenant_env(
        tools=[pay.tool(), *(tool.tool() for tool in slow_tools), refund_tool]
    )
    tenant_env.create_client(tenant_env.tenant, ["settings:write"]).put(
        "/v1/secrets/shop", value="shop-secret"
    )
    tenant_env.model.script(build_tool_use_reply(pay, *slow_tools, refund), "Done.")
    run = tenant_env.api.start_run(tenant_env.agent)
    for tool in (pay, *slow_tools):
        tool.wait_for_calls()

    stack.postgres_relay.drop()
    for tool in slow_tools:
        tool.release()
    time.sleep(2)
    stack.postgres_relay.resume()
    pay.release()

    assert tenant_env.api.wait_for(run).output == "Done."
    results = [result.content for result in get_tool_results(tenant_env.api, run)]
    assert results == ["paid", *["ok"] * 31, "refunded"]


@pytest.mark.slow
def test_a_worker_that_is_stopped_during_an_outage_first_stores_its_results(stack, worker):
    work = WorkInFlight(stack)
    stack.postgres_relay.drop()
    work.release()

    worker.terminate()
    time.sleep(7)
    stack.postgres_relay.resume()

    assert worker.wait(20) == 0
    stack.add_worker()
    work.assert_nothing_lost()


@pytest.mark.slow
def test_claim_lost_in_a_promotion_is_retried(stack, tenant_env, worker):
    standby = stack.start_standby()
    worker.freeze()
    run = tenant_env.api.start_run(tenant_env.agent)
    standby.stop()
    worker.thaw()
    wait_until(lambda: stack.sql("SELECT 1 FROM runs WHERE id = %s AND lease <> 0", [run.id]))
    assert not tenant_env.model.calls()  # The commit before the call waits for the standby.

    stack.postgres.kill()
    standby.start()
    stack.promote_standby(standby)

    assert tenant_env.api.wait_for(run).status == "completed"
    assert len(tenant_env.model.calls()) == 1
    assert_run_invariants(tenant_env, run)


def test_connections_to_a_demoted_redis_are_replaced(stack, tenant_env):
    tenant_env.api.run(tenant_env.agent)

    stack.promote_replica()

    assert tenant_env.api.run(tenant_env.agent).status == "completed"
    wait_until(lambda: stack.redis.info("clients")["blocked_clients"], RECOVERY_SECONDS)
    _, stream = start_paused_run(tenant_env)
    assert stream.seen.text == "Half"
    wait_until(lambda: not stack.redis.llen("warmloop"))
    assert probe_worker("/readyz") == (200, "ok")


@pytest.mark.slow
def test_silent_redis_connections_are_replaced(stack, tenant_env):
    tenant_env.api.run(tenant_env.agent)

    stack.redis_relay.silence()

    assert_redis_recovers(stack, tenant_env)


@pytest.mark.slow
def test_a_read_only_redis_fails_readiness_but_not_liveness(stack, tenant_env):
    stack.redis.replicaof(HOST, find_free_port())
    try:
        wait_until(lambda: not tenant_env.api.is_ready())
        wait_until(lambda: probe_worker("/readyz") == (503, "redis_unavailable"))
        assert probe_worker("/healthz") == (200, "redis_unavailable")
        time.sleep(14)
    finally:
        stack.redis.replicaof("NO", "ONE")

    assert tenant_env.api.run(tenant_env.agent).status == "completed"
    wait_until(lambda: stack.redis.info("clients")["blocked_clients"], RECOVERY_SECONDS)
    wait_until(lambda: probe_worker("/readyz") == (200, "ok"))


@pytest.mark.slow
def test_runs_of_a_killed_worker_resume_within_four_seconds(stack, tenant_env, worker):
    tenant_env.model.script(*[build_paused_reply()] * 10)
    runs = [tenant_env.api.start_run(tenant_env.agent) for _ in range(10)]
    tenant_env.model.wait_for_calls(10, ended=False)
    stack.add_worker()
    time.sleep(3)

    killed_at = time.time()
    worker.kill()

    assert {tenant_env.api.wait_for(run).status for run in runs} == {"completed"}
    delays = [call.started_at - killed_at for call in tenant_env.model.calls()[10:]]
    assert len(delays) == 10
    assert max(delays) < 4
