"""Time every route, console page and command on a large deployment."""

import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from statistics import median

from app.billing.schemas import Rates
from app.cli.dev.process import build_warmloop_command
from app.simulator.client import Reply, tool_use
from bench.context import BenchmarkContext
from bench.metrics import Metric
from bench.seed_data import USER, SeedData, seed_deployment
from bench.warmloop import Warmloop
from tests.console.support import Console
from tests.harness import MODEL, Api, generate_unique_id
from tests.harness.environment import build_clean_environment

NamedOperations = Iterator[tuple[str, Callable[[], object]]]

_UNUSED_URL = "https://nowhere.invalid"  # Stored, but never requested.
_FILTERED_PATHS = (
    *(f"/v1/runs?{query}" for query in ("status=failed", "status=waiting", "q=nowhere")),
    *(f"/v1/{nouns}?{by}=rare" for nouns in ("runs", "sessions") for by in ("user", "agent")),
    "/v1/runs?session_id=long",
    "/v1/usage/calls?window=30d&order=cost",
    "/v1/usage/calls?window=30d&session_id=long",
    "/v1/usage/calls?window=30d&user=rare",
    "/v1/usage/cache?window=30d",
    "/v1/usage/summary?window=30d&group_by=user&top=50",
    "/v1/usage/summary?window=30d&group_by=tenant&interval=day&top=8",
)
_PAGES = (
    *("playground", "runs", "runs?q=nowhere", "runs?status=failed", "approvals", "agents"),
    *("prompts", "usage", "usage?period=30d", "usage?period=30d&by=user", "cache"),
    *("cache?period=30d", "capacity", "planner", "tenants", "tenants/t0", "accounts", "audit"),
)


async def wide(
    bench_context: BenchmarkContext[Warmloop],
    *,
    tenants: int = 1000,
    runs: int = 1_000_000,
    messages: int = 1000,
    files: int = 10_000,
    repeats: int = 3,
    shown: int = 5,
) -> list[Metric]:
    """Routes, console pages and commands on a large deployment: the median and the slowest."""
    seed_data = seed_deployment(
        bench_context.system.stack, tenants=tenants, runs=runs, messages=messages, files=files
    )
    metrics = []
    for kind, times in _time_operations(seed_data, repeats).items():
        metrics.append(Metric(f"**The median of {len(times)} {kind}**: ms", median(times.values())))
        slowest = sorted(times, key=times.__getitem__, reverse=True)[:shown]
        metrics += [Metric(f"{name}: ms", times[name]) for name in slowest]
    return metrics


def _time_operations(seed_data: SeedData, repeats: int) -> dict[str, dict[str, float]]:
    kinds = {
        "reads": _list_reads,
        "actions": _list_actions,
        "settings": _list_settings_changes,
        "pages": _list_pages,
        "commands": _list_commands,
    }
    return {
        kind: {
            name: median(_measure_ms(operation) for _ in range(repeats))
            for name, operation in list_operations(seed_data)
        }
        for kind, list_operations in kinds.items()
    }


