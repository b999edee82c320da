"""Backup and restore with the commands in docs/deployment.md."""

import os

from app.cli.dev.binaries import get_binary_path
from tests.deploy.commands import run_command
from tests.deploy.containers import drop_schema, get_documented_block
from tests.harness.replies import build_tool_use_reply, start_paused_run


def run_documented(text, database_url, directory):
    path = f"{get_binary_path('pg_dump').parent}{os.pathsep}{os.defpath}"
    env = {"PATH": path, "WARMLOOP_DATABASE_URL": database_url}
    run_command("sh", "-ec", get_documented_block(text), env=env, cwd=directory)


def test_restored_deployment_resumes_runs_from_the_backup(make_stack, tmp_path):
    stack = make_stack(lease_seconds=2)
    pay = stack.tools.add("pay", "paid")
    tenant_env = stack.create_tenant_env(tools=[pay.tool(approval=True)])
    api, model = tenant_env.api, tenant_env.model
    model.script("Noted: 42 €.", build_tool_use_reply(pay))
    finished = api.run(tenant_env.agent, "Remember 42 €.")
    waiting = api.wait_for(api.start_run(tenant_env.agent), "waiting")
    in_flight, _ = start_paused_run(tenant_env)

    def read_state():
        messages = api.get(f"/v1/sessions/{finished.session_id}/messages")
        return api.get_run(finished), messages, api.list_approvals(), api.get_usage().totals

    before = read_state()
    run_documented("pg_dump --format", stack.database_url, tmp_path)
    for process in (stack.apis.pop(), stack.workers.pop()):
        process.kill()
    stack.redis.flushall()
    drop_schema(stack.database_url)
    run_documented("pg_restore --no-owner", stack.database_url, tmp_path)
    api = api.with_replica(stack.add_api())

    assert read_state() == before
    model.clear_script()
    model.script("Done.", "Done.", "Still 42 €.")
    stack.add_worker()
    api.decide_approval(api.list_approvals()[0].id, "approve")
    assert [api.wait_for(run).output for run in (waiting, in_flight)] == ["Done.", "Done."]
    assert len(pay.calls) == 1
    assert api.run(tenant_env.agent, session_id=finished.session_id).output == "Still 42 €."
