"""The OpenAPI document, and requests generated from it.

This stack has no worker, so no generated account, agent, tool or webhook is ever called.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from uv import find_uv_bin

from app.auth.caller import Scope
from tests.harness import MODEL, Stack
from tests.harness.environment import build_clean_environment

DIRECTORY = Path(__file__).parent


@pytest.fixture(scope="module")
def stack(databases, tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("openapi"), databases=databases, workers=0) as stack:
        yield stack


@pytest.fixture(scope="module")
def document(stack):
    return stack.create_client(None).request("GET", "/openapi.json").json()


def test_the_run_example_of_the_document_works(document, tenant_env, api):
    (example,) = document["components"]["schemas"]["RunCreate"]["examples"]
    tenant_env.put_agent(example["agent"])

    with api.stream_run(**example) as stream:
        assert stream.read_until("run.created")


@pytest.mark.parametrize("mode", ["positive", pytest.param("negative", marks=pytest.mark.slow)])
def test_the_document_is_valid_and_generated_requests_cause_no_server_error(
    stack, document, tenant_env, admin, agent, mode, tmp_path
):
    api = tenant_env.create_client(tenant_env.tenant, get_args(Scope))
    api.put(f"/v1/prompts/{agent}", text="Ours")
    api.put(f"/v1/agents/{agent}", prompt=agent, models=[MODEL])
    run = api.cancel(api.start_run(agent))
    # Generated ids match no resource and would only produce 404s, so substitute real ones.
    in_path = {"id": agent, "run_id": run.id, "session_id": run.session_id}
    in_path["tenant_id"] = admin.put_tenant()
    in_path |= dict.fromkeys(["provider_id", "issuer_id", "webhook_id", "name"], "ours")
    in_body = {"agent": tenant_env.put_agent(), "prompt": agent, "models": [MODEL]}
    in_body |= dict.fromkeys(["url", "authorize_url", "token_url"], stack.tools.url)
    # No request may block, or make the API connect to a generated address.
    always = {"stream": False, "wait": False, "revoke_url": None}
    always |= {"issuer": stack.tools.url, "jwks_uri": None}
    options = {"mode": mode, "document": document, "url": api.url}
    options |= {"admin_key": admin.key, "tenant_key": api.key}
    options |= {"in_path": in_path, "in_body": in_body, "always": always}

    report = run_fuzzer(options, tmp_path)

    assert report["errors"] == []
    assert report["request_count"] > len(document["paths"])


def run_fuzzer(options, working_directory):
    command = [find_uv_bin(), "run", "--quiet", "--no-project", "--isolated"]
    command += ["--python", sys._base_executable, "--compile-bytecode"]
    command += ["--with-requirements", DIRECTORY / "schemathesis.lock"]
    output = subprocess.check_output(
        [*command, "python", DIRECTORY / "fuzz_openapi.py"],
        input=json.dumps(options).encode(),
        cwd=working_directory,
        env=build_clean_environment(),
    )
    return json.loads(output)
