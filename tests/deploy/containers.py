"""Runs a deployment file's commands as local processes, so no container engine is required."""

import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg

from app.cli.dev.ports import HOST, find_free_port
from app.cli.dev.process import Process
from tests.harness import Service, wait_until
from tests.harness.invariants import assert_run_invariants, get_cost_records
from tests.harness.replies import build_paused_reply, build_tool_use_reply

ROOT = Path(__file__).parents[2]


def get_documented_block(text):
    """Return the only code block in docs/deployment.md that contains `text`."""
    page = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```\w+\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    (block,) = (block for block in blocks if text in block)
    return block


def drop_schema(database_url):
    """Drop the migrated schema that a stack's database starts with."""
    with psycopg.connect(database_url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


class Containers(ExitStack):
    """Runs commands in an isolated environment, and kills them on exit.

    `bin_directory` is the image's bin directory. `wrapper_command` is prepended to every command.
    """

    def __init__(self, directory, bin_directory=Path(sys.executable).parent, wrapper_command=()):
        super().__init__()
        self.directory = directory
        self.env = {
            "PATH": f"{bin_directory}{os.pathsep}{os.defpath}",
            "WARMLOOP_WORKER_HOST": HOST,
        }
        self._wrapper_command = wrapper_command

    def run(self, name, command, env):
        """Run `command` to completion and return its output."""
        process = Process(
            name, [*self._wrapper_command, *command], **self._build_process_options(name, env)
        )
        process.run()
        return process.output

    def start(self, name, command, env, *, port, ready):
        """Start `command` with `port` replaced by a free loopback port, which `ready` receives."""
        local_port = find_free_port()
        addresses = {
            "0.0.0.0": HOST,
            str(port): str(local_port),
            f"0.0.0.0:{port}": f"{HOST}:{local_port}",
        }
        service = Service(
            name,
            [*self._wrapper_command, *(addresses.get(argument, argument) for argument in command)],
            url=f"http://{HOST}:{local_port}",
            ready=lambda _: ready(local_port),
            **self._build_process_options(
                name, {key: addresses.get(value, value) for key, value in env.items()}
            ),
        )
        self.callback(service.kill)
        service.start()
        return service

    def _build_process_options(self, name, env):
        return {"log": self.directory / f"{name}.log", "env": self.env | env, "cwd": "/"}


def assert_graceful_handoff(tenant_env, apis, workers, *, api_grace, worker_grace):
    """Stop a run's worker and API replica, and assert that it completes on the other two."""
    stack = tenant_env.stack
    pay = stack.tools.add("pay", "paid", hang=True)
    agent = tenant_env.put_agent(tools=[pay.tool()])
    tenant_env.model.script(build_tool_use_reply(pay), build_paused_reply("All", " done."))
    first, second = (tenant_env.api.with_replica(api) for api in apis)
    stopping_worker, remaining_worker = workers
    remaining_worker.freeze()
    run = first.start_run(agent)
    stream = first.open_events(run)
    pay.wait_for_calls()
    remaining_worker.thaw()

    stopping_worker.terminate()
    apis[0].terminate()
    wait_until(lambda: "draining runs" in stopping_worker.output)
    pay.release()

    assert stopping_worker.wait(worker_grace) == 0
    apis[0].wait(api_grace)
    stream.read()
    resumed_stream = second.open_events(run, after=stream.last_id)
    resumed_stream.read_until("text.delta")
    tenant_env.model.release()
    assert resumed_stream.read().text == "All done."
    tenant_env.api, tenant_env.admin = second, tenant_env.admin.with_replica(apis[1])
    assert len(pay.calls) == 1
    assert [record.estimated for record in get_cost_records(tenant_env)] == [False, False]
    assert_run_invariants(tenant_env, run)
