"""Runs `warmloop` commands in processes forked from a server that has preloaded the service.

Imports dominate the startup time of an API or a worker. A forked process still has its own
environment, log, signals and exit status, but all of them share one hash seed.
"""

import multiprocessing.connection
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from app.cli import main
from app.cli.dev.process import build_warmloop_command
from tests.harness.service import Service

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *(__name__, "pytest"),  # Every child imports this module, and its parent's main one.
        *("app.server", "app.simulator.server", "workers.main"),
        *("celery.worker.consumer", "kombu.transport.redis", "sqlalchemy.dialects.postgresql"),
    ]
)
# A child's exit status can be read only once, and starting a child polls all the others.
_exit_status_lock = threading.Lock()


class ForkedService(Service):
    def _launch(self, log, group):
        arguments = self._command[len(build_warmloop_command()) :]
        return _ForkedProcess(arguments, self._options["env"], self.log, group)


class _ForkedProcess:
    """The subset of `subprocess.Popen` that `Process` uses."""

    def __init__(self, *arguments):
        self._process = _CONTEXT.Process(target=_run_command, args=arguments)
        with _exit_status_lock:
            self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        with _exit_status_lock:
            return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        multiprocessing.connection.wait([self._process.sentinel], timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("warmloop", timeout)
        return self.returncode

    def send_signal(self, signal_number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run_command(arguments, env, log, group):
    os.setpgid(0, group)
    with log.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
            stream.reconfigure(line_buffering=True)
    os.environ.clear()
    os.environ.update(env)
    main(arguments, prog_name="warmloop")
