"""Run an agent directly against the simulator, to get the expected prompt size and text."""

from typing import NamedTuple

import httpx2

from app.simulator.client import SimulatorClient
from bench.log import CallLog
from bench.system import TOOL, Agent


class Reference(NamedTuple):
    text: str
    """The concatenated text of all replies."""
    final_context: int


def run_reference(
    account: SimulatorClient, agent: Agent, user_input: str, tool_output: str
) -> Reference:
    """`account` must be unused, and have the same reply settings as the agent's accounts."""
    messages: list[dict[str, object]] = [{"role": "user", "content": user_input}]
    request = {"model": agent.models[0], "max_tokens": 8192, "system": agent.prompt}
    headers = {"x-api-key": account.key or "", "anthropic-version": "2023-06-01"}
    text = ""
    with httpx2.Client(base_url=account.url, headers=headers, timeout=60, trust_env=False) as http:
        while True:
            body = request | {"tools": [TOOL], "messages": messages}
            blocks = http.post("/v1/messages", json=body).raise_for_status().json()["content"]
            text += "".join(block["text"] for block in blocks if block["type"] == "text")
            if blocks[-1]["type"] != "tool_use":
                return Reference(text, CallLog(account.calls()).final_context_tokens)
            tool_result = {
                "type": "tool_result",
                "tool_use_id": blocks[-1]["id"],
                "content": tool_output,
            }
            messages.append({"role": "assistant", "content": blocks})
            messages.append({"role": "user", "content": [tool_result]})
