import socket

import pytest
from click.testing import CliRunner

from app.cli import main
from app.cli.dev.ports import HOST


@pytest.fixture
def cli():
    """Run a CLI command in this process with the URL and key of the given test client."""

    def cli(client, *arguments, input=None, url=None):
        env = {"WARMLOOP_URL": url or client.url, "WARMLOOP_KEY": client.key}
        arguments = [str(argument) for argument in arguments]
        return CliRunner().invoke(main, arguments, input, env, catch_exceptions=False)

    return cli


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:  # Bound but not listening, so connections are refused.
        reserved.bind((HOST, 0))
        yield reserved.getsockname()[1]
