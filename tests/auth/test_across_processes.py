"""Credential refresh and revocation across two API replicas and two workers."""

import time

import pytest

from tests.auth.end_users.support import (
    create_backend_client,
    create_user_client,
    login,  # noqa: F401
    request_status,
)
from tests.connections.support import OAuthTenant
from tests.harness import Stack, wait_until
from tests.harness.replies import start_paused_run


@pytest.fixture(scope="module")
def stack(databases, tmp_path_factory):
    directory = tmp_path_factory.mktemp("processes")
    with Stack(directory, databases=databases, apis=2, workers=2, worker_slots=5) as stack:
        yield stack


def test_ten_runs_in_two_workers_refresh_an_expired_token_once(stack, tenant_env, login):  # noqa: F811
    oauth_tenant = OAuthTenant(tenant_env, login)
    oauth_tenant.import_grant(expires_in=0)
    login.refresh_allowed.clear()
    runs = [oauth_tenant.start_run() for _ in range(10)]
    for run in runs:
        with oauth_tenant.api.open_events(run) as stream:
            stream.read_until("tool.called")
    workers = stack.sql("SELECT DISTINCT worker_id FROM runs WHERE worker_id IS NOT NULL")

    login.refresh_allowed.set()

    assert ['"ada"' in oauth_tenant.get_tool_output(run) for run in runs] == [True] * 10
    assert (len(workers), len(login.refreshes)) == (2, 1)


def test_key_revocation_invalidates_tokens_and_streams_on_another_replica(stack, tenant_env):
    run, unaffected_stream = start_paused_run(tenant_env, user="ada")
    key = create_backend_client(tenant_env).with_replica(stack.apis[1])
    run_client = key.with_key(key.post(f"/v1/runs/{run.id}/token").token)
    clients = [key, create_user_client(key, "ada", tenant_env.agent), run_client]
    streams = [client.open_events(run) for client in clients]

    tenant_env.admin.delete(
        f"/v1/admin/tenants/{tenant_env.tenant}/keys/{key.get('/v1/me').key_id}"
    )
    revoked_at = time.monotonic()

    assert ["run.completed" in stream.read().names for stream in streams] == [False] * 3
    assert time.monotonic() - revoked_at < 10
    assert [request_status(client)[0] for client in clients] == [401] * 3
    tenant_env.model.release()
    assert unaffected_stream.read_until("run.completed")


def test_rotated_key_expires_on_a_replica_that_cached_it(stack, tenant_env):
    old = tenant_env.api.with_replica(stack.apis[1])
    path = f"/v1/admin/tenants/{tenant_env.tenant}/keys/{old.get('/v1/me').key_id}/rotate"

    new = tenant_env.admin.post(path, overlap_seconds=0)

    wait_until(lambda: request_status(old) == (401, "credential_expired"), timeout=10)
    assert request_status(old.with_key(new.key)) == (200, None)
