"""Request bodies are bounded, and all errors use the same response format."""

import pytest

from app.core.sanitize import MAX_DEPTH, MAX_VALUES
from tests.harness import generate_unique_id


@pytest.fixture
def put_prompt(admin):
    return lambda content, **options: admin.request(
        "PUT", f"/v1/admin/prompts/{generate_unique_id('prompt')}", content=content, **options
    )


def parse_error(response):
    (error,) = response.json().values()
    assert error["message"]
    return response.status_code, error["code"]


INVALID_JSON = {
    "truncated": b'{"text": "a',
    "not UTF-8": b'{"text": "\xff"}',
    "NaN": b'{"text": NaN}',
    "overflow": b'{"text": 1e999}',
    "oversized number": b'{"text": %s}' % (b"9" * 5000),
    "deep": b"[" * (MAX_DEPTH + 2) + b"]" * (MAX_DEPTH + 2),
    "very deep": b"[" * 100_000,
    "wide": b"[%s0]" % (b"0," * MAX_VALUES),
}


@pytest.mark.parametrize("name", INVALID_JSON)
def test_invalid_json_is_rejected(put_prompt, name):
    assert parse_error(put_prompt(INVALID_JSON[name])) == (422, "invalid_json")


@pytest.mark.parametrize(
    "content", [b"", b"null", b"[]", b'"text"', b'{"text": "a", "\\ud800": 1}']
)
def test_json_that_fails_validation_is_rejected(put_prompt, content):
    assert parse_error(put_prompt(content)) == (422, "invalid_request")


def test_a_byte_order_mark_and_curls_content_type_are_accepted(put_prompt):
    form = {"Content-Type": "application/x-www-form-urlencoded"}

    assert put_prompt(b'\xef\xbb\xbf{"text": "a"}', headers=form).status_code == 200


def test_the_deepest_accepted_schema_can_be_saved_read_and_run(tenant_env, admin, api, tools):
    nested = {}
    for _ in range(MAX_DEPTH - 4):
        nested = {"a": nested}

    agent = tenant_env.put_agent(
        tools=[tools.add().tool(input_schema={"type": "object", "x": nested})]
    )

    assert admin.get(f"/v1/admin/agents/{agent}").spec.tools[0].input_schema.x == nested
    assert admin.get(f"/v1/admin/agents/{agent}/diff").diff == ""
    assert api.run(agent).status == "completed"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v1/runs/a%00b", 422),
        ("/v1/runs?user=a%00b", 422),
        ("/v1/runs/%ED%A0%80", 422),
        ("/v1/runs?user=%ED%A0%80", 200),
        ("/v1/runs/abc%0A", 422),
    ],
)
def test_unstorable_characters_in_a_url_cause_no_server_error(admin, path, status):
    assert admin.request("GET", path).status_code == status


def test_unknown_route_or_method_uses_the_standard_error_format(admin):
    assert parse_error(admin.request("GET", "/v1/nothing")) == (404, "not_found")
    assert parse_error(admin.request("PATCH", "/v1/runs")) == (405, "method_not_allowed")
