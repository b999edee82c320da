"""Runs the real AG-UI client in a Node.js subprocess."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness import generate_unique_id
from tests.harness.npm import find_node, install_npm_package
from tests.harness.records import parse_json

CLIENT_TOOL = {"type": "client", "name": "pick", "input_schema": {"type": "object"}}


class Frontend:
    def __init__(self, process):
        self._process = process

    def run(self, *, expect_error=False, **command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        result = parse_json(self._process.stdout.readline())
        assert (result.error is not None) == expect_error, result.error
        return result

    def send_message(self, content="Hello", **command):
        return self.run(
            add=[{"id": generate_unique_id("m"), "role": "user", "content": content}], **command
        )

    def resume(self, result, **entry):
        return self.run(
            resume=[{"interruptId": interrupt.id, **entry} for interrupt in result.interrupts]
        )


@pytest.fixture
def frontend():
    library = install_npm_package("@ag-ui/client", "1.0.7") / "dist/index.mjs"
    with ExitStack() as cleanup:

        def start(api, agent, headers=None):
            script = Path(__file__).with_name("client.mjs")
            command = [find_node(), script, library, f"{api.url}/v1/ag-ui/{agent}", api.key]
            command.append(json.dumps(headers or {}))
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = cleanup.enter_context(subprocess.Popen(command, **pipes))
            cleanup.callback(process.kill)
            return Frontend(process)

        yield start


def summarize_messages(result):
    def list_tool_calls(message):
        return [
            (c.function.name, parse_json(c.function.arguments))
            for c in message.get("toolCalls", [])
        ]

    messages = (message for message in result.messages if message.role != "activity")
    return [(m.role, m.get("content") or "", *list_tool_calls(m)) for m in messages]
