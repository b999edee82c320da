"""The protocol's own reference server, `server-everything`."""

import os

import pytest

from app.cli.dev.ports import HOST, find_free_port, is_listening
from app.cli.dev.process import Process
from tests.harness.npm import find_node, install_npm_package
from tests.media.samples import run_tool_calls
from workers.tools.mcp import SESSION_REOPENED

PACKAGE, VERSION = "@modelcontextprotocol/server-everything", "2026.8.31"

# The server has no bind address option and would listen on every interface.
LOOPBACK_PRELOAD = f"""
const {{ prototype }} = require("node:net").Server, listen = prototype.listen;
prototype.listen = function (port, ready) {{ return listen.call(this, port, "{HOST}", ready); }};
"""


@pytest.fixture(params=[("streamableHttp", "/mcp"), ("sse", "/sse")], ids=["streamable", "sse"])
def reference_server(request, tmp_path):
    transport, path = request.param
    port = find_free_port()
    preload = tmp_path / "loopback.cjs"
    preload.write_text(LOOPBACK_PRELOAD)
    server = Process(
        "server-everything",
        [
            find_node(),
            "--require",
            preload,
            install_npm_package(PACKAGE, VERSION) / "dist/index.js",
            transport,
        ],
        log=tmp_path / "server.log",
        env={"PATH": os.environ["PATH"], "PORT": str(port)},
    )

    def restart():
        server.kill()
        server.start()
        server.wait_until(lambda: is_listening(port))

    try:
        restart()
        yield f"http://{HOST}:{port}{path}", restart
    finally:
        server.kill()


def test_reference_server_tools_work_before_and_after_a_restart(
    tenant_env, api, model, reference_server
):
    url, restart = reference_server
    agent = tenant_env.put_agent(tools=[{"type": "mcp", "name": "all", "url": url}])
    echo = ("all_echo", {"message": "héllo"})
    echoed, total, image, links, slow, weather = run_tool_calls(
        api,
        model,
        agent,
        echo,
        ("all_get-sum", {"a": 2, "b": 3}),
        ("all_get-tiny-image", {}),
        ("all_get-resource-links", {"count": 1}),
        ("all_trigger-long-running-operation", {"duration": 0.1, "steps": 2}),
        ("all_get-structured-content", {"location": "Chicago"}),
        session_id="chat",
    )
    restart()
    (echoed_after_restart,) = run_tool_calls(api, model, agent, echo, session_id="chat")

    names = [tool["name"] for tool in model.calls()[0].request["tools"]]
    assert len(names) > 10 and names == sorted(names)
    assert echoed["content"] == "Echo: héllo"
    assert echoed_after_restart["content"] == f"{SESSION_REOPENED}\nEcho: héllo"
    assert total["content"] == "The sum of 2 and 3 is 5."
    assert [block["type"] for block in image["content"]] == ["text", "image"]
    assert '"type":"resource_link"' in links["content"]
    assert "completed" in slow["content"]
    assert weather["content"].count("temperature") == 1
