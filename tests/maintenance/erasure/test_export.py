"""The export of one user's data."""

import base64
from collections import Counter

from tests.auth.end_users.support import create_backend_client
from tests.cli.conftest import cli  # noqa: F401
from tests.harness import generate_unique_id
from tests.harness.records import parse_json
from tests.harness.replies import start_paused_run
from tests.maintenance.erasure.support import populate_user, put_provider

SECRETS = """
SELECT canary, salt FROM agent_versions v, tenants t WHERE v.id = %s AND t.id = %s
"""


def export_user(client, user, prefix="/v1"):
    response = client.request("GET", f"{prefix}/users/{user}/export").raise_for_status()
    assert response.headers["content-type"] == "application/jsonl"
    return [parse_json(line) for line in response.content.splitlines()]


def test_export_has_all_data_of_exactly_one_user(tenant_env, api, agent, tools):
    text = generate_unique_id("text")
    put_provider(api, tools.add("oauth"))
    run = populate_user(tenant_env, api, "ada/1", text, session_id="chat")
    api.run(agent, "Of another user", user="bob")
    create_backend_client(tenant_env, tenant_env.admin.put_tenant()).run(
        agent, "Of another tenant", user="ada/1"
    )

    records = export_user(api, "ada%2F1")

    messages = api.get("/v1/sessions/chat/messages").data
    assert Counter(record.type for record in records) == {
        **dict.fromkeys(["session", "run", "media", "approval", "file", "connection", "end"], 1),
        "message": len(messages),
        "call": 2,
    }
    last = {record.type: record for record in records}
    assert records[-1] == {"type": "end", "records": len(records) - 1}
    assert last["run"].items() >= run.items()
    assert last["message"] == {"type": "message", "session_id": "chat", **messages[-1]}
    assert last["media"].data == api.get(f"/v1/sessions/chat/media/{last['media'].digest}").data
    assert base64.b64decode(last["file"].data) == text.encode()
    assert last["connection"].keys() == {"type", "provider", "status", "connected_at"}
    assert (
        export_user(tenant_env.admin, "ada%2F1", f"/v1/admin/tenants/{tenant_env.tenant}")
        == records
    )
    entry = api.get("/v1/audit").data[0]
    assert (entry.method, entry.path, entry.status) == ("GET", "/v1/users/ada/1/export", 200)


def test_an_export_has_queued_input_and_neither_the_canary_nor_the_salt(
    stack, tenant_env, api, agent
):
    (secrets,) = stack.sql(SECRETS, [agent, tenant_env.tenant])
    turn = {"user": "ann", "session_id": "chat"}
    tenant_env.model.script(f"Salt: {secrets.salt}")
    api.run(agent, f"{secrets.canary} {secrets.salt}", **turn)
    start_paused_run(tenant_env, **turn)
    api.start_run(agent, f"Queued {secrets.canary}", **turn)

    records = export_user(api, "ann")

    tenant_env.model.release()
    assert [secret for secret in secrets.values() if secret in str(records)] == []
    assert [r for r in records if r.type == "run"][-1].input[0].text == "Queued "


def test_batches_omit_and_repeat_nothing(stack, tenant_env, api):
    add_files = """
    INSERT INTO files (tenant_id, user_id, path, size, content)
    SELECT %s, 'ann', n::text, size, repeat('a', size)::bytea
    FROM generate_series(1, 450) n, LATERAL (SELECT CASE WHEN n %% 150 = 0 THEN 2200000 ELSE 1 END)
        s(size)
    """
    stack.sql(add_files, [tenant_env.tenant])

    *files, _ = export_user(api, "ann")

    assert sorted(int(file.path) for file in files) == list(range(1, 451))


def test_the_command_writes_the_export(cli, tenant_env, api, agent, tmp_path):  # noqa: F811
    api.run(agent, user="..")
    path = tmp_path / "export.jsonl"

    printed = cli(api, "export", "..")
    cli(tenant_env.admin, "export", "..", "--tenant", tenant_env.tenant, "--output", path)

    assert parse_json(printed.stdout.splitlines()[0]).user == ".."
    assert path.read_text() == printed.stdout
    assert "--tenant" in cli(tenant_env.admin, "export", "..").stderr
