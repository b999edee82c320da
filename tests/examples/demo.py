"""Starts an example's demo server and applies its definition files."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from app.cli.dev.ports import HOST, find_free_port, is_listening
from app.cli.dev.process import Process, build_warmloop_command
from tests.harness.environment import build_clean_environment

EXAMPLES = Path(__file__).parents[2] / "prompts" / "examples"


@contextmanager
def start_example(tenant_env, directory, script, default_port):
    """Start `script`, apply its example, and yield the server's URL.

    The applied copy differs only in the tool server's port and the provider account.
    """
    script = EXAMPLES / script
    port = find_free_port()
    env = build_clean_environment()
    server = Process(
        script.stem, [sys.executable, script, str(port)], log=directory / "log", env=env
    )
    example_copy = shutil.copytree(script.parent, directory / "example")
    for agent in example_copy.glob("*.yaml"):
        text = agent.read_text().replace(f":{default_port}/", f":{port}/")
        agent.write_text(f"{text}accounts: [{tenant_env.account.id}]\n")
    try:
        server.start()
        server.wait_until(lambda: is_listening(port))
        command = build_warmloop_command(
            "apply", example_copy, "--url", tenant_env.admin.url, "--key", tenant_env.admin.key
        )
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        yield f"http://{HOST}:{port}"
    finally:
        server.kill()


def get_hit_percentages(api, run):
    """Return the percentage of each step's input tokens that was read from the cache."""
    usages = [
        event.data.usage for event in api.open_events(run).read().filter_by_name("step.completed")
    ]
    return [
        100 * u.cache_read_tokens // (u.input_tokens + u.cache_read_tokens + u.cache_write_tokens)
        for u in usages
    ]
