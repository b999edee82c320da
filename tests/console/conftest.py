from contextlib import ExitStack

import pytest

from app.simulator.client import Reply, tool_use
from tests.console.support import Console


@pytest.fixture
def open_console(stack):
    """Return a factory of console clients, which signs in if `key` is given."""
    with ExitStack() as cleanup:

        def open_console(key=None):
            console = Console(stack.admin.url)
            cleanup.enter_context(console.http)
            if key:
                assert console.post("/console/sign-in", key=key).status == 303
            return console

        yield open_console


@pytest.fixture
def operator(open_console, admin):
    return open_console(admin.key)


@pytest.fixture
def console(open_console, api):
    """A console client signed in with the tenant's key."""
    return open_console(api.key)


@pytest.fixture
def refund(tools):
    return tools.add("refund", "Refunded")


@pytest.fixture
def approval_agent(tenant_env, model, refund):
    """An agent whose next run requests approval of a refund and then replies "Done"."""
    model.script(Reply(content=[tool_use("refund", {"usd": 5})]), "Done")
    return tenant_env.put_agent(tools=[refund.tool(approval=True)])
