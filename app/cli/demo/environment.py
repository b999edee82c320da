"""Create and remove the demo's resources on a service.

The demo's agents list a single account, so they can use no other. That account is reserved, so no
other agent can use it. Resources that the demo did not create are never modified.
"""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from app.cli.client import ApiClient, Json
from app.cli.demo.scenario import Agent, Scenario
from app.cli.dev import ports
from app.cli.dev.process import Process, build_warmloop_command
from app.cli.dev.seed import SIMULATOR_ACCOUNT
from app.cli.errors import CommandError
from app.simulator.client import Limits, Reply, SimulatorClient, filler, text, tool_use

_OWNER_TAG = "Made by warmloop demo."
_INITIAL_BUCKET_FILL = (
    0.08  # Initial bucket level. Full buckets would delay the first stall until near the end.
)


class DemoEnvironment:
    def __init__(self, service: ApiClient, prefix: str) -> None:
        self.scenario = Scenario.load(prefix)
        self._service = service
        self._account_path = f"/v1/admin/accounts/{self.scenario.account}"

    def check_preconditions(self) -> None:
        """Raise, before any change, if the service is remote or the demo's ids are in use."""
        if not self._service.is_local:
            raise CommandError(
                "The demo needs a service on this machine, whose workers can reach its simulator. "
                "Start one with `warmloop dev`."
            )
        account = self._service.get_or_none(self._account_path)
        if conflict := next(self._find_id_conflicts(account), None):
            raise CommandError(
                f"The {conflict} is not the demo's own. Choose other ids with --prefix."
            )
        if account and ports.is_listening(urlsplit(account["base_url"]).port or 0):
            raise CommandError("Another demo is running. Wait for it, or choose another --prefix.")

    def has_real_accounts(self) -> bool:
        return any(
            account["id"] != SIMULATOR_ACCOUNT and account["organization"] != _OWNER_TAG
            for account in self._service.paginate("/v1/admin/accounts")
        )

    @contextmanager
    def provision(self) -> Iterator[SimulatorClient]:
        """Create the resources. Tenants, runs and costs remain afterwards, for the console."""
        send = self._service.send
        with self._run_simulator() as simulator, ExitStack() as cleanup:
            account = {"api_key": "simulated", "base_url": simulator.url, "reserved": True}
            # Configure the limits, so that the first calls need not wait for rate-limit headers.
            send(
                "PUT",
                self._account_path,
                account | {"organization": _OWNER_TAG, "limits": self.scenario.limits},
            )
            cleanup.callback(send, "DELETE", self._account_path)
            for agent in self.scenario.agents:
                for kind, body in self._build_definitions(agent, simulator.url).items():
                    send("PUT", f"/v1/admin/{kind}/{agent.id}", body)
                    cleanup.callback(send, "POST", f"/v1/admin/{kind}/{agent.id}/archive")
            for tenant in self.scenario.tenants:
                settings = {"weight": tenant.weight, "simulated": True}
                send("PUT", f"/v1/admin/tenants/{tenant.id}", settings)
            yield simulator

    def _find_id_conflicts(self, account: Json | None) -> Iterator[str]:
        get_or_none = self._service.get_or_none
        if account and account["organization"] != _OWNER_TAG:
            yield f"account '{account['id']}'"
        for agent in self.scenario.agents:
            for kind, field in ("prompt", "text"), ("agent", "description"):
                existing = get_or_none(f"/v1/admin/{kind}s/{agent.id}")
                if existing and _OWNER_TAG not in existing["spec"][field]:
                    yield f"{kind} '{agent.id}'"
        for tenant in self.scenario.tenants:
            # Marking a tenant as simulated would hide its real costs.
            if self._has_other_calls(tenant.id):
                yield f"tenant '{tenant.id}'"
            # The demo creates no keys. A tenant's own agent would shadow the shared agent.
            if (keys := get_or_none(f"/v1/admin/tenants/{tenant.id}/keys")) is not None:
                agents = self._service.impersonate(tenant.id).paginate("/v1/agents")
                if keys["data"] or not all(agent["shared"] for agent in agents):
                    yield f"tenant '{tenant.id}'"

    def _has_other_calls(self, tenant_id: str) -> bool:
        query = {"tenant": tenant_id, "group_by": "account", "from": "1970-01-01"}
        groups = self._service.get("/v1/usage/summary", **query)["groups"]
        return any(group["key"] != self.scenario.account for group in groups)

    def _build_definitions(self, agent: Agent, simulator_url: str) -> dict[str, Json]:
        padding = f"{_OWNER_TAG} The rest pads it to a real size.\n\n{filler(agent.prompt_tokens)}"
        tools = [
            {
                "type": "client",
                "name": name,
                "input_schema": {"type": "object"},
                "timeout_seconds": 30,
            }
            for name in dict.fromkeys(step.tool for step in agent.steps)
        ]
        return {
            "prompts": {"text": f"{agent.prompt}\n\n{padding}"},
            "agents": {
                # Create a version per simulator, or its cold cache would be reported as a cache
                # miss.
                "description": f"{_OWNER_TAG} It runs on {simulator_url}.",
                "prompt": agent.id,
                "models": [agent.model],
                "accounts": [self.scenario.account],
                "tools": tools,
            },
        }

    @contextmanager
    def _run_simulator(self) -> Iterator[SimulatorClient]:
        port, limits = ports.find_free_port(), self.scenario.limits
        with tempfile.TemporaryDirectory() as directory, ExitStack() as cleanup:
            command = build_warmloop_command("simulator", "--port", port, "--delay", "0.4")
            process = Process("The simulator", command, log=Path(directory) / "simulator.log")
            cleanup.callback(process.kill)
            process.start()
            process.wait_until(lambda: ports.is_listening(port))
            with closing(SimulatorClient(f"http://{ports.HOST}:{port}")) as simulator:
                per_minute = {f"{bucket}_per_minute": limit for bucket, limit in limits.items()}
                simulator.set_limits(
                    Limits.model_validate(per_minute | {"fill": _INITIAL_BUCKET_FILL})
                )
                for agent in self.scenario.agents:
                    _script_agent_replies(simulator, agent)
                yield simulator


def _script_agent_replies(simulator: SimulatorClient, agent: Agent) -> None:
    """Script each reply to match on the previous reply's text.

    The simulator uses the first step that matches, so the steps are queued in reverse order.
    """
    match_texts = [agent.prompt, *(step.say for step in agent.steps)]
    replies = [[text(step.say), tool_use(step.tool, step.input)] for step in agent.steps]
    replies.append([text(agent.answer)])
    for match_text, content in reversed(list(zip(match_texts, replies, strict=True))):
        simulator.script(Reply(content=content, times=None), match=match_text)
