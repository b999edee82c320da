"""The service as users install it: with pip, in an environment outside the checkout."""

import pytest

from tests.docs.pages import ROOT
from tests.harness import Stack
from tests.installed.environments import create_environment, run_pip


@pytest.fixture(scope="session")
def wheel_environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    environment = create_environment(directory / "environment")
    run_pip(environment, "wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    run_pip(environment, "install", *directory.glob("warmloop-*.whl"))
    return environment


@pytest.fixture
def stack(wheel_environment, tmp_path):
    """A stack whose migration, API and worker run from the wheel."""
    with Stack(tmp_path, command=[wheel_environment / "bin/warmloop"], durable=False) as stack:
        yield stack
