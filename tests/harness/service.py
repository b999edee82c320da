"""Control and measurement of the service's processes."""

import signal
from contextlib import suppress

import psutil

from app.cli.dev.process import Process


class Service(Process):
    """An API replica, a worker or the simulator. `ready(service)` is its readiness check."""

    def __init__(self, name, command, *, ready, url=None, **options):
        super().__init__(name, command, **options)
        self.url = url
        self._ready = ready

    def wait_ready(self):
        self.wait_until(lambda: self._ready(self))

    def terminate(self):
        """Send SIGTERM without waiting. `wait()` returns the exit status; `stop()` does both."""
        self.send_signal(signal.SIGTERM)

    def freeze(self):
        self.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.send_signal(signal.SIGCONT)

    def restart(self):
        """Stop it gracefully if it is running, start it again, and wait until it is ready."""
        self.stop()
        self.start()
        self.wait_ready()

    def cpu_seconds(self):
        return get_process_cpu_seconds(self.pid)


def get_process_cpu_seconds(pid):
    """Return the CPU time that a process and its descendants have used since it started."""
    parent = psutil.Process(pid)
    total = 0.0
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def list_remaining_processes(processes):
    """Return those of the `psutil` processes that are still alive."""
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive
