"""Seed a deployment with a month of data, by copying one real run."""

from dataclasses import dataclass
from typing import get_args

from app.auth.caller import Scope
from app.simulator.client import Settings
from bench.ledger import fill_ledger
from tests.harness import Api, Stack, TenantEnv

USER = "t0-u1"

_COPY_TENANTS = """
INSERT INTO tenants SELECT copy.* FROM tenants, generate_series(1, %(count)s - 1) n,
    json_populate_record(tenants, json_build_object('id', 't' || n)) copy
WHERE tenants.id = 't0'
"""

# A fifth of the runs belong to the first tenant, and one in a thousand has failed.
_COPY_RUNS = """
WITH made AS (
    SELECT n, 't' || CASE WHEN n %% 5 = 0 THEN 0 ELSE abs(hashint8(n)) %% %(tenants)s END AS tenant,
           now() - (1.001 - n::float / %(count)s) * interval '30 days' AS at
    FROM generate_series(1::bigint, %(count)s) n
), new_sessions AS (
    INSERT INTO sessions OVERRIDING SYSTEM VALUE SELECT copy.* FROM sessions, made,
        json_populate_record(sessions, json_build_object(
            'pk', -n, 'id', 'ses_' || n, 'tenant_id', tenant, 'refresh_at', NULL,
            'user_id', tenant || '-u' || n / 5 %% 50, 'updated_at', at)) copy
    WHERE sessions.id = %(session)s
)
INSERT INTO runs SELECT copy.* FROM runs, made,
    CAST(extract(epoch FROM at) * 1e6 AS bigint) microseconds,
    json_populate_record(runs, json_build_object(
        'id', 'run_' || lpad(to_hex(microseconds), 14, '0') || lpad(n::text, 14, '0'),
        'tenant_id', tenant, 'user_id', tenant || '-u' || n / 5 %% 50, 'session_pk', -n,
        'session_id', 'ses_' || n, 'title', 'Question ' || n, 'created_at', at, 'finished_at', at,
        'status', CASE WHEN n %% 1000 = 0 THEN 'failed' ELSE status END,
        'output', CASE WHEN n %% 1000 > 0 THEN output END)) copy
WHERE runs.id = %(run)s
"""

# In the replica role, Postgres checks no foreign keys. The template run's rows are materialized
# first, or the query plan could rescan the growing table for each copy.
_COPY_MESSAGES_AND_EVENTS = """
SET LOCAL session_replication_role = replica;
WITH model AS MATERIALIZED (SELECT * FROM messages WHERE run_id = '{run}')
INSERT INTO messages SELECT runs.session_pk, seq, id, kind, content, runs.created_at
FROM runs, model WHERE runs.session_pk < 0 ORDER BY 1, 2;
WITH model AS MATERIALIZED (SELECT * FROM events WHERE run_id = '{run}')
INSERT INTO events SELECT id, seq, name, data, created_at
FROM runs, model WHERE session_pk < 0 ORDER BY 1, 2
"""

_INSERT_FILES = """
INSERT INTO files (tenant_id, user_id, path, size, content)
SELECT 't0', %(user)s, 'folder' || n %% 100 || '/file' || n || '.md', 2048,
       convert_to(repeat(md5(n::text), 64), 'utf8')
FROM generate_series(1, %(count)s) n
"""


@dataclass(frozen=True)
class SeedData:
    tenant_env: TenantEnv
    api: Api
    """A client of the largest tenant, with every scope."""
    long_run_id: str
    """The id of the run that created the session `long`."""


def seed_deployment(
    stack: Stack, *, tenants: int, runs: int, messages: int, files: int
) -> SeedData:
    tenant_env = stack.create_tenant_env(tools=[stack.tools.add().tool()], max_steps=messages)
    api = tenant_env.create_client(stack.admin.put_tenant("t0"), get_args(Scope))
    tenant_env.model.configure(Settings(tool_calls=messages // 2 - 1, thinking_tokens=0))
    long_run = api.wait_for(api.start_run(tenant_env.agent, session_id="long"), timeout=600)
    tenant_env.model.configure(Settings(tool_calls=0))
    template_run = api.run(tenant_env.agent)

    stack.sql(_COPY_TENANTS, {"count": tenants})
    stack.sql(
        _COPY_RUNS,
        {
            "count": runs,
            "tenants": tenants,
            "run": template_run.id,
            "session": template_run.session_id,
        },
    )
    stack.sql(_COPY_MESSAGES_AND_EVENTS.format(run=template_run.id))
    stack.sql(_INSERT_FILES, {"count": files, "user": USER})
    fill_ledger(stack, calls=3 * runs, days=30, tenants=tenants, users=50)
    return SeedData(tenant_env, api, long_run.id)
