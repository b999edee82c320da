"""Overrides `stack` with two workers, to test that workers share a quota."""

import pytest

from tests.conftest import _log_directories
from tests.harness import Stack, wait_until


@pytest.fixture(scope="session")
def stack(databases, tmp_path_factory):
    directory = tmp_path_factory.mktemp("scheduling")
    _log_directories.append(directory)
    with Stack(directory, databases=databases, workers=2) as stack:
        yield stack


@pytest.fixture
def tenant_env(stack):
    """Cancel unfinished runs afterwards, so that a backlog does not slow the next test."""
    yield stack.create_tenant_env()
    unfinished_query = "SELECT id FROM runs WHERE finished_at IS NULL ORDER BY id DESC"
    for run in stack.sql(unfinished_query):
        stack.admin.cancel(run)
    wait_until(lambda: not stack.sql(unfinished_query))
