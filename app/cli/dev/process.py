"""Child processes that log to a file and never outlive their parent."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from app.cli.dev.errors import DevError

# Each child shares a process group with a guard process, which reads a pipe that only the parent
# holds open. When the parent exits, even by `kill -9`, the pipe closes and the guard kills the
# group. The guard ignores the SIGHUP that an orphaned group receives if a member is stopped.
_GUARD_COMMAND = ("/bin/sh", "-c", "trap '' HUP; read _; kill -s KILL 0")

_POLL_INTERVAL_SECONDS = 0.02


def build_warmloop_command(*arguments: str | int | Path) -> list[str]:
    """Return the command line that runs this installation's `warmloop`."""
    # -P prevents importing another project's `app` package from the working directory.
    return [sys.executable, "-P", "-m", "app", *map(str, arguments)]


class Process:
    """A restartable child process.

    It has its own process group, so Ctrl-C reaches only the parent, which can then stop its
    children in order. `options` are passed to `subprocess.Popen`.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str] | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
        **options: Any,
    ) -> None:
        self.name = name
        self.log = log
        self._command = command
        self._stop_signal = stop_signal
        self._options = {"stdin": subprocess.DEVNULL, "env": env, **options}
        self._log_start = 0
        self._child: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        return self._started.pid

    @property
    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def output(self) -> str:
        """The log output since the last start."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def start(self) -> None:
        """Start the process without waiting for it to be ready."""
        if self.is_running:
            raise RuntimeError(f"{self.name} is already running")
        self.kill()
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._guard = subprocess.Popen(
                _GUARD_COMMAND, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0
            )
            try:
                self._child = self._launch(log, self._guard.pid)
            except OSError as error:
                self.kill()
                raise DevError(f"Cannot start {self.name}: {error}") from error

    def run(self) -> None:
        """Run the process to completion. Raise `DevError` if its exit status is nonzero."""
        try:
            self.start()
            if self._started.wait() != 0:
                raise self._build_exit_error()
        finally:
            self.kill()

    def raise_if_exited(self) -> None:
        """Raise `DevError` if the process has exited."""
        if not self.is_running:
            raise self._build_exit_error()

    def wait_until(self, ready: Callable[[], bool], timeout: float = 90) -> None:
        """Poll `ready` for `timeout` seconds.

        Raise `DevError` on timeout or if the process exits.
        """
        deadline = time.monotonic() + timeout
        while not ready():
            self.raise_if_exited()
            if time.monotonic() > deadline:
                raise DevError(f"{self.name} was not ready after {timeout:g} s (see {self.log})")
            time.sleep(_POLL_INTERVAL_SECONDS)

    def send_signal(self, signal_number: signal.Signals) -> None:
        """Send a signal to the process, if it is running."""
        if self._child is not None:
            self._child.send_signal(signal_number)

    def wait(self, timeout: float = 30) -> int:
        """Wait for the process to exit, and return its exit status."""
        return self._started.wait(timeout)

    def stop(self, timeout: float = 30) -> None:
        """Send the stop signal, then kill the process if it has not exited in `timeout` seconds."""
        try:
            if self.is_running:
                self.send_signal(self._stop_signal)
                self.send_signal(signal.SIGCONT)
                self.wait(timeout)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        """Kill the process and its process group with SIGKILL."""
        guard = self._guard
        self._guard = None
        if guard is None:
            return
        # The group id cannot have been reused: it is the guard's pid, which is not yet reaped.
        os.killpg(guard.pid, signal.SIGKILL)
        guard.communicate()
        if self._child is not None:
            self._child.kill()
            self._child.wait()

    def _launch(self, log: BinaryIO, group: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            self._command, stdout=log, stderr=log, process_group=group, **self._options
        )

    @property
    def _started(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise RuntimeError(f"{self.name} has not been started")
        return self._child

    def _build_exit_error(self) -> DevError:
        status = self._started.returncode
        if status < 0:
            return DevError(f"{self.name} was killed by signal {-status} (see {self.log})")
        last_line = self.output.strip().rpartition("\n")[2].strip()[:300] or "no output"
        return DevError(f"{self.name} exited with status {status}: {last_line} (see {self.log})")
