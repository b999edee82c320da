"""Start, monitor and stop the development stack's processes."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import click

from app.cli.client import ApiClient
from app.cli.dev import binaries, ports, seed
from app.cli.dev.banner import format_banner
from app.cli.dev.datastores import Postgres, Valkey, ping_redis
from app.cli.dev.discovery import publish_url
from app.cli.dev.errors import DevError
from app.cli.dev.modes import Mode, claim_database
from app.cli.dev.paths import get_data_directory, get_or_create_secret
from app.cli.dev.process import Process, build_warmloop_command
from app.core.resources import get_bundled_directory

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DATASTORE_BY_SETTING = {"WARMLOOP_DATABASE_URL": Postgres, "WARMLOOP_REDIS_URL": Valkey}


def run_stack(port: int, *, simulate: bool) -> None:
    """Run the stack until a stop signal arrives or one of its processes exits."""
    mode = Mode.from_environment(simulate=simulate)
    with (
        suppress(KeyboardInterrupt),
        _lock_data_directory(mode) as directory,
        ExitStack() as cleanup,
        _handle_stop_signals(),
    ):
        _require_free_port(port)
        supervisor = Supervisor(mode, directory, cleanup)
        click.echo(supervisor.start(port))
        supervisor.monitor_processes()


class Supervisor:
    """Owns the stack's processes. Closing `cleanup` stops them in reverse start order."""

    def __init__(self, mode: Mode, directory: Path, cleanup: ExitStack) -> None:
        self._mode = mode
        self._directory = directory
        self._cleanup = cleanup
        self._env = _build_environment(mode, directory)
        self._has_terminal = os.isatty(1)
        self._monitored_processes: list[Process] = []

    def start(self, port: int) -> str:
        """Start all processes, and return the banner text."""
        url = f"http://{ports.HOST}:{port}"
        admin_key = self._env["WARMLOOP_ADMIN_KEY"]
        service = self._cleanup.enter_context(ApiClient.connect(url, admin_key))

        self._start_datastores()
        self._env.setdefault("WARMLOOP_PUBLIC_URL", url)
        click.echo("Starting Warmloop...")
        simulator_port = ports.find_free_port()
        if self._mode is Mode.SIMULATED:
            simulator = self._start_process("The simulator", "simulator", "--port", simulator_port)
        self._build_process("The migration", "migrate").run()
        api = self._start_process("The API", "serve", "--host", ports.HOST, "--port", port)
        api.wait_until(lambda: seed.can_get(service, "/readyz"))
        if self._mode is Mode.SIMULATED:
            simulator.wait_until(lambda: ports.is_listening(simulator_port))
            seed.save_simulator_account(service, f"http://{ports.HOST}:{simulator_port}")

        # Start the worker last, or runs left by a previous start would use the stale account.
        worker = self._start_process("The worker", "worker")
        self._env["WARMLOOP_KEY"] = admin_key  # Not a command-line argument, which `ps` would show.
        self._build_process(
            "Loading the prompts",
            "apply",
            get_bundled_directory("prompts"),
            "--no-recursive",
            "--url",
            url,
        ).run()
        demo_key = seed.get_or_create_demo_key(service, self._directory / "demo-key")
        worker.wait_until(lambda: "worker ready" in worker.output)
        self._cleanup.enter_context(publish_url(self._directory, url))
        return format_banner(
            mode=self._mode,
            url=url,
            admin_key=admin_key,
            demo_key=demo_key,
            directory=self._directory,
        )

    def monitor_processes(self) -> None:
        """Raise `DevError` when a process exits. Return when the terminal closes."""
        # Poll, because make does not forward SIGHUP when it is the session leader.
        while os.isatty(1) == self._has_terminal:
            for process in self._monitored_processes:
                process.raise_if_exited()
            time.sleep(0.25)

    def _start_datastores(self) -> None:
        for setting, datastore_class in _DATASTORE_BY_SETTING.items():
            if self._env.get(setting):
                continue
            if not binaries.is_installed():
                click.echo("Downloading Postgres and Valkey from conda-forge (once, 55 MB)...")
            datastore = datastore_class(self._directory)
            self._cleanup.callback(datastore.stop)
            datastore.start()
            self._monitored_processes.append(datastore.process)
            self._env[setting] = datastore.url
        ping_redis(self._env["WARMLOOP_REDIS_URL"])
        claim_database(self._env["WARMLOOP_DATABASE_URL"], self._mode)

    def _start_process(self, name: str, command: str, *arguments: str | int) -> Process:
        process = self._build_process(name, command, *arguments)
        self._cleanup.callback(process.stop, timeout=10)
        process.start()
        self._monitored_processes.append(process)
        return process

    def _build_process(self, name: str, command: str, *arguments: str | int | Path) -> Process:
        log = self._directory / f"{command}.log"
        return Process(name, build_warmloop_command(command, *arguments), log=log, env=self._env)


def _build_environment(mode: Mode, directory: Path) -> dict[str, str]:
    env = {
        "WARMLOOP_SHUTDOWN_GRACE_SECONDS": "2",
        "WARMLOOP_LOG_FORMAT": "text",
        "PYTHONUNBUFFERED": "1",
        **os.environ,
    }
    if mode is Mode.SIMULATED:
        env = {name: value for name, value in env.items() if not name.startswith("ANTHROPIC_")}
    for setting, file_name in (
        ("WARMLOOP_ADMIN_KEY", "admin-key"),
        ("WARMLOOP_SECRET_KEY", "secret-key"),
    ):
        env[setting] = env.get(setting) or get_or_create_secret(directory / file_name)
    # Bypass the proxy for loopback, which it cannot reach.
    no_proxy_hosts = filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), ports.HOST])
    env["no_proxy"] = env["NO_PROXY"] = ",".join(no_proxy_hosts)
    return env


def _require_free_port(port: int) -> None:
    try:
        ports.check_port_available(port)
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise DevError(
            f"Cannot listen on port {port}: {reason}. Choose another with --port, "
            "or with make dev PORT=N."
        ) from error


@contextmanager
def _lock_data_directory(mode: Mode) -> Iterator[Path]:
    """Lock and yield the directory of `mode`. The kernel releases the lock on any exit."""
    directory = get_data_directory() / mode
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if directory.stat().st_uid != os.geteuid():
        raise DevError(
            f"{directory} belongs to another user. Set WARMLOOP_DEV_DIR to your own directory."
        )
    (directory / ".gitignore").write_text("*\n")
    with (directory / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DevError(
                f"Another warmloop dev is already using {directory}. Stop it, "
                "or set WARMLOOP_DEV_DIR to another directory."
            ) from None
        yield directory


@contextmanager
def _handle_stop_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on the first stop signal. Ignore signals during cleanup."""

    def ignore_stop_signals() -> None:
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: None)

    def interrupt(*_: object) -> NoReturn:
        ignore_stop_signals()
        raise KeyboardInterrupt

    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for signal_number in _STOP_SIGNALS:
        if not (signal_number is signal.SIGHUP and under_nohup):
            signal.signal(signal_number, interrupt)
    try:
        yield
    finally:
        ignore_stop_signals()
