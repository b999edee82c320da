"""A server on the official Python SDK, over both transports."""

import json
import sys
from pathlib import Path

import pytest

from app.cli.dev.ports import HOST, find_free_port, is_listening
from app.cli.dev.process import Process
from tests.media.samples import run_tool_calls


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "/mcp"), ("sse", "/sse")])
def test_each_result_reaches_the_model_once(tenant_env, api, model, tmp_path, transport, path):
    port = find_free_port()
    command = [sys.executable, Path(__file__).with_name("sdk_server.py"), transport, str(port)]
    server = Process("sdk-server", command, log=tmp_path / "server.log", env={})
    server.start()
    try:
        server.wait_until(lambda: is_listening(port))
        tool = {"type": "mcp", "name": "sdk", "url": f"http://{HOST}:{port}{path}"}
        order, tags, error = run_tool_calls(
            api,
            model,
            tenant_env.put_agent(tools=[tool]),
            ("sdk_get_order", {"id": 7}),
            ("sdk_sort_tags", {"tags": '["b", "a"]'}),
            ("sdk_raise_error", {}),
        )
    finally:
        server.kill()

    assert json.loads(order["content"]) == {"id": 7, "note": None}
    assert tags["content"] == "a\nb"
    assert error["is_error"] and "raise_error" in error["content"]
