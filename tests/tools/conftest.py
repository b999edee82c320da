import pytest

from app.simulator.client import Reply, tool_use
from tests.harness.recording import model  # noqa: F401


@pytest.fixture
def run_tool(tenant_env, api, model):  # noqa: F811
    """Script calls of `tool`, and return the result blocks that are sent to the model."""

    def run_tool(tool, *uses, **run_fields):
        model.script(Reply(content=list(uses) or [tool_use(tool["name"])]), "Done")
        run = api.run(tenant_env.put_agent(tools=[tool]), **run_fields)
        assert (run.output, run.error) == ("Done", None)
        return model.calls()[-1].request["messages"][-1]["content"]

    return run_tool


@pytest.fixture
def settings_client(tenant_env):
    """A client of the scene's tenant that may set secrets."""
    return tenant_env.create_client(tenant_env.tenant, ["settings:write"])
