import pytest

from app.simulator.client import filler
from tests.harness.api import SCOPES
from tests.harness.recording import model  # noqa: F401
from tests.media.samples import run_tool_calls


@pytest.fixture
def api(tenant_env):
    return tenant_env.create_client(
        tenant_env.tenant, [*SCOPES, "files:read", "files:write", "content:erase"]
    )


@pytest.fixture
def agent(tenant_env):
    return tenant_env.put_agent(
        tools=[{"type": "files"}], system=filler(1000), prompt_cache_level=2
    )


@pytest.fixture
def call_tool(api, model, agent):  # noqa: F811
    """Script one call of the tool `name`, and return the content of its result."""

    def call_tool(name, user="ann", **input):
        return run_tool_calls(api, model, agent, (name, input), user=user)[0]["content"]

    return call_tool
