"""The per-test account, tenant and agent on a stack."""

from dataclasses import dataclass

from app.simulator.client import SimulatorClient
from tests.harness.api import SCOPES, generate_unique_id

MODEL = "claude-sonnet-5-5"


@dataclass(frozen=True)
class Account:
    id: str
    model: SimulatorClient


class TenantEnv:
    """An account, a tenant and an agent that only this account serves.

    The simulator keeps its cache, buckets, script, call log and bill per API key, so instances on
    one stack are isolated. `api` is the tenant's client, and `model` is the simulator client for
    the account's key.
    """

    def __init__(self, stack, **agent_fields):
        self.stack = stack
        self.admin = stack.admin
        self.account = self.add_account()
        self.model = self.account.model
        self.tenant = self.admin.put_tenant()
        self.api = self.create_client(self.tenant)
        self.agent = self.put_agent(**agent_fields)

    def add_account(self, **fields):
        """Return a new account. It serves the agents that list its id in `accounts`."""
        model = self.stack.provider.for_key()
        return Account(
            self.admin.put_account(api_key=model.key, base_url=model.url, **fields), model
        )

    def put_agent(self, id=None, *, system="You are a helpful assistant.", **fields):
        """Create an agent on this account, or a new version of agent `id`, and return its id."""
        id = id or generate_unique_id("agent")
        if "prompt" not in fields:
            fields["prompt"] = self.admin.put_prompt(id, text=system)
        defaults = {"models": [MODEL], "accounts": [self.account.id]}
        return self.admin.put_agent(id, **defaults | fields)

    def create_client(self, tenant=None, scopes=SCOPES):
        """Return a client with a new key for `tenant` (default: a new tenant)."""
        key = self.admin.create_key(tenant or self.admin.put_tenant(), scopes).key
        return self.stack.create_client(key)
