"""Many requests and streams on few connections to Postgres."""

from concurrent.futures import ThreadPoolExecutor

from tests.harness import wait_until
from tests.harness.replies import start_paused_run

STACK = {"database_pool_size": 5}

IN_TRANSACTION = """
SELECT query FROM pg_stat_activity
WHERE datname = current_database() AND state LIKE 'idle in transaction%'
"""


def test_100_open_streams_use_no_database_connection(stack, tenant_env):
    run, _ = start_paused_run(tenant_env)
    streams = [tenant_env.api.open_events(run) for _ in range(100)]
    for stream in streams:
        stream.read_until("text.delta")

    assert tenant_env.api.run(tenant_env.agent).status == "completed"
    assert len(tenant_env.api.get("/v1/runs").data) == 2
    wait_until(lambda: not stack.sql(IN_TRANSACTION), timeout=3)

    tenant_env.model.release()
    assert {stream.read().text for stream in streams} == {"Half and half"}


def test_200_concurrent_requests_succeed(tenant_env):
    api = tenant_env.api
    requests = [
        lambda: api.start_run(tenant_env.agent, wait=True),
        lambda: api.get("/v1/runs", limit=5),
        lambda: api.get_usage(),
        lambda: tenant_env.admin.put_tenant(),
    ] * 50

    with ThreadPoolExecutor(len(requests)) as pool:
        responses = list(pool.map(lambda request: request(), requests))

    assert {run.status for run in responses[::4]} == {"completed"}
