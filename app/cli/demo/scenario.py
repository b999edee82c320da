"""Load the demo's tenants and agents from `scenario.yaml`."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel


class Step(BaseModel):
    say: str
    tool: str
    input: dict[str, Any]
    row: str
    rows: int

    def build_result(self) -> str:
        return "\n".join(self.row.format(n=index + 1) for index in range(self.rows))


class Agent(BaseModel):
    id: str
    model: str
    prompt: str
    prompt_tokens: int
    questions: list[str]
    steps: list[Step] = []
    answer: str


class Tenant(BaseModel):
    id: str
    weight: int
    users: int
    pause_seconds: float
    """The mean delay between a user's runs."""
    agents: list[str]
    joins_at: float = 0
    """The tenant's start time, as a fraction of the demo's duration."""


class Scenario(BaseModel):
    account: str
    limits: dict[str, int]
    tenants: list[Tenant]
    agents: list[Agent]

    @classmethod
    def load(cls, prefix: str) -> Scenario:
        fields = yaml.safe_load(Path(__file__).with_name("scenario.yaml").read_bytes())
        scenario = cls(account=f"{prefix}-simulator", **fields)
        for agent in scenario.agents:
            agent.id = f"{prefix}-{agent.id}"
        for tenant in scenario.tenants:
            tenant.id = f"{prefix}-{tenant.id}"
            tenant.agents = [f"{prefix}-{agent}" for agent in tenant.agents]
        return scenario
