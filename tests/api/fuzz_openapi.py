"""Sends requests generated from the OpenAPI document, and prints those that cause a 5xx.

Schemathesis pins an older jsonschema-rs than the service uses, so `test_openapi` runs this script
in a separate environment. Its options arrive as JSON on standard input.
"""

import json
import sys
from contextlib import suppress

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode

options = json.load(sys.stdin)
mode = GenerationMode(options["mode"])
report = {"request_count": 0, "errors": []}


def overwrite_fields(fields, values):
    if isinstance(fields, dict):
        fields.update((name, value) for name, value in values.items() if name in fields)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=5,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(st.data())
def send_requests(operation, data):
    case = data.draw(operation.as_strategy(generation_mode=mode))
    if mode is GenerationMode.POSITIVE:
        overwrite_fields(case.path_parameters, options["in_path"])
        overwrite_fields(case.body, options["in_body"])
    overwrite_fields(case.body, options["always"])
    key = options["admin_key" if "/admin/" in operation.path else "tenant_key"]
    credential = {"Authorization": f"Bearer {key}"}
    response = case.call(options["url"], headers=credential, allow_redirects=False)
    report["request_count"] += 1
    if response.status_code >= 500:
        report["errors"].append(case.as_curl_command())


schema = schemathesis.openapi.from_dict(options["document"])
schema.validate()
for operation in schema.get_all_operations():
    with suppress(Unsatisfiable):  # An operation without parameters has no invalid request.
        send_requests(operation.ok())
json.dump(report, sys.stdout)
