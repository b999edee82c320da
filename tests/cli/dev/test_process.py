import os
import signal
import subprocess
import sys

import psutil
import pytest

from app.cli.dev.errors import DevError
from app.cli.dev.process import Process
from tests.harness import list_remaining_processes, wait_until


@pytest.fixture
def make_process(tmp_path):
    return lambda script: Process("The script", ["sh", "-c", script], log=tmp_path / "script.log")


def test_failure_is_reported_in_one_line(make_process):
    process = make_process("echo first; echo last >&2; exit 3")

    with pytest.raises(DevError) as error:
        process.run()

    assert str(error.value) == f"The script exited with status 3: last (see {process.log})"


def test_wait_until_raises_when_the_process_exits(make_process):
    process = make_process("kill -9 $$")
    process.start()

    with pytest.raises(DevError, match="killed by signal 9"):
        process.wait_until(lambda: False)
    process.kill()


def test_output_is_that_of_the_latest_start(make_process):
    process = make_process("echo ready")

    process.run()
    process.run()

    assert (process.output, process.log.read_text()) == ("ready\n", "ready\nready\n")


def test_stop_timeout_kills_the_process_and_its_children(make_process):
    process = make_process("trap '' TERM; sleep 600 & echo ready; wait")
    process.start()
    process.wait_until(lambda: "ready" in process.output)
    children = psutil.Process(process.pid).children()

    process.stop(timeout=0.1)

    assert process.wait() == -signal.SIGKILL
    wait_until(lambda: not list_remaining_processes(children))


def test_suspended_process_exits_with_its_parent(tmp_path):
    script = """
import signal, sys
from pathlib import Path
from app.cli.dev.process import Process
process = Process("sleeper", ["sh", "-c", "trap '' HUP; echo up; sleep 600"], log=Path(sys.argv[1]))
process.start()
process.wait_until(lambda: "up" in process.output)
process.send_signal(signal.SIGSTOP)
print("ready", flush=True)
input()
"""
    command = [sys.executable, "-c", script, os.fspath(tmp_path / "sleeper.log")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()

    wait_until(lambda: not list_remaining_processes(descendants))
