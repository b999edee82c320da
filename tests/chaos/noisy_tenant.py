"""A tenant that starts bursts of runs with a slow tool, enough to fill every slot."""

import random
from concurrent.futures import ThreadPoolExecutor

from app.simulator.client import Settings, filler
from tests.chaos.clients import Client
from tests.chaos.workload import Conversation, Turn

_TOOL_SECONDS = 8
_INPUT_TOKENS = 5000
_CLIENT_COUNT = 4


class NoisyTenant:
    def __init__(self, stack, burst_size):
        slow_tool = stack.tools.add("export", delay=_TOOL_SECONDS)
        self.tenant_env = stack.create_tenant_env(tools=[slow_tool.tool(effect="read")])
        self.tenant_env.model.configure(Settings(tool_calls=1, record_requests=False))
        self.conversations = []
        self._burst_size = burst_size

    def start_burst(self):
        """Return once the runs are accepted. Their streams are not read."""
        context = filler(_INPUT_TOKENS)
        first_index = len(self.conversations)
        for index in range(first_index, first_index + self._burst_size):
            turns = [Turn(f"[noisy-{index}]", context=context)]
            self.conversations.append(
                Conversation(
                    f"noisy-{index}", self.tenant_env, turns, True, random.Random(index), None
                )
            )
        with ThreadPoolExecutor(_CLIENT_COUNT) as pool:
            list(pool.map(Client.send_turns, map(Client, self.conversations[first_index:])))
