"""A benchmark fails for a system that skips part of the work."""

import asyncio
import time
from dataclasses import replace

import pytest

from app.simulator.client import launch
from bench.context import BenchmarkContext, IncompleteRunsError, build_first_turns
from bench.reference import run_reference
from bench.system import Event
from tests.harness import ToolServer


class FaultySystem:
    """Makes the model calls of a run, with one `defect`."""

    def __init__(self, provider, defect):
        self.provider = provider
        self.defect = defect

    async def define(self, agents, tenants):
        self.agent, _ = agents
        return ["measured", "duplicate"]

    async def run(self, agent, turn):
        if agent == "measured":
            account = self.provider.for_key(self.agent.accounts[0].api_key)
            sends_less = self.defect == "sends less"
            sent = replace(self.agent, prompt="Brief.") if sends_less else self.agent
            for _ in range(2 if self.defect == "calls twice" else 1):
                text = run_reference(account, sent, turn.input, "").text
            yield Event("text", time.time(), text=text[:-1] if self.defect == "truncates" else text)
        failed = agent == "measured" and self.defect == "fails"
        yield Event("failed" if failed else "completed", time.time())


@pytest.fixture(scope="module")
def provider():
    with launch() as provider:
        yield provider


@pytest.mark.parametrize(
    ("defect", "expected_message"),
    [
        ("fails", "did not complete"),
        ("truncates", "the wrong text"),
        ("calls twice", "2 model calls"),
        ("sends less", "was not sent"),
    ],
)
def test_defect_is_detected(provider, defect, expected_message):
    async def measure(tools):
        agent = await BenchmarkContext(
            FaultySystem(provider, defect), provider, tools
        ).create_agent(calls=1)
        agent.verify_runs(await agent.run_concurrently(build_first_turns(1)))

    with ToolServer() as tools, pytest.raises(IncompleteRunsError, match=expected_message):
        asyncio.run(measure(tools))
