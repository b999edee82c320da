"""Rewrite `data/` by running the release: `python -m tests.upgrade.regenerate CHECKOUT`.

CHECKOUT is a checkout of commit 4365353 in which `make install` has run. The API and the worker
are the release's. The simulator is this checkout's, so that it accepts the stored signatures.
"""

import argparse
import io
from datetime import UTC, datetime, timedelta
from pathlib import Path

from PIL import Image
from yarl import URL

from app.simulator.client import Reply, Settings, filler, redacted_thinking, thinking, tool_use
from tests.console.support import Console
from tests.harness import MODEL, Stack, create_http_client, wait_until
from tests.harness.replies import build_paused_reply
from tests.media.samples import encode_base64
from tests.tools.mcp_client.mock import MockServer
from tests.upgrade.sessions import find_calls, format_label
from tests.upgrade.snapshot import SETTINGS, get_origins, save_snapshot

RELEASE_SCOPES = [
    *("runs:write", "runs:read", "usage:read", "agents:write", "approvals:write", "content:erase"),
    *("tokens:write", "connections:write", "files:read", "files:write", "settings:write"),
]
PROMPT = "You are the support agent of a bicycle shop. Answer briefly, and check each order. " * 40
OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {"urgent": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["urgent", "reason"],
    "additionalProperties": False,
}

# Tokens and links carry their expiry inside the ciphertext, where the test cannot shift it. So they
# come from an API replica whose clock is a century ahead.
RUN_WITH_FUTURE_CLOCK = """
from datetime import UTC, datetime, timedelta
from app import cli, clock
clock.now = lambda: datetime.now(UTC) + timedelta(days=36500)
cli.main()
"""


class Recorder:
    """Drives the release through its API, and records what its clients would store."""

    def __init__(self, stack, mcp_server):
        self.stack = stack
        self.mcp_server = mcp_server
        self.admin = stack.admin
        self.model = stack.provider.for_key("sk-sim-main")
        self.model.configure(Settings(record_requests=True))
        self.credentials = {}
        self.runs = {}
        self.requests = {}

    def create_accounts(self):
        url = self.model.url
        self.admin.put_account("main", api_key=self.model.key, base_url=url)
        self.admin.put_account("revoked", api_key="sk-sim-revoked", base_url=url, reserved=True)
        self.stack.provider.for_key("sk-sim-revoked").configure(Settings(revoked=True))
        aws = {"region": "us-east-1", "inference_profile": "us"}
        aws |= {"access_key_id": "AKIAUPGRADE", "secret_access_key": "aws-secret"}
        limits = {"tokens": 2_000_000}
        self.admin.put_account(
            "aws", kind="bedrock", aws=aws, base_url=url, limits=limits, reserved=True
        )
        rates = {"input": 3, "cache_write_5m": 4, "cache_write_1h": 6, "cache_read": 1, "output": 7}
        self.admin.put("/v1/admin/prices/claude-haiku-5-5", **rates)

    def create_tenants(self):
        self.admin.put_tenant("acme", weight=2, monthly_budget_usd=500)
        self.admin.put_tenant("globex")
        for name, tenant in (("key", "acme"), ("other_tenant_key", "globex")):
            self.credentials[name] = self.admin.create_key(tenant, RELEASE_SCOPES, name=name).key
        self.credentials["read_only_key"] = self.admin.create_key("acme", ["runs:read"]).key
        revoked = self.admin.create_key("acme")
        self.admin.delete(f"/v1/admin/tenants/acme/keys/{revoked.id}")
        self.credentials["revoked_key"] = revoked.key
        self.api = self.stack.create_client(self.credentials["key"])

    def configure_tenant(self):
        api, tools = self.api, self.stack.tools
        api.put("/v1/settings", cors_origins=["https://app.example.com"])
        self.admin.put("/v1/secrets/shop", value="operator-secret")
        api.put("/v1/secrets/shop", value="tenant-secret")
        api.put("/v1/issuers/login", issuer=tools.url, audience="warmloop", agents=["support"])
        api.put(
            "/v1/oauth/providers/calendar",
            authorize_url="https://accounts.example.com/authorize",
            token_url=f"{tools.url}/token",
            client_id="client",
            client_secret="client-secret",
            auth_method="client_secret_post",
            hosts=[URL(tools.url).authority],
        )
        api.put("/v1/connections/calendar?user=ada", access_token="ada-access")
        stale = {"access_token": "bob-access", "refresh_token": "bob-refresh", "expires_in": 1}
        api.put("/v1/connections/calendar?user=bob", **stale)
        api.call("PUT", "/v1/files/notes/plan.md?user=ada", content="Étape 1\r\n".encode())
        api.call("PUT", "/v1/files/bytes.bin?user=ada", content=bytes(range(256)))
        webhook = tools.add("webhook", path="/webhook", status=500)
        events = ["run.failed", "approval.requested"]
        saved = api.put("/v1/webhooks/desk", url=webhook.url, events=events)
        self.credentials["webhook_secret"] = saved.secret

    def create_agents(self):
        tools = self.stack.tools
        self.lookup = tools.add("lookup", "In stock.", path="/lookup")
        self.charge = tools.add("charge", path="/charge", hang=True)
        headers = {"X-Shop": "{secret.shop}", "X-Tenant-Shop": "{tenant_secret.shop}"}
        lookup = self.lookup.tool(headers=headers, effect="read")
        refund = tools.add("refund", path="/refund").tool(approval={"when": "input.usd > 100"})
        calendar = tools.add("calendar", path="/calendar").tool(connection="calendar")
        pick = {"type": "client", "name": "pick", "input_schema": {"type": "object"}}
        check = {"type": "agent", "name": "check", "description": "Checks.", "agent": "checker"}
        search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
        all_tool_types = [
            *(lookup, pick, check, {"type": "clock"}, {"type": "files"}),
            self.mcp_server.tool(include=["echo"]),
            {"type": "server", "definition": search},
        ]

        self.admin.put_prompt("shop", text=PROMPT)
        shared = {"prompt": "shop", "models": [MODEL], "thinking": {"type": "adaptive"}}
        pinned = shared | {"cache_lifetime": "5m"}
        self.admin.put_agent("checker", **pinned, tools=[pick])
        self.admin.put_agent("support", **shared, tools=all_tool_types, effort="medium")
        self.admin.put_agent(
            "orders", **pinned, tools=[lookup, refund, calendar, self.charge.tool(), pick, check]
        )
        self.admin.put_agent("compacting", **pinned, tools=[lookup], compact_at_tokens=3000)
        self.admin.put_agent("triage", **pinned, output_schema=OUTPUT_SCHEMA)
        self.admin.put_agent("on-revoked", **shared, accounts=["revoked"])
        self.admin.put_agent("on-aws", **shared, accounts=["aws"])
        self.admin.put_agent("repriced", prompt="shop", models=["claude-haiku-5-5"])
        self.api.put("/v1/agents/own", **pinned, tools=[self.lookup.tool()])

    def start_run(self, name, agent, *replies, media=(), **fields):
        """Start a run in the session `name`, with `replies` as the model's script."""
        self.model.script(*replies)
        blocks = [*media, {"type": "text", "text": f"{format_label(name)} Où est ma commande ?"}]
        run = self.api.start_run(agent, blocks, session_id=name, **fields)
        self.runs[name] = run.id
        return run

    def run_until(self, status, name, agent, *replies, **fields):
        self.api.wait_for(self.start_run(name, agent, *replies, **fields), status)
        self.keep_last_request(name)

    def keep_last_request(self, name):
        self.requests[name] = find_calls(self.model, name)[-1].request

    def finish_runs(self):
        uses = [
            thinking("Check each source."),
            redacted_thinking(),
            tool_use("lookup", {"z": 1.5, "a": "é\n"}),
            tool_use("current_time"),
            tool_use("read_file", {"path": "notes/plan.md"}),
            tool_use("mock_echo"),
        ]
        final_reply = Reply(content=[thinking("It has shipped."), "Shipped."])
        fields = {"user": "ada", "context": "Gold customer", "variables": {"page": "/orders"}}
        media = [create_media_block("PNG"), create_media_block("PDF")]
        self.run_until(
            "completed", "chat", "support", Reply(content=uses), final_reply, media=media, **fields
        )
        self.run_until("completed", "own", "own", call_tool("lookup"), final_reply)
        structured_output = '{"urgent": true, "reason": "Brakes"}'
        self.run_until("completed", "structured", "triage", structured_output)

        self.run_until("completed", "excluded", "orders", call_tool("lookup"), final_reply)
        self.model.script(Reply(content="", stop_reason="refusal"))
        refused_run = self.api.run("orders", "An excluded question", session_id="excluded")
        assert refused_run.error.code == "refused", refused_run
        self.run_until("completed", "excluded", "orders", final_reply)

        summary = f"{format_label('compacted')} One lookup so far."
        self.model.script(summary, match="is about to be shortened")
        self.lookup.enqueue_response(filler(2500))
        replies = [call_tool("lookup")] * 3
        self.run_until("completed", "compacted", "compacting", *replies, final_reply)
        assert "compaction" in {call.purpose for call in self.api.calls(session_id="compacted")}

        assert self.api.run("on-aws").status == "completed"
        assert self.api.run("on-revoked").error.code == "provider_unauthorized"
        other_tenant = self.stack.create_client(self.credentials["other_tenant_key"])
        assert other_tenant.run("repriced").status == "completed"
        self.admin.put_tenant("globex", monthly_budget_usd=0.001)

    def roll_up_ledger(self):
        """Backdate the calls so far, so that the worker sums them into rollups as it starts."""
        self.stack.workers[0].stop()
        self.stack.sql(
            "UPDATE calls SET started_at = started_at - interval '3 days',"
            " ended_at = ended_at - interval '3 days'; DELETE FROM rollup_progress"
        )
        self.stack.workers[0].restart()
        progress = "SELECT FROM rollup_progress WHERE rolled_until > now() - interval '2 hours'"
        wait_until(lambda: self.stack.sql(f"SELECT EXISTS ({progress})")[0].exists)

    def leave_runs_unfinished(self):
        self.run_until("waiting", "approval", "orders", call_tool("refund", usd=250))
        self.run_until("waiting", "client-tool", "orders", call_tool("pick"))
        self.run_until("waiting", "connection", "orders", call_tool("calendar"), user="fay")

        task = f"{format_label('child')} Check the address."
        replies = call_tool("check", task=task), call_tool("pick")
        with self.api.open_events(self.start_run("parent", "orders", *replies)) as events:
            events.read_until("agent.waiting")
        self.keep_last_request("parent")
        self.keep_last_request("child")

        self.start_run("tool-in-flight", "orders", call_tool("charge"))
        self.charge.wait_for_calls()
        self.keep_last_request("tool-in-flight")
        run = self.start_run(
            "call-in-flight", "orders", call_tool("lookup"), build_paused_reply("Lost")
        )
        with self.api.open_events(run) as events:
            events.read_until("text.delta")
        self.keep_last_request("call-in-flight")

        self.stack.workers[0].kill()
        self.start_run("queued", "orders", media=[create_media_block("PNG")], context="New here")
        body = {"agent": "orders", "input": "Once only", "user": "ada", "variables": {"n": 1}}
        self.idempotent_request = {"json": body, "headers": {"Idempotency-Key": "order-17"}}
        self.runs["idempotent"] = self.api.call("POST", "/v1/runs", **self.idempotent_request).id

    def mint_credentials(self):
        self.stack.command = [self.stack.command[0], "-P", "-c", RUN_WITH_FUTURE_CLOCK]
        replica = self.stack.add_api()
        api, admin = self.api.with_replica(replica), self.admin.with_replica(replica)
        console = Console(replica.url)
        console.post("/console/sign-in", key=api.key)
        self.credentials |= {
            "user_token": api.post("/v1/tokens", user="ada", agents=["support"]).token,
            "run_token": api.post(f"/v1/runs/{self.runs['chat']}/token").token,
            "operator_token": admin.post("/v1/admin/tenants/acme/tokens").token,
            "expired_token": self.api.post(
                "/v1/tokens", user="ada", agents=["support"], ttl_seconds=1
            ).token,
            "console_cookies": dict(console.http.cookies),
        }

        # One OAuth connection is left at each stage: the link, the consent, the confirmation.
        def create_link(user):
            return URL(api.post(f"/v1/connections/calendar/link?user={user}").url).path_qs

        def open_link(browser, user):
            redirect = browser.get(replica.url + create_link(user))
            state = URL(redirect.headers["location"]).query["state"]
            return f"/v1/oauth/callback/acme/calendar?code={user}-code&state={state}"

        self.credentials["oauth_link"] = create_link("cat")
        with create_http_client() as browser:
            self.credentials["oauth_callback"] = open_link(browser, "dan")
            self.credentials["oauth_cookies"] = dict(browser.cookies)
            page = browser.get(replica.url + open_link(browser, "eve"))
            self.credentials["oauth_confirmation"] = page.text.split()[-1]

    def collect_clients(self):
        stopped_at = datetime.now(UTC)
        period = f"from={stopped_at - timedelta(days=30):%F}&to={stopped_at:%FT%T.%f}"
        tenant_paths = [
            *("/v1/me", "/v1/settings", "/v1/secrets", "/v1/issuers", "/v1/oauth/providers"),
            *("/v1/connections?user=ada", "/v1/files?user=ada", "/v1/approvals", "/v1/webhooks"),
            *("/v1/webhooks/desk/deliveries", "/v1/agents/own", "/v1/runs", "/v1/sessions"),
            *("/v1/sessions/chat/messages", "/v1/sessions/excluded/messages", "/v1/audit?limit=5"),
        ]
        operator_paths = [
            *("/v1/admin/tenants", "/v1/admin/tenants/acme/keys", "/v1/admin/accounts"),
            *("/v1/admin/agents/support", "/v1/admin/agents/triage"),
            f"/v1/usage/summary?{period}&group_by=tenant,model",
            f"/v1/usage/summary?{period}&group_by=agent,purpose",
            f"/v1/usage/summary?{period}&group_by=user",
            f"/v1/usage/calls?{period}&order=cost&limit=3",
        ]
        return {
            "stopped_at": stopped_at.isoformat(),
            "credentials": self.credentials,
            "runs": self.runs,
            "idempotent_request": self.idempotent_request,
            "tenant_responses": {path: self.api.get(path) for path in tenant_paths},
            "operator_responses": {path: self.admin.get(path) for path in operator_paths},
            "model_requests": self.requests,
        }


def call_tool(name, **arguments):
    return Reply(content=[thinking(f"Use {name}."), tool_use(name, arguments)])


def create_media_block(file_format):
    file = io.BytesIO()
    Image.new("1", (16, 16)).save(file, file_format)
    kinds = {"PNG": ("image", "image/png"), "PDF": ("document", "application/pdf")}
    block_type, media_type = kinds[file_format]
    source = {"type": "base64", "media_type": media_type, "data": encode_base64(file.getvalue())}
    return {"type": block_type, "source": source}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    python = parser.parse_args().checkout.absolute() / ".venv/bin/python"
    command = [python, "-P", "-m", "app"]
    stack = Stack(command=command, durable=False, PYTHONDONTWRITEBYTECODE=1, **SETTINGS)
    with stack, MockServer() as mcp_server:
        recorder = Recorder(stack, mcp_server)
        recorder.create_accounts()
        recorder.create_tenants()
        recorder.configure_tenant()
        recorder.create_agents()
        recorder.finish_runs()
        recorder.roll_up_ledger()
        recorder.leave_runs_unfinished()
        recorder.mint_credentials()
        save_snapshot(stack, get_origins(stack, mcp_server), recorder.collect_clients())


if __name__ == "__main__":
    main()
