"""The wheel's service on a real model, which llama.cpp serves over the Messages API."""

import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from app.cli.dev import conda
from app.cli.dev.paths import get_cache_directory
from app.cli.dev.ports import HOST, find_free_port, is_listening
from app.cli.dev.process import Process
from tests.harness import create_http_client
from tests.harness.environment import build_clean_environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = "smollm2"
CONTEXT_WINDOW = 4096


def download_model():
    file = get_cache_directory() / "SmolLM2-135M-Instruct.gguf"
    if not file.exists():
        script = Path(__file__).with_name("convert_model.py")
        subprocess.run([find_uv_bin(), "run", "--script", script, REPOSITORY, file], check=True)
    return file


@pytest.fixture(scope="module")
def llama_url(tmp_path_factory):
    port = find_free_port()
    command = [
        conda.installed("llama.cpp", "llama.cpp * cpu*") / "bin/llama-server",
        *("--model", download_model(), "--alias", MODEL, "--ctx-size", str(CONTEXT_WINDOW)),
        *("--jinja", "--chat-template-file", Path(__file__).with_name("chat_template.jinja")),
        *("--host", HOST, "--port", str(port), "--threads", "1", "--parallel", "1", "--temp", "0"),
    ]
    log = tmp_path_factory.mktemp("llama") / "llama.log"
    env = build_clean_environment() | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    server, url = Process("llama.cpp", command, log=log, env=env), f"http://{HOST}:{port}"
    server.start()
    try:
        with create_http_client() as http:
            server.wait_until(lambda: is_listening(port) and http.get(f"{url}/health").is_success)
        yield url
    finally:
        server.stop()


def test_an_agent_completes_a_tool_loop_and_a_second_turn(stack, llama_url):
    admin = stack.admin
    rates = {"input": 1, "cache_write_5m": 1, "cache_write_1h": 1, "cache_read": 0.1, "output": 2}
    admin.put(f"/v1/admin/prices/{MODEL}", **rates, context_window=CONTEXT_WINDOW)
    admin.put_account(api_key="unused", base_url=llama_url)
    forecasts = {"Oslo": "snowy", "Dublin": "rainy"}
    weather = stack.tools.add("get_weather", lambda call: forecasts[call.json.city])
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    agent = admin.put_agent(
        prompt=admin.put_prompt(text="You report the weather."),
        models=[MODEL],
        tools=[weather.tool(description="Gets the weather in a city.", input_schema=schema)],
        max_tokens=100,
        max_steps=4,
    )
    api = stack.create_client(admin.create_key(admin.put_tenant()).key)

    for city, forecast in forecasts.items():
        run = api.start_run(agent, f"What is the weather in {city}?", session_id="weather")
        run = api.wait_for(run, timeout=300)

        assert (run.status, run.error) == ("completed", None)
        assert weather.calls[-1].json == {"city": city}
        assert forecast in run.output
        assert api.open_events(run).read().text.endswith(run.output)
        last, first = api.calls(run_id=run.id)
        assert (first.outcome, last.outcome) == ("tool_use", "end_turn")
        assert not (first.estimated or last.estimated)
        # llama.cpp reports the prefix that it reuses as a cache read.
        assert last.cache_read_tokens >= first.input_tokens + first.cache_read_tokens - 5 > 0
        assert first.output_tokens > 0
