"""The manual's examples work as written."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from app.simulator.client import Reply, tool_use
from tests.auth.end_users.support import ALL_SCOPES, create_backend_client, create_user_client
from tests.deploy.commands import find_system_binary, run_command
from tests.docs.pages import DOCS, PAGES, README, ROOT, find_blocks, get_block, read
from tests.harness.npm import find_node, install_npm_package
from tests.tools.mcp_client.mock import MockServer, build_tool_definition

TUTORIAL = DOCS / "tutorial.md"

# A rejected request fails its example, also inside a pipeline.
STRICT_MODE = 'set -euo pipefail\ncurl() { command curl --silent --show-error --fail "$@"; }\n'

needs_shell = pytest.mark.skipif(
    not all(map(shutil.which, ["bash", "curl", "jq"])), reason="needs bash, curl and jq"
)


def run_shell(script, **variables):
    """Return the stdout of `script`, run in the checkout with `warmloop` on its PATH."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path} | variables
    command = ["bash", "-xc", STRICT_MODE + script]
    process = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_python(code, **namespace):
    """Execute `code`, and return its global namespace."""
    exec(code, namespace)
    return namespace


def get_shell_examples(page):
    """Return the `sh` blocks of `page` that call the service, as one script."""
    return "".join(example for example in find_blocks(page, "sh") if "$URL" in example)


def create_tenant_variables(admin, tenant_id):
    """Create a tenant, and return the variables that `make dev` would print for it."""
    key = admin.create_key(admin.put_tenant(tenant_id), ALL_SCOPES).key
    return {"URL": admin.url, "KEY": key, "ADMIN_KEY": admin.key}


@pytest.fixture
def dev_stack(make_stack):
    """A stack with the account, agent and tenant that `make dev` creates."""
    stack = make_stack()
    admin = stack.admin
    admin.put_account("simulator", api_key="simulated", base_url=stack.simulator.url)
    admin.put_prompt("assistant", text=read(ROOT / "prompts/assistant.md"))
    admin.put_agent("assistant", **yaml.safe_load(read(ROOT / "prompts/assistant.yaml")))
    admin.put_tenant("demo")
    return stack


@pytest.fixture
def shop_url():
    """The URL of the tutorial's shop, on a free loopback port."""
    command = [sys.executable, ROOT / "prompts/examples/support/shop.py", "0"]
    env = {"SHOP_KEY": "key-of-the-shop"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


@needs_shell
def test_shell_examples_do_not_depend_on_an_earlier_page(dev_stack):
    """Each page has its own shell and tenant, and runs before the pages that precede it."""
    admin = dev_stack.admin
    page_paths = re.findall(r"^\|\[.*?\]\((.*?)\)", read(README), re.MULTILINE)
    pages = [README, *(ROOT / path for path in page_paths)]
    assert sorted(pages) == sorted(PAGES)
    pages.remove(TUTORIAL)

    for page in reversed(pages):
        if not (script := get_shell_examples(page)):
            continue
        tenant_id = f"page-{page.stem.lower()}"
        script = re.sub(r"(?<=tenants/|-tenant )demo\b", tenant_id, script)
        # Saving an issuer fetches its keys.
        script = script.replace("https://login.example.com", dev_stack.tools.url)
        run_shell(script, **create_tenant_variables(admin, tenant_id))
        assert not admin.get("/v1/runs", status="failed").data, page.name

    assert admin.get("/v1/runs", status="completed").data


@needs_shell
def test_tutorial_streams_the_tool_result_to_curl_and_python(dev_stack, shop_url):
    variables = create_tenant_variables(dev_stack.admin, "demo")
    script = get_shell_examples(TUTORIAL).replace("http://127.0.0.1:8100", shop_url)

    curl_output = run_shell(script, **variables)
    python_output = run_shell(
        f"python - <<'END'\n{get_block(TUTORIAL.name, 'python')}END", **variables
    )

    table = "".join(re.findall(r"^\|(`.*?)\|", read(TUTORIAL), re.MULTILINE))
    expected_events = set(re.findall(r"`(.*?)`", table))
    assert expected_events <= set(re.findall(r"event: (\S+)", curl_output))
    assert "delivered" in curl_output
    assert "delivered" in python_output
    assert "[cost: $" in python_output


@needs_shell
@pytest.mark.parametrize(
    "transcript",
    [
        pytest.param(transcript, id=page.name)
        for page in PAGES
        for transcript in find_blocks(page, "console")
        if transcript.startswith("$ warmloop")
    ],
)
def test_a_command_prints_the_documented_output(transcript):
    command, expected = re.split(r"(?<!\\)\n", transcript.removeprefix("$ "), maxsplit=1)

    assert run_shell(command).endswith(expected.removeprefix("…\n"))


def test_the_agent_file_is_the_one_in_the_checkout():
    expected = yaml.safe_load(get_block("agents.md", "yaml"))

    assert expected == yaml.safe_load(read(ROOT / "prompts/assistant.yaml"))


def test_the_tool_definitions_reach_the_model(tenant_env, admin):
    tools = [json.loads(example) for example in find_blocks(DOCS / "tools.md", "json")]
    tenant_env.put_agent("checker")

    agent = tenant_env.put_agent(tools=tools)

    request = admin.post(f"/v1/agents/{agent}/preview", input="Hello").request
    assert {tool.name for tool in request.tools} == {"pick_file", "web_search", "check"}


def test_the_mcp_server_is_listed_and_called_with_their_own_secrets(tenant_env, admin, api, model):
    admin.put("/v1/secrets/crm-catalogue", value="the-operators")
    create_backend_client(tenant_env).put("/v1/secrets/crm", value="the-tenants")
    model.script(Reply(content=[tool_use("crm_find_customer")]), "Found")
    with MockServer() as server:
        server.tools = [build_tool_definition("find_customer"), build_tool_definition("add_note")]
        example = get_block("mcp.md", "yaml").replace("https://crm.example.com", server.url)

        api.run(tenant_env.put_agent(**yaml.safe_load(example)))

    def get_credentials(method):
        return {request.headers["Authorization"] for request in server.get_requests(method)}

    assert get_credentials("tools/list") == {"Bearer the-operators"}
    assert get_credentials("tools/call") == {"Bearer the-tenants"}


def test_a_webhook_delivery_is_verified_and_has_the_documented_fields(
    tenant_env, admin, agent, tools
):
    backend, receiver = create_backend_client(tenant_env), tools.add("receiver")
    secret = backend.put("/v1/webhooks/desk", url=receiver.url, events=["budget.exceeded"]).secret
    admin.put_tenant(tenant_env.tenant, monthly_budget_usd=0.000001)
    backend.run(agent)
    (call,) = receiver.wait_for_calls()

    namespace = {"secret": secret, "body": call.body, "headers": dict(call.headers)}
    event = run_python(get_block("webhooks.md", "python"), **namespace)["event"]

    expected = json.loads(get_block("webhooks.md", "json"))
    assert (event.keys(), event["data"].keys()) == (expected.keys(), expected["data"].keys())


def test_the_ag_ui_client_approves_and_the_run_completes(tenant_env, api, model, tools):
    refund = tools.add("refund")
    agent = tenant_env.put_agent(tools=[refund.tool(approval={"by_user": True})])
    model.script(Reply(content=[tool_use(refund.name)]), "Refunded")
    library = install_npm_package("@ag-ui/client", "1.0.7") / "dist/index.mjs"
    example = (
        get_block("frontends.md", "js")
        .replace("@ag-ui/client", library.as_uri())
        .replace("https://warmloop.example.com/v1/ag-ui/assistant", f"{api.url}/v1/ag-ui/{agent}")
        .replace(
            "${token}", create_user_client(create_backend_client(tenant_env), "ada", agent).key
        )
    )

    run_command(find_node(), "--input-type=module", input=example)

    assert [item.output for item in api.get("/v1/runs").data] == ["Refunded"]
    assert len(refund.calls) == 1


def test_the_query_returns_the_cache_hit_ratio(tmp_path):
    rates = {"cache_read": 6, "cache_write": 1, "input": 1, "output": 5}
    series = [
        {"series": f'warmloop_tokens_total{{kind="{kind}",step="2"}}', "values": f"0+{60 * n}x20"}
        for kind, n in rates.items()
    ]
    check = {
        "expr": get_block("observability.md", "promql"),
        "eval_time": "20m",
        "exp_samples": [{"labels": '{step="2"}', "value": 0.75}],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yaml").write_text(yaml.dump({"tests": [test]}))

    assert "SUCCESS" in run_command(
        find_system_binary("promtool"), "test", "rules", tmp_path / "test.yaml"
    )


def test_the_simulator_is_scripted_and_bills():
    output = run_command(sys.executable, "-c", get_block("simulator.md", "python"), cwd=ROOT)

    assert float(output) > 0


def test_the_sample_test_passes(api, agent, model):
    run_python(get_block("contributing.md", "python"))["test_an_overload_is_retried"](
        api, agent, model
    )

    assert [call.status for call in model.calls()] == [529, 200]