def _measure_ms(operation: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    operation()
    return 1000 * (time.perf_counter() - started_at)


def _list_reads(seed_data: SeedData) -> NamedOperations:
    """Yield each GET route, as operator and as tenant. Skip routes that return 403, 404 or 422."""
    tenant_env = seed_data.tenant_env
    ids = {"run_id": seed_data.long_run_id, "session_id": "long"}
    ids |= {"id": tenant_env.agent, "tenant_id": "t0", "account_id": tenant_env.account.id}
    ids |= dict.fromkeys(["digest", "approval_id", "webhook_id"], "none")
    ids |= {"path": "folder1/file1.md", "provider_id": "none", "user": "none"}
    openapi_paths = tenant_env.admin.get("/openapi.json").paths
    for path in (
        *(path for path in openapi_paths if "get" in openapi_paths[path]),
        *_FILTERED_PATHS,
    ):
        url = path.format(**ids)
        if path.startswith(("/v1/files", "/v1/connect")):
            url += f"?user={USER}"
        for role, client in {"operator": tenant_env.admin, "tenant": seed_data.api}.items():
            if client.request("GET", url).status_code not in (403, 404, 422):
                yield f"`{path}` as the {role}", partial(_send_get, client, url)


def _send_get(client: Api, url: str) -> None:
    client.request("GET", url).raise_for_status()


def _list_actions(seed_data: SeedData) -> NamedOperations:
    tenant_env = seed_data.tenant_env
    api = seed_data.api
    file_agent = tenant_env.put_agent(tools=[{"type": "files"}])
    client_tool = {
        "type": "client",
        "name": "ask",
        "input_schema": {"type": "object"},
        "approval": True,
    }
    approval_agent = tenant_env.put_agent(tools=[client_tool])
    user_numbers = count(2)
    tenant_numbers = count(1)

    def execute_run(agent: str = tenant_env.agent, **fields: object) -> None:
        assert api.start_run(agent, wait=True, **fields).status == "completed"

    def search_files() -> None:
        tenant_env.model.script(Reply(content=[tool_use("search_files", {"text": "nowhere"})]))
        execute_run(file_agent, user=USER)

    def erase_session() -> None:
        session_id = generate_unique_id("brief")
        execute_run(session_id=session_id)
        api.delete(f"/v1/sessions/{session_id}")

    def approve_and_answer() -> None:
        tenant_env.model.script(Reply(content=[tool_use("ask")]))
        with api.stream_run(approval_agent) as stream:
            api.decide_approval(stream.read_until("approval.requested").data.approval_id, "approve")
            tool_request = stream.read_until("tool.requested").data
            api.post(
                f"/v1/runs/{tool_request.run_id}/tool-results", tool_use_id=tool_request.tool_use_id
            )
            stream.read_until("run.completed")

    def run_ag_ui_turn() -> None:
        messages = [{"id": "a", "role": "user", "content": "Hello"}]
        turn = {"threadId": generate_unique_id("thread"), "runId": "a", "messages": messages}
        api.request("POST", f"/v1/ag-ui/{tenant_env.agent}", json=turn).raise_for_status()

    yield from {
        "a run": execute_run,
        "a run in the long session": lambda: execute_run(session_id="long"),
        "a run that lists the workspace": lambda: execute_run(file_agent, user=USER),
        "a run that searches the workspace": search_files,
        "a run with an approval and a client tool": approve_and_answer,
        "a run over AG-UI": run_ag_ui_turn,
        "a run, and cancelling it": lambda: api.cancel(api.start_run(tenant_env.agent)),
        "a run, and erasing its session": erase_session,
        "erasing a user of the largest tenant": (
            lambda: api.delete(f"/v1/users/t0-u{next(user_numbers)}/content")
        ),
        "erasing another tenant": (
            lambda: tenant_env.admin.delete(f"/v1/admin/tenants/t{next(tenant_numbers)}/content")
        ),
        "an upload, and deleting it": partial(_put_and_delete, api, f"files/new?user={USER}"),
        "a browser token": partial(api.post, "/v1/tokens", user=USER, agents=[file_agent]),
        "a run's token": partial(api.post, f"/v1/runs/{seed_data.long_run_id}/token"),
        "a preview": partial(
            tenant_env.admin.post, f"/v1/admin/agents/{file_agent}/preview", input="Hello"
        ),
        "a plan": partial(tenant_env.admin.post, "/v1/admin/plan", agent=tenant_env.agent),
    }.items()


def _list_settings_changes(seed_data: SeedData) -> NamedOperations:
    tenant_env = seed_data.tenant_env
    api = seed_data.api
    admin = tenant_env.admin
    oauth = {
        "authorize_url": _UNUSED_URL,
        "token_url": _UNUSED_URL,
        "client_id": "a",
        "hosts": ["a"],
    }

    def rotate_key() -> None:
        keys = "/v1/admin/tenants/t0/keys"
        new_key = admin.post(f"{keys}/{admin.create_key('t0').id}/rotate")
        admin.delete(f"{keys}/{new_key.id}")

    def edit_agent() -> None:
        agent_id = tenant_env.put_agent(tenant_env.put_agent(), system="Be brief.")
        admin.post(f"/v1/admin/agents/{agent_id}/rollback", version=1)
        admin.post(f"/v1/admin/agents/{agent_id}/archive")

    def check_account() -> None:
        path = f"/v1/admin/accounts/{tenant_env.add_account().id}"
        admin.post(f"{path}/check")
        admin.post(f"{path}/resume")
        admin.delete(path)

    def connect_user() -> None:
        api.put("/v1/oauth/providers/a", **oauth)
        api.post(f"/v1/connections/a/link?user={USER}")
        _put_and_delete(api, f"connections/a?user={USER}", access_token="a")
        api.delete("/v1/oauth/providers/a")

    def retry_webhook() -> None:
        api.put("/v1/webhooks/a", url=_UNUSED_URL)
        api.get("/v1/webhooks/a/deliveries")
        api.post("/v1/webhooks/a/retry")
        api.delete("/v1/webhooks/a")

    rates = dict.fromkeys(Rates.model_fields, 1)
    yield from {
        "pricing a model": partial(admin.put, "/v1/admin/prices/claude-new", **rates),
        "making a tenant": admin.put_tenant,
        "making, rotating and revoking a key": rotate_key,
        "making, editing, rolling back and archiving an agent": edit_agent,
        "making, checking, resuming and deleting an account": check_account,
        "making and deleting an OAuth provider and a connection": connect_user,
        "making, retrying and deleting a webhook": retry_webhook,
        "making and deleting a secret": partial(_put_and_delete, api, "secrets/a", value="Secret"),
        "making and deleting an issuer": (
            partial(
                _put_and_delete, api, "issuers/a", issuer=tenant_env.stack.tools.url, audience="a"
            )
        ),
        "a tenant's own settings": partial(api.put, "/v1/settings", cors_origins=[_UNUSED_URL]),
    }.items()


def _put_and_delete(client: Api, path: str, **body: object) -> None:
    client.put(f"/v1/{path}", **body)
    client.delete(f"/v1/{path}")


def _list_pages(seed_data: SeedData) -> NamedOperations:
    admin = seed_data.tenant_env.admin
    console = Console(admin.url)
    with console.http:
        console.post("/console/sign-in", key=admin.key)
        for page in (
            *_PAGES,
            f"runs/{seed_data.long_run_id}",
            f"agents/{seed_data.tenant_env.agent}",
        ):
            name = page if "_" not in page and "-" not in page else page.partition("/")[0] + "/ID"
            yield (
                f"`/console/{name}`",
                lambda page=page: console.http.get(f"/console/{page}").raise_for_status(),
            )


def _list_commands(seed_data: SeedData) -> NamedOperations:
    admin = seed_data.tenant_env.admin
    agent = seed_data.tenant_env.agent
    env = build_clean_environment() | {"WARMLOOP_URL": admin.url, "WARMLOOP_KEY": admin.key}
    for line in (
        "--help",
        "run AGENT Hello --tenant t0",
        "usage --window 30d --by tenant",
        "tenants list",
        "keys list t0",
        "doctor",
        f"plan --agent AGENT --model {MODEL}",
        "apply prompts --no-recursive --dry-run",
    ):
        command = build_warmloop_command(*line.replace("AGENT", agent).split())
        yield (
            f"`warmloop {line}`",
            lambda command=command: subprocess.run(
                command, env=env, check=True, capture_output=True
            ),
        )
