"""Parses docker-compose.yml with Compose, and runs its services as local processes."""

import json
import os
import re
import shutil
import subprocess
from urllib.parse import urlsplit

from app.cli.dev import binaries
from app.cli.dev.ports import HOST, is_listening
from tests.deploy.commands import install_binary, run_command
from tests.deploy.containers import (
    ROOT,
    Containers,
    assert_graceful_handoff,
    drop_schema,
    get_documented_block,
)


def write_secrets(directory):
    run_command(
        "sh",
        "-c",
        get_documented_block("> .env"),
        cwd=directory,
        env={"PATH": _get_datastore_search_path()},
    )


def read_services(directory, *flags):
    """Return the services of docker-compose.yml, resolved with the `.env` in `directory`."""
    shutil.copy(ROOT / "docker-compose.yml", directory)
    command = [install_binary("docker-compose"), *flags, "config", "--format", "json"]
    return json.loads(run_command(*command, cwd=directory, env={"HOME": str(directory)}))[
        "services"
    ]


def assert_compose_works(make_stack, containers):
    """Start and exercise every service except Postgres, whose image creates its database."""
    write_secrets(containers.directory)
    with (containers.directory / ".env").open("a") as settings:
        print(f"WARMLOOP_ALLOWED_PRIVATE_HOSTS={HOST}", file=settings)
    services = read_services(containers.directory, "--profile", "simulator")
    admin_key = services["api"]["environment"]["WARMLOOP_ADMIN_KEY"]
    stack = make_stack(apis=0, workers=0, admin_key=admin_key)
    drop_schema(stack.database_url)
    project = _Project(services, containers, stack.database_url)

    project.start_datastores()
    project.run("migrate")
    simulator = project.start("simulator", 8100)
    stack.apis += [project.start("api", 8000) for _ in range(2)]
    replicas = services["worker"]["deploy"]["replicas"]
    workers = [project.start("worker", 8001) for _ in range(replicas)]
    for service in (simulator, *stack.apis, *workers):
        service.wait_ready()

    tenant = stack.create_client(project.run("simulator-setup").strip().removeprefix("export KEY="))
    assert tenant.run("simulated", "What date is next Tuesday?").status == "completed"
    assert stack.admin.get("/v1/admin/accounts/simulator").reserved

    grace_periods = {f"{name}_grace": project.get_grace_seconds(name) for name in ("api", "worker")}
    min_grace_seconds = (
        int(services["worker"]["environment"]["WARMLOOP_SHUTDOWN_GRACE_SECONDS"]) + 5
    )
    assert grace_periods["worker_grace"] >= min_grace_seconds
    assert_graceful_handoff(stack.create_tenant_env(), stack.apis, workers, **grace_periods)
    assert not project.is_healthy("worker", 8001, urlsplit(workers[0].url).port)


class _Project:
    def __init__(self, services, containers, database_url):
        self._services = services
        self._containers = containers
        self._started_count = 0
        self._database_url = database_url
        self._addresses = {
            services["migrate"]["environment"]["WARMLOOP_DATABASE_URL"]: database_url
        }

    def start_datastores(self):
        assert self.is_healthy("postgres", 5432, urlsplit(self._database_url).port)
        redis = self._services["redis"]
        redis_containers = Containers(
            self._containers.directory, binaries.get_binary_path("valkey-server").parent
        )
        server = self._containers.enter_context(redis_containers).start(
            "redis",
            [*redis["command"], "--bind", HOST, "--port", "6379"],
            redis["environment"],
            port=6379,
            ready=lambda local_port: self.is_healthy("redis", 6379, local_port),
        )
        server.wait_ready()
        self._addresses["redis:6379"] = urlsplit(server.url).netloc

    def run(self, name):
        return self._containers.run(name, *self._build_command_and_env(name))

    def start(self, name, port):
        self._started_count += 1
        service = self._containers.start(
            f"{name}-{self._started_count}",
            *self._build_command_and_env(name),
            port=port,
            ready=lambda local_port: (
                is_listening(local_port) and self.is_healthy(name, port, local_port)
            ),
        )
        self._addresses.setdefault(f"http://{name}:{port}", service.url)
        return service

    def is_healthy(self, name, port, local_port):
        service = self._services[name]
        _, *arguments = service.get("healthcheck", {"test": ["CMD", "true"]})["test"]
        command = [argument.replace(str(port), str(local_port)) for argument in arguments]
        path = self._containers.env["PATH"] if "build" in service else _get_datastore_search_path()
        env = service.get("environment", {}) | {"PATH": path}
        return subprocess.run(command, env=env, capture_output=True).returncode == 0

    def get_grace_seconds(self, name):
        parts = re.findall(r"(\d+)([hms])", self._services[name]["stop_grace_period"])
        return sum(int(count) * {"h": 3600, "m": 60, "s": 1}[unit] for count, unit in parts)

    def _build_command_and_env(self, name):
        service = self._services[name]
        command = [*(service["entrypoint"] or ["warmloop"]), *service["command"]]
        env = {
            key: self._rewrite_addresses(value)
            for key, value in service.get("environment", {}).items()
        }
        return [self._rewrite_addresses(argument) for argument in command], env

    def _rewrite_addresses(self, text):
        for compose_address, local_address in self._addresses.items():
            text = text.replace(compose_address, local_address)
        return text


def _get_datastore_search_path():
    return f"{binaries.get_binary_path('openssl').parent}{os.pathsep}{os.defpath}"
