"""Restarts of Redis, which loses its data, and of Postgres, which keeps it."""

import pytest

from app.simulator.client import Fault, filler
from tests.harness import ApiError, wait_until
from tests.harness.invariants import assert_run_invariants, get_tool_results, summarize_events
from tests.harness.replies import build_tool_use_reply, start_paused_run

STACK = {"own_postgres": True}
QUEUE = "warmloop"


def test_runs_and_streams_survive_five_redis_restarts(stack, tenant_env):
    run, stream = start_paused_run(tenant_env)
    accepted = []

    for _ in range(5):
        accepted += [tenant_env.api.start_run(tenant_env.agent) for _ in range(3)]
        stack.valkey.kill()
        accepted.append(tenant_env.api.start_run(tenant_env.agent))
        stack.valkey.start()
        assert {tenant_env.api.wait_for(other).status for other in accepted} == {"completed"}
    tenant_env.model.release()

    assert stream.read().text == "Half and half"
    assert len(tenant_env.model.calls()) == 1 + len(accepted)
    assert_run_invariants(tenant_env, run)


def test_a_worker_consumes_from_celery_again_after_each_restart_of_redis(stack, tenant_env):
    def is_message_consumed():
        tenant_env.api.run(tenant_env.agent)
        pushes = stack.redis.info("commandstats").get("cmdstat_lpush")
        return pushes and not stack.redis.llen(QUEUE)

    for _ in range(3):
        stack.valkey.kill()
        stack.valkey.start()

        wait_until(is_message_consumed, timeout=30)


def test_text_streaming_resumes_after_a_redis_restart(stack, tenant_env):
    stack.valkey.restart()
    wait_until(tenant_env.api.is_ready)

    _, stream = start_paused_run(tenant_env)

    assert stream.seen.text == "Half"


def test_a_run_can_be_cancelled_while_redis_is_down(stack, tenant_env):
    run, stream = start_paused_run(tenant_env)
    stack.valkey.kill()

    assert tenant_env.api.cancel(run).status == "cancelled"

    assert stream.read().names[-1] == "run.cancelled"
    wait_until(lambda: tenant_env.model.calls()[0].disconnected)
    stack.valkey.start()
    assert_run_invariants(tenant_env, run)


def test_every_redis_key_except_celery_keys_has_a_ttl(stack):
    tenant_env = stack.create_tenant_env(system=filler(3000))
    tenant_env.api.run(tenant_env.agent)
    start_paused_run(tenant_env)
    tenant_env.model.script(Fault.rate_limit(retry_after=60))
    for _ in range(3):
        tenant_env.api.wait_for(tenant_env.api.start_run(tenant_env.agent), "stalled")

    persistent_keys = {
        key.decode() for key in stack.redis.scan_iter() if stack.redis.ttl(key) == -1
    }

    assert stack.redis.dbsize() > len(persistent_keys)
    assert {key for key in persistent_keys if not key.startswith("_kombu.")} <= {QUEUE}


def test_a_reply_that_ends_while_postgres_is_down_is_kept(stack, tenant_env):
    run, stream = start_paused_run(tenant_env)

    stack.postgres.stop()
    tenant_env.model.release()
    stream.read_until("text.delta")
    stack.postgres.start()

    assert stream.read().text == "Half and half"
    assert summarize_events(stream.seen) == summarize_events(tenant_env.api.open_events(run).read())
    assert len(tenant_env.model.calls()) == 1
    assert_run_invariants(tenant_env, run)


def test_tool_result_survives_a_postgres_outage_longer_than_the_lease(stack, tools):
    pay = tools.add("pay", "paid", hang=True)
    tenant_env = stack.create_tenant_env(tools=[pay.tool()])
    tenant_env.model.script(build_tool_use_reply(pay), "Done.")
    run = tenant_env.api.start_run(tenant_env.agent)
    pay.wait_for_calls()

    stack.postgres.kill()
    pay.release()
    for _ in range(2):  # Each request waits two seconds for Postgres.
        assert tenant_env.api.request("GET", "/readyz").status_code == 503
    assert tenant_env.api.request("GET", "/healthz").status_code == 200
    stack.postgres.start()

    assert tenant_env.api.wait_for(run, timeout=6).output == "Done."
    assert [result.content for result in get_tool_results(tenant_env.api, run)] == ["paid"]
    assert (len(pay.calls), len(tenant_env.model.calls())) == (1, 2)
    assert_run_invariants(tenant_env, run)


@pytest.mark.slow
def test_request_gets_503_while_postgres_is_down(stack, tenant_env):
    stack.postgres.stop()

    with pytest.raises(ApiError) as exc_info:
        tenant_env.api.get("/v1/runs")

    assert (exc_info.value.status, exc_info.value.code) == (503, "unavailable")
    stack.postgres.start()
    assert tenant_env.api.run(tenant_env.agent).status == "completed"
