"""End-to-end tests of `warmloop dev` as a subprocess."""

import re
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress

import psutil
import pytest

from app.cli.dev.ports import HOST, find_free_port, is_listening
from app.cli.dev.process import build_warmloop_command
from tests.harness import Api, Service, create_http_client, list_remaining_processes
from tests.harness.environment import build_clean_environment


class DevProcess(Service):
    def __init__(self, directory, *arguments, **variables):
        self.port = find_free_port()
        self.data_directory = directory / "data"
        super().__init__(
            "dev",
            build_warmloop_command("dev", "--port", self.port, *arguments),
            url=f"http://{HOST}:{self.port}",
            ready=lambda dev: "Ctrl-C" in dev.output,
            log=directory / f"dev-{self.port}.log",
            env=build_clean_environment()
            | {"WARMLOOP_DEV_DIR": str(self.data_directory)}
            | variables,
            cwd=directory,
        )

    def get_printed_value(self, label):
        return re.search(rf"{label} +(\S+)", self.output)[1]

    def list_descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def find_child(self, command):
        """Return the child process that runs `warmloop <command>`, or None."""
        for process in self.list_descendants():
            with suppress(psutil.NoSuchProcess):
                if process.cmdline()[1:5] == build_warmloop_command(command)[1:]:
                    return process
        return None

    def wait_for_error(self):
        """Wait for exit status 1 and return the last line of output."""
        assert self.wait(60) == 1
        assert "Traceback" not in self.output
        return self.output.splitlines()[-1]


@pytest.fixture
def make_dev(tmp_path):
    with ExitStack() as cleanup:

        def make(*arguments, **variables):
            dev = DevProcess(tmp_path, *arguments, **variables)
            cleanup.callback(dev.stop)
            return dev

        yield make


@pytest.fixture
def http():
    with create_http_client() as http:
        yield http


@pytest.fixture(scope="module")
def real_mode(stack):
    """Environment variables that select real mode, with the shared simulator as the provider."""
    return {"ANTHROPIC_API_KEY": "stand-in", "ANTHROPIC_BASE_URL": stack.simulator.url}


@pytest.fixture(scope="module")
def shared_dev(tmp_path_factory, real_mode):
    dev = DevProcess(tmp_path_factory.mktemp("dev"), "--simulate", **real_mode)
    yield dev
    dev.stop()


@pytest.fixture
def dev(shared_dev):
    """A running `warmloop dev --simulate`, restarted only if a previous test stopped it."""
    if not shared_dev.is_running:
        shared_dev.restart()
    return shared_dev


def create_tenant_client(dev, http):
    return Api(http, dev.url, dev.get_printed_value("Tenant key"))


def test_the_printed_curl_streams_a_run(dev, http):
    curl = re.search(r"curl .*?}'", dev.output, re.DOTALL)[0]

    events = subprocess.check_output(curl, shell=True, text=True, env=build_clean_environment())

    assert {"tool.called", "text.delta", "run.completed"} <= set(re.findall("event: (.*)", events))
    assert http.get(dev.get_printed_value("Docs")).is_success
    Api(http, dev.url, dev.get_printed_value("Admin key")).put_tenant()
    for secret in ("admin-key", "secret-key", "demo-key", "postgres-password", "valkey.conf"):
        assert (dev.data_directory / "simulated" / secret).stat().st_mode & 0o777 == 0o600


def test_second_instance_in_the_same_directory_is_rejected(dev, make_dev):
    second = make_dev(WARMLOOP_DEV_DIR=str(dev.data_directory))
    second.start()

    assert "Another warmloop dev" in second.wait_for_error()


@pytest.mark.slow
def test_the_two_modes_keep_separate_data(dev, make_dev, http, real_mode):
    simulated_calls = create_tenant_client(dev, http).calls()
    real = make_dev(WARMLOOP_DEV_DIR=str(dev.data_directory), **real_mode)
    real.restart()

    assert create_tenant_client(real, http).run("assistant").status == "completed"

    assert "run on Claude" in real.output
    assert "SIMULATOR" in dev.output
    assert create_tenant_client(dev, http).calls() == simulated_calls
    assert "ANTHROPIC_API_KEY" not in dev.find_child("serve").environ()


@pytest.mark.slow
@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
def test_data_and_keys_survive_a_restart(dev, http, signal_number):
    api, admin_key, descendants = (
        create_tenant_client(dev, http),
        dev.get_printed_value("Admin key"),
        dev.list_descendants(),
    )
    run = api.run("assistant")

    dev.send_signal(signal_number)
    dev.wait()
    dev.restart()

    assert list_remaining_processes(descendants) == []
    assert (dev.get_printed_value("Tenant key"), dev.get_printed_value("Admin key")) == (
        api.key,
        admin_key,
    )
    assert api.get_run(run) == run
    assert api.run("assistant", session_id=run.session_id).status == "completed"


def test_sigint_stops_all_child_processes(dev):
    descendants = dev.list_descendants()

    dev.send_signal(signal.SIGINT)

    assert dev.wait() == 0
    assert list_remaining_processes(descendants) == []


@pytest.mark.parametrize(
    ("signal_number", "command"), [(signal.SIGINT, "migrate"), (signal.SIGHUP, "serve")]
)
def test_signal_during_startup_stops_all_child_processes(make_dev, signal_number, command):
    dev = make_dev()
    dev.start()
    dev.wait_until(lambda: dev.find_child(command))
    descendants = dev.list_descendants()

    dev.send_signal(signal_number)

    assert dev.wait() == 0
    assert list_remaining_processes(descendants) == []


@pytest.mark.slow
def test_child_crash_is_reported_and_stops_other_processes(make_dev, database_url):
    dev = make_dev(WARMLOOP_DATABASE_URL=database_url)
    dev.restart()
    assert "SIMULATOR" in dev.output  # Without an API key, --simulate is the default.

    dev.find_child("worker").kill()

    assert dev.wait_for_error().startswith("Error: The worker was killed by signal 9")
    assert not is_listening(dev.port)


def test_port_in_use_is_reported(make_dev):
    dev = make_dev()
    with socket.create_server((HOST, dev.port)):
        dev.start()

        assert f"port {dev.port}: address already in use" in dev.wait_for_error()


@pytest.mark.parametrize(
    ("setting", "scheme"),
    [("WARMLOOP_DATABASE_URL", "postgresql"), ("WARMLOOP_REDIS_URL", "redis")],
)
def test_unreachable_datastore_is_reported(make_dev, setting, scheme):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        dev = make_dev(**{setting: f"{scheme}://user:hunter2@{HOST}:{closed.getsockname()[1]}"})
        dev.start()

        assert dev.wait_for_error().startswith(f"Error: Cannot use {setting}")
    assert "hunter2" not in dev.output


@pytest.mark.slow
@pytest.mark.parametrize("first_mode", ["real", "simulated"])
def test_external_database_is_restricted_to_one_mode(make_dev, database_url, real_mode, first_mode):
    real = make_dev(WARMLOOP_DATABASE_URL=database_url, **real_mode)
    simulated = make_dev(WARMLOOP_DATABASE_URL=database_url)
    first, second = (real, simulated) if first_mode == "real" else (simulated, real)
    first.start()
    first.wait_until(lambda: is_listening(first.port))
    first.stop()

    second.start()

    assert f"holds {first_mode} data" in second.wait_for_error()
