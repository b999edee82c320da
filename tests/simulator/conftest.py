"""One shared simulator process. Each test uses a separate API key."""

from contextlib import ExitStack

import anthropic
import pytest

from app.simulator.client import launch
from tests.simulator.support import Claude


@pytest.fixture(scope="session")
def server():
    with launch("--instant") as client:
        yield client


@pytest.fixture
def sim(server):
    return server.for_key()


@pytest.fixture
def connect():
    with ExitStack() as cleanup:

        def connect(sim):
            sdk = anthropic.Anthropic(api_key=sim.key, base_url=sim.url, max_retries=0, timeout=20)
            return Claude(cleanup.enter_context(sdk))

        yield connect


@pytest.fixture
def claude(sim, connect):
    return connect(sim)
