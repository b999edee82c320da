"""A complete deployment, in real processes on loopback."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import redis
from psycopg.rows import dict_row

from app.cli.dev.datastores import Postgres, Valkey
from app.cli.dev.ports import HOST, find_free_port, is_listening
from app.cli.dev.process import build_warmloop_command
from app.simulator.client import SimulatorClient
from tests.harness.api import Api, create_http_client
from tests.harness.databases import run_migrations
from tests.harness.environment import build_process_environment
from tests.harness.forking import ForkedService
from tests.harness.records import Record
from tests.harness.service import Service, get_process_cpu_seconds
from tests.harness.tenant_env import TenantEnv
from tests.harness.tools import ToolServer


class Stack:
    """A context manager for datastores, the simulator, a tool server, API replicas and workers.

        with Stack(workers=2, lease_seconds=2) as stack:
            tenant_env = stack.create_tenant_env()
            run = tenant_env.api.start_run(tenant_env.agent)
            stack.workers[0].kill()

    Logs and data go in `directory` (default: a temporary one). With `databases`, the stack creates
    a database there and `postgres` is None; otherwise it starts a private Postgres, which tests may
    restart. Valkey is always private. `settings` go to `build_process_environment`.

    `simulator` is the simulator's process, and `provider` its control client for all API keys.

    Under pytest, the service's processes are forked (see `forking`). A worker that is added with
    `new_interpreter=True` is not forked, like every process outside pytest.

    `command` is the command line of another installation's `warmloop`, which then migrates the
    stack's own Postgres and runs the API and the workers. The simulator is always this checkout's.
    """

    use_forkserver = False

    def __init__(
        self,
        directory=None,
        *,
        apis=1,
        workers=1,
        databases=None,
        durable=True,
        simulator_flags=("--instant",),
        command=None,
        **settings,
    ):
        self.directory = directory
        self.command = command or build_warmloop_command()
        self.settings = settings
        self.postgres = None
        self.apis = []
        self.workers = []
        self._api_count = apis
        self._worker_count = workers
        self._databases = databases
        self._durable = durable
        self._simulator_flags = simulator_flags
        self._cleanup = ExitStack()

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def admin(self):
        """The operator's client, on the first replica."""
        return self.create_client(build_process_environment(self.settings)["WARMLOOP_ADMIN_KEY"])

    def create_client(self, key):
        return Api(self._http, self.apis[0].url, key)

    def create_tenant_env(self, **agent_fields):
        """Create an account, a tenant and an agent. `agent_fields` configure the agent."""
        return TenantEnv(self, **agent_fields)

    def add_api(self, *, wait=True, **settings):
        port = find_free_port()
        url = f"http://{HOST}:{port}"
        api = self._spawn(
            f"api-{len(self.apis)}",
            [*self.command, "serve", "--host", HOST, "--port", str(port)],
            settings,
            url=url,
            ready=lambda _: Api(self._http, url, None).is_ready(),
        )
        self.apis.append(api)
        if wait:
            api.wait_ready()
        return api

    def add_worker(self, *, wait=True, new_interpreter=False, **settings):
        worker = self._spawn(
            f"worker-{len(self.workers)}",
            [*self.command, "worker"],
            settings,
            new_interpreter=new_interpreter,
            ready=lambda worker: "worker ready" in worker.output,
        )
        self.workers.append(worker)
        if wait:
            worker.wait_ready()
        return worker

    def sql(self, statement, parameters=None):
        """Run a statement on the service's database, and return its rows."""
        with psycopg.connect(self.database_url, row_factory=dict_row) as connection:
            cursor = connection.execute(statement, parameters)
            return [Record(row) for row in cursor] if cursor.description else []

    def cpu_seconds(self):
        """Return the CPU seconds of each running API, worker and private datastore, by name."""
        datastores = [datastore.process for datastore in (self.postgres, self.valkey) if datastore]
        processes = [*self.apis, *self.workers, *datastores]
        return {
            process.name: get_process_cpu_seconds(process.pid)
            for process in processes
            if process.is_running
        }

    def _start(self):
        enter = self._cleanup.enter_context
        self.directory = Path(
            self.directory or enter(tempfile.TemporaryDirectory(prefix="warmloop-"))
        )
        self.directory.mkdir(parents=True, exist_ok=True)
        self._http = enter(create_http_client())
        self.tools = enter(ToolServer())
        self._start_simulator()
        self._start_datastores()
        for _ in range(self._api_count):
            self.add_api(wait=False)
        for _ in range(self._worker_count):
            self.add_worker(wait=False)
        for service in (self.simulator, *self.apis, *self.workers):
            service.wait_ready()

    def _start_simulator(self):
        port = find_free_port()
        self.simulator = self._spawn(
            "simulator",
            build_warmloop_command("simulator", "--port", port, *self._simulator_flags),
            {},
            url=f"http://{HOST}:{port}",
            ready=lambda _: is_listening(port),
        )
        self.provider = self._cleanup.enter_context(closing(SimulatorClient(self.simulator.url)))

    def _start_datastores(self):
        enter = self._cleanup.enter_context
        self.valkey = enter(Valkey(self.directory))
        self.redis = enter(redis.Redis.from_url(self.valkey.url))
        if self._databases:
            self.database_url = enter(self._databases.create_database())
        else:
            self.postgres = enter(Postgres(self.directory, durable=self._durable))
            self.database_url = self.postgres.url
            run_migrations(self.database_url, self.directory, self.command)
        urls = {"database_url": self.database_url, "redis_url": self.valkey.url}
        self.settings = urls | self.settings

    def _spawn(self, name, command, settings, *, new_interpreter=False, **options):
        env = build_process_environment(self.settings | settings)
        is_this_checkout = command[: len(build_warmloop_command())] == build_warmloop_command()
        service_class = (
            ForkedService
            if self.use_forkserver and is_this_checkout and not new_interpreter
            else Service
        )
        service = service_class(
            name, command, log=self.directory / f"{name}.log", env=env, **options
        )
        self._cleanup.callback(service.kill)
        service.start()
        return service
