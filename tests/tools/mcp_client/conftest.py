import pytest

from tests.harness.api import SCOPES
from tests.harness.recording import model  # noqa: F401
from tests.tools.mcp_client.mock import MockServer


@pytest.fixture
def api(tenant_env):
    return tenant_env.create_client(
        tenant_env.tenant, [*SCOPES, "settings:write", "connections:write"]
    )


@pytest.fixture
def server():
    with MockServer() as server:
        yield server
