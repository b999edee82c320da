import httpx2

from app.cli.dev.ports import HOST, find_free_port
from tests.harness import wait_until


def test_worker_that_stops_consuming_fails_liveness_and_sweep_starts_runs(make_stack):
    port = find_free_port()
    stack = make_stack(lease_seconds=1, worker_host=HOST, worker_port=port)
    tenant_env = stack.create_tenant_env()

    def get_health_status():
        return httpx2.get(f"http://{HOST}:{port}/healthz", trust_env=False).status_code

    assert get_health_status() == 200
    stack.redis.execute_command("ACL SETUSER default -@blocking -rpop")
    wait_until(lambda: get_health_status() == 503)
    wait_until(lambda: not stack.admin.get("/v1/admin/workers").data[0].consuming)
    assert tenant_env.api.run(tenant_env.agent).status == "completed"
    stack.redis.execute_command("ACL SETUSER default +@all")
    wait_until(lambda: get_health_status() == 200)
