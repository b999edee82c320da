"""Run private, password-protected Postgres and Valkey servers on free loopback ports."""

import os
import pwd
import secrets
import shutil
import signal
import tempfile
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self

import psycopg
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from app.cli.dev.binaries import get_binary_path
from app.cli.dev.errors import DevError
from app.cli.dev.paths import get_or_create_secret, write_private_file
from app.cli.dev.ports import HOST, find_free_port
from app.cli.dev.process import Process

# The servers must not inherit the caller's PG* variables or locale.
_ENV = {"LC_ALL": "C", "PATH": os.defpath}


class DatastoreProcess(ABC):
    """A server whose URL is stable across stops, kills and restarts.

    Its files and log are in `directory`, which no other running server of the same type may use.
    """

    url: str
    port: int
    process: Process

    def start(self) -> None:
        """Start the server and wait until it accepts connections."""
        try:
            self.process.start()
            self.process.wait_until(self.is_ready)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self.process.stop()

    def kill(self) -> None:
        self.process.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    @abstractmethod
    def is_ready(self) -> bool: ...

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Valkey(DatastoreProcess):
    """Has no persistence, so it starts empty. A primary and its replicas must share `password`."""

    def __init__(self, directory: Path, password: str | None = None) -> None:
        self.port = find_free_port()
        self.password = password or secrets.token_hex(24)
        self.url = f"redis://:{self.password}@{HOST}:{self.port}/0"
        # Use a config file, because a password on the command line is visible to all users.
        config = directory.absolute() / "valkey.conf"
        write_private_file(
            config,
            f"bind {HOST}\nport {self.port}\n"
            f"requirepass {self.password}\nmasterauth {self.password}\n"
            'save ""\nloglevel warning\nrepl-diskless-sync-delay 0\nrepl-diskless-load swapdb\n',
        )
        self.process = Process(
            "Valkey",
            [get_binary_path("valkey-server"), config],
            log=directory / "valkey.log",
            env=_ENV,
            cwd=directory,
        )

    def is_ready(self) -> bool:
        try:
            ping_redis(self.url)
        except DevError:
            return False
        return True


def ping_redis(url: str) -> None:
    try:
        with redis.Redis.from_url(url, retry=Retry(NoBackoff(), 0)) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        raise DevError(f"Cannot use WARMLOOP_REDIS_URL: {error}") from error


class Postgres(DatastoreProcess):
    """Persists its data. `durable=False` disables fsync, which risks data only on power loss."""

    def __init__(self, directory: Path, *, durable: bool = True) -> None:
        self._directory = directory.absolute()
        self.data_directory = self._directory / "postgres"
        self._durable = durable
        self.port = find_free_port()
        self._password = get_or_create_secret(directory / "postgres-password")
        self.url = self.get_database_url("postgres")
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if durable else "off",
        }
        self.process = self._build_process(
            "postgres",
            self.data_directory,
            *(f"--{name}={value}" for name, value in settings.items()),
            stop_signal=signal.SIGINT,  # On SIGTERM, Postgres waits for its clients to disconnect.
        )

    def get_database_url(self, database: str) -> str:
        return f"postgresql://postgres:{self._password}@{HOST}:{self.port}/{database}"

    def start(self) -> None:
        if not self.data_directory.exists():
            self._initialize_cluster()
        if not self.process.is_running:
            # After a kill, this file holds a pid that may be a zombie or reused. Postgres still
            # detects a running server by its shared memory segment.
            (self.data_directory / "postmaster.pid").unlink(missing_ok=True)
        deadline = time.monotonic() + 15
        while True:
            try:
                return super().start()
            except DevError:
                # A killed server's backends take a moment to exit and release shared memory.
                if "still in use" not in self.process.output or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def is_ready(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=2, sslmode="disable").close()
        except psycopg.OperationalError:
            return False
        return True

    def create_standby(self, directory: Path) -> Postgres:
        """Return an unstarted streaming replica of this server in `directory`."""
        shutil.copy(self._directory / "postgres-password", directory)
        standby = Postgres(directory, durable=self._durable)
        standby.data_directory.mkdir(mode=0o700)
        if owner := _get_unprivileged_user():
            os.chown(standby.data_directory, owner.pw_uid, owner.pw_gid)
        standby._build_process(
            "pg_basebackup",
            standby.data_directory,
            *(f"--host={HOST}", f"--port={self.port}", "--username=postgres"),
            *("--write-recovery-conf", "--checkpoint=fast", "--no-sync"),
            env=_ENV | {"PGPASSWORD": self._password},
        ).run()
        return standby

    def _initialize_cluster(self) -> None:
        # Initialize in a temporary directory and rename it, so that an interruption cannot leave a
        # partial cluster.
        temporary_directory = self._directory / "postgres.new"
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(mode=0o700)
        with tempfile.TemporaryFile(buffering=0) as password:
            password.write(self._password.encode())
            password.seek(0)
            if owner := _get_unprivileged_user():
                os.chown(temporary_directory, owner.pw_uid, owner.pw_gid)
                os.chown(password.fileno(), owner.pw_uid, owner.pw_gid)
            self._build_process(
                "initdb",
                temporary_directory,
                "--username=postgres",
                "--auth=scram-sha-256",
                "--pwfile=/dev/stdin",
                "--encoding=UTF8",
                "--locale=C",
                # Otherwise case-insensitive search would work only for ASCII.
                "--locale-provider=builtin",
                "--builtin-locale=C.UTF-8",
                *([] if self._durable else ["--no-sync"]),
                stdin=password,
            ).run()
        temporary_directory.rename(self.data_directory)

    def _build_process(
        self, name: str, data_directory: Path, *arguments: str, **options: Any
    ) -> Process:
        path = data_directory
        options.setdefault("env", _ENV)
        if owner := _get_unprivileged_user():
            options |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
            # That user may lack access to parent directories, such as root's home. The process
            # starts in `data_directory`, and Linux's /proc/self/cwd resolves without traversing
            # them.
            if (cwd_link := Path("/proc/self/cwd")).exists():
                path = cwd_link
        return Process(
            name.capitalize(),
            [get_binary_path(name), "-D", path, *arguments],
            log=self._directory / f"{name}.log",
            cwd=data_directory,
            **options,
        )


def _get_unprivileged_user() -> pwd.struct_passwd | None:
    """Return the user to run Postgres as if this process is root, which Postgres rejects."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None
