"""An installation from a wheel or a git URL contains every file that the service needs."""

import subprocess
from pathlib import Path

import pytest

from app.simulator.client import Reply, tool_use
from tests.console.support import Console
from tests.docs.pages import ROOT
from tests.harness import Stack
from tests.installed.environments import create_environment, run_pip

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def assert_service_works(stack, environment):
    command = [environment / "bin/python", "-P", "-c", "import app; print(app.__file__)"]
    assert Path(subprocess.check_output(command, text=True)).is_relative_to(environment)

    lookup = stack.tools.add("lookup", "In stock.")
    tenant_env = stack.create_tenant_env(tools=[lookup.tool(), {"type": "clock"}])
    tenant_env.model.script(
        Reply(content=[tool_use("lookup"), tool_use("current_time")]), "We have it."
    )
    run = tenant_env.api.run(tenant_env.agent)
    assert (run.status, run.output, len(lookup.calls)) == ("completed", "We have it.", 1)
    assert run.cost_usd == float(tenant_env.model.bill().cost_usd)

    console = Console(stack.admin.url)
    console.post("/console/sign-in", key=stack.admin.key)
    page = console.get(f"/console/runs/{run.id}")
    assert "We have it." in page.text
    stylesheets = [link["href"] for link in page.find_all("link", rel="stylesheet")]
    assert {console.http.get(href).status_code for href in stylesheets} == {200}


def test_the_service_runs_from_a_wheel(stack, wheel_environment):
    assert_service_works(stack, wheel_environment)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git repository")
def test_the_service_runs_from_a_git_url(tmp_path):
    """This installs the last commit, without any uncommitted change."""
    environment = create_environment(tmp_path / "environment")

    run_pip(environment, "install", f"git+{ROOT.as_uri()}")

    with Stack(tmp_path, command=[environment / "bin/warmloop"], durable=False) as stack:
        assert_service_works(stack, environment)
