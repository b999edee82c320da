"""Behaviour common to all commands: service discovery, one-line errors and startup time."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from app.cli import main
from app.cli.dev.discovery import publish_url
from app.cli.dev.ports import HOST

COMMANDS = ["run assistant Hi", "usage", "plan --agent a", "tenants list", "doctor", "demo"]


def get_error_output(result):
    (line,) = result.stderr.splitlines()
    return result.exit_code, line


@pytest.mark.parametrize("command", COMMANDS)
def test_failure_prints_one_line_and_has_a_distinct_exit_code(
    cli, admin, tools, closed_port, command
):
    arguments = command.split()

    unreachable = get_error_output(cli(admin, *arguments, url=f"http://{HOST}:{closed_port}"))
    wrong_service = get_error_output(cli(admin, *arguments, url=tools.url))
    wrong_key = get_error_output(cli(admin.with_key("wrong"), *arguments))

    assert (unreachable[0], wrong_service[0], wrong_key[0]) == (3, 3, 4)
    assert "Cannot reach Warmloop" in unreachable[1]
    assert "another server responded" in wrong_service[1]
    assert "unknown or revoked" in wrong_key[1]


def test_tenant_key_cannot_run_operator_commands(cli, api):
    assert get_error_output(cli(api, "tenants", "list"))[0] == 4


@pytest.mark.parametrize(
    "arguments",
    [
        ("keys", "revoke", "acme", "../content"),
        ("tenants", "list", "--url", "no-scheme"),
        ("tenants", "list", "--key", "clé"),
        ("usage", "--user", "caf\udce9"),
    ],
)
def test_invalid_argument_is_a_usage_error(cli, admin, arguments):
    assert cli(admin, *arguments).exit_code == 2


@pytest.mark.parametrize("page", ["docs#/", "console/sign-in?next=/console"])
def test_url_of_a_web_page_is_a_usage_error(cli, admin, page):
    assert cli(admin, "usage", url=f"{admin.url}/{page}").exit_code == 2


def test_dev_admin_key_is_used_only_for_the_dev_url(admin, tools, tmp_path):
    directory = tmp_path / "simulated"
    directory.mkdir()
    (directory / "admin-key").write_text(admin.key)

    def get_exit_code(*options):
        env = {"WARMLOOP_DEV_DIR": str(tmp_path)}
        return CliRunner().invoke(main, ["usage", *options], env=env).exit_code

    with publish_url(directory, admin.url):
        assert (get_exit_code(), get_exit_code("--url", f"{admin.url}/")) == (0, 0)
        assert get_exit_code("--url", tools.url) == 2
    assert get_exit_code() == 2


def test_help_imports_no_library_but_click():
    """Checking imports bounds startup time without depending on the machine's speed."""
    program = """
import sys
before = set(sys.modules)
from app.cli import main
main(["--help"], standalone_mode=False)
imported = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*sorted(imported - sys.stdlib_module_names))
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)

    assert output.splitlines()[-1] == "app click"
