"""Fixtures built on `tests.harness`. Each starts its processes only when a test requests it."""

import itertools
import os
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from app.cli.dev.datastores import Postgres
from tests.harness import Databases, Stack
from tests.harness.environment import CONFIG_VARIABLE_PREFIXES, build_clean_environment

LOG_TAIL_BYTES = 12_000

# The log directories of running stacks, and each log's size at the start of the current test.
_log_directories: list[Path] = []
_log_offsets: dict[Path, int] = {}

# Scheduled first, so that no xdist worker is still running one after the others have finished.
LONGEST_FILES = ("tests/chaos/", "tests/cli/dev/test_dev_command.py", "tests/faults/")


def pytest_collectstart():
    # Pygal installs a legacy import hook without `find_spec`, which breaks pytest's collection.
    sys.meta_path[:] = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]


def pytest_configure(config):
    Stack.use_forkserver = True
    config.option.loadscopereorder = False
    # Keep code under test in this process from reading a real API key or database URL.
    for name in os.environ.keys() - build_clean_environment().keys():
        if name.startswith(CONFIG_VARIABLE_PREFIXES):
            del os.environ[name]


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        test_counts = Counter(item.path for item in items)
        items.sort(
            key=lambda item: (not item.nodeid.startswith(LONGEST_FILES), -test_counts[item.path])
        )


@pytest.fixture(scope="session")
def databases(tmp_path_factory):
    directory = tmp_path_factory.mktemp("postgres")
    with Postgres(directory, durable=False) as postgres:
        yield Databases(postgres, directory)


@pytest.fixture
def database_url(databases):
    """The URL of a new, migrated database that is dropped after the test."""
    with databases.create_database() as url:
        yield url


@pytest.fixture(scope="session")
def stack(databases, tmp_path_factory):
    """The shared stack. To inject faults into a process or datastore, use `make_stack`."""
    directory = tmp_path_factory.mktemp("shared")
    _log_directories.append(directory)
    with Stack(directory, databases=databases) as stack:
        yield stack


@pytest.fixture
def make_stack(request, tmp_path):
    """Return a factory of private stacks. `own_postgres=True` allows restarting Postgres."""
    stack_indexes = itertools.count()
    with ExitStack() as cleanup:

        def start_stack(*, own_postgres=False, **options):
            directory = tmp_path / f"private{next(stack_indexes)}"
            _log_directories.append(directory)
            cleanup.callback(_log_directories.remove, directory)
            databases = None if own_postgres else request.getfixturevalue("databases")
            stack = Stack(directory, databases=databases, durable=False, **options)
            return cleanup.enter_context(stack)

        yield start_stack


@pytest.fixture
def tenant_env(stack):
    """A new account, tenant and agent on the shared stack."""
    return stack.create_tenant_env()


@pytest.fixture
def api(tenant_env):
    return tenant_env.api


@pytest.fixture
def agent(tenant_env):
    return tenant_env.agent


@pytest.fixture
def model(tenant_env):
    return tenant_env.model


@pytest.fixture
def admin(stack):
    return stack.admin


@pytest.fixture
def tools(stack):
    return stack.tools


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    _log_offsets.update((log, log.stat().st_size) for log in _list_logs())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Attach the process logs written during a failed test to its report."""
    report = yield
    if report.failed:
        for log in _list_logs():
            if log_tail := log.read_bytes()[_log_offsets.get(log, 0) :][-LOG_TAIL_BYTES:]:
                report.sections.append((str(log), log_tail.decode(errors="replace")))
    return report


def _list_logs():
    logs = (log for directory in _log_directories for log in sorted(directory.glob("*.log")))
    return [log for log in logs if log.name != "initdb.log"]
