"""Fixtures for tests that inject faults into processes or datastores, with one stack per module.

Import both into a `conftest.py`. A test module sets `STACK` to the options of its `Stack`. Before
each test, stopped and frozen processes are restored and unfinished runs are cancelled.
"""

import pytest

from tests.harness.stack import Stack

_LOG_TAIL_BYTES = 6000


@pytest.fixture(scope="module")
def module_stack(request, tmp_path_factory):
    options = {"lease_seconds": 2} | getattr(request.module, "STACK", {})
    if not options.pop("own_postgres", False):
        options["databases"] = request.getfixturevalue("databases")
    stack_class = options.pop("stack_class", Stack)
    with stack_class(tmp_path_factory.mktemp("faults"), durable=False, **options) as stack:
        yield stack


@pytest.fixture
def stack(module_stack):
    stack = module_stack
    restore_stack(stack)
    for run in stack.sql("SELECT id FROM runs WHERE finished_at IS NULL ORDER BY position DESC"):
        stack.admin.cancel(run)
    api_count, worker_count = len(stack.apis), len(stack.workers)
    log_offsets = {log: log.stat().st_size for log in stack.directory.glob("*.log")}

    yield stack

    for added_service in (*stack.apis[api_count:], *stack.workers[worker_count:]):
        added_service.kill()
    del stack.apis[api_count:], stack.workers[worker_count:]
    for log in sorted(stack.directory.glob("*.log")):  # Shown only if the test failed.
        if log_tail := log.read_bytes()[log_offsets.get(log, 0) :][-_LOG_TAIL_BYTES:]:
            print(f"--- {log}\n{log_tail.decode(errors='replace')}")


def restore_stack(stack):
    """Resume frozen processes and restart stopped ones, as an orchestrator would."""
    for datastore in (stack.postgres, stack.valkey):
        if datastore and not datastore.process.is_running:
            datastore.start()
    services = (*stack.apis, *stack.workers)
    for service in services:
        if service.is_running:
            service.thaw()
        else:
            service.start()
    for service in services:
        service.wait_ready()
