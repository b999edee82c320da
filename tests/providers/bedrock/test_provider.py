"""Unit tests of the Bedrock client: credentials, wire format and errors. No account is stored."""

import asyncio
import json
import sys

import pytest
from pydantic import ValidationError

import app.providers
from app.core.cipher import Cipher
from app.core.errors import UnprocessableContent
from app.providers.accounts.schemas import AccountPut
from app.providers.accounts.service import put_account
from app.providers.bedrock import classify_bedrock_error
from app.providers.client import ProviderClient
from app.providers.errors import ProviderError
from app.providers.reply import Reply
from app.simulator import client as simulated
from app.simulator.client import Fault, Settings
from tests.harness import MODEL
from tests.providers.bedrock.support import AWS_LOCATION, SECRET

CIPHER = Cipher("k" * 32)
KEYS = {"access_key_id": "dummy", "secret_access_key": SECRET}


class StubDatabase:
    async def get(self, *_):
        return None

    def add(self, _):
        pass


def build_account(**fields):
    body = AccountPut(**{"kind": "bedrock"} | fields)
    return asyncio.run(put_account(StubDatabase(), CIPHER, "aws", body))


@pytest.fixture(autouse=True)
def credential_lookups(monkeypatch):
    """Stub the SDK's host credential lookup, so that no test uses it, and return its calls."""
    lookups = []

    def fail_lookup(**arguments):
        lookups.append(arguments)
        raise RuntimeError("Could not resolve AWS credentials from session")

    monkeypatch.setattr("anthropic._cloud_clients.bedrock._client.get_auth_headers", fail_lookup)
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK", raising=False)
    return lookups


@pytest.fixture
def send_request(model):
    def send_request(aws=None, **fields):
        aws = AWS_LOCATION | (aws or KEYS | {"access_key_id": model.key})
        target = build_account(aws=aws, base_url=model.url)
        reply = Reply()
        system = [{"type": "text", "text": simulated.filler(600)}]
        system[0]["cache_control"] = {"type": "ephemeral"}
        body = {"model": MODEL, "max_tokens": 100, "stream": True, "system": system} | fields
        body["messages"] = [{"role": "user", "content": "Hello"}]

        async def send():
            provider = ProviderClient(CIPHER, read_timeout_seconds=5)
            try:
                await provider.send_request(
                    target, json.dumps(body).encode(), reply, lambda _: None
                )
            finally:
                await provider.close()

        asyncio.run(send())
        return reply

    return send_request


def test_explicit_keys_prevent_host_credential_lookup(
    send_request, credential_lookups, monkeypatch
):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "the-hosts-token")
    monkeypatch.setenv("AWS_PROFILE", "no-such-profile")

    assert send_request().is_complete
    assert credential_lookups == []


def test_host_credentials_are_looked_up_only_if_enabled(send_request, credential_lookups, model):
    with pytest.raises(ProviderError) as exc_info:
        send_request({"use_host_credentials": True})

    assert (exc_info.value.kind, exc_info.value.may_be_billed) == ("unavailable", False)
    assert "no AWS credentials" in exc_info.value.message
    assert (len(credential_lookups), model.calls()) == (1, [])


def test_a_refresh_is_not_streamed(send_request):
    send_request()

    assert send_request(max_tokens=0, stream=False).usage["cache_read_input_tokens"] >= 600


def test_body_key_order_is_preserved(send_request, model):
    model.configure(Settings(record_requests=True))
    tools = [{"name": "z", "input_schema": {"type": "object", "properties": {"b": {}, "a": {}}}}]

    send_request(tools=tools)

    assert json.dumps(model.calls()[0].request["tools"]) == json.dumps(tools)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (Fault.rate_limit("tokens"), "rate_limit"),
        (Fault(status=400), "invalid"),
        (Fault(status=424), "unavailable"),
        (Fault(kind="garbage"), "unavailable"),
        (Fault(kind="close"), "unavailable"),
        (Fault(kind="drop"), "unavailable"),
    ],
)
def test_fault_has_the_same_kind_before_and_during_the_stream(send_request, model, fault, kind):
    model.script(fault, simulated.Reply(fault=fault, fault_after=1))

    for _ in range(2):
        with pytest.raises(ProviderError) as exc_info:
            send_request()
        assert exc_info.value.kind == kind


@pytest.mark.parametrize(
    ("status", "code", "message", "kind"),
    [
        (400, "ValidationException", "Input is too long for requested model.", "too_long"),
        (400, "ValidationException", "The provided model identifier is invalid.", "not_served"),
        (400, "ValidationException", "with on-demand throughput isn't supported", "not_served"),
        (400, "ValidationException", "tools.0: 'operation not allowed, api key'", "not_served"),
        (400, "ServiceQuotaExceededException", "", "rate_limit"),
        (403, "ExpiredTokenException", "The security token is expired", "unauthorized"),
        (403, "InvalidSignatureException", "Signature expired: 2027", "unavailable"),
        (403, "AccessDeniedException", "You don't have access to the model", "not_served"),
        (408, "ModelTimeoutException", "", "unavailable"),
        (429, "ModelNotReadyException", "", "overloaded"),
        (429, "", "From a proxy", "rate_limit"),
    ],
)
def test_errors_are_classified_by_status_code_and_message(status, code, message, kind):
    error = classify_bedrock_error(
        status, {"Message": message}, {"x-amzn-errortype": f"{code}:urn"}
    )

    assert error.kind == kind


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"aws": AWS_LOCATION | KEYS, "api_key": "k"}, "only one of"),
        ({"aws": AWS_LOCATION | KEYS | {"use_host_credentials": True}}, "only one of"),
        ({"aws": AWS_LOCATION | {"session_token": "t"}}, "give both"),
        ({"aws": {"region": "us-east-1"}, "api_key": "k"}, "inference_profile"),
        ({"aws": AWS_LOCATION | KEYS | {"region": "example.com/"}}, "region"),
        ({"aws": AWS_LOCATION | KEYS, "limits": {"input_tokens": 1}}, "are requests, tokens"),
        ({"aws": AWS_LOCATION | KEYS, "diagnostics": True}, "no `diagnostics`"),
        ({"api_key": "k"}, "go together"),
        ({"kind": "anthropic", "api_key": "k", "limits": {"tokens": 1}}, "are requests, input"),
    ],
)
def test_invalid_account_is_rejected(fields, expected_message):
    with pytest.raises((ValidationError, UnprocessableContent), match=expected_message):
        build_account(**fields)


def test_base_url_is_derived_from_the_region():
    saved = build_account(aws=AWS_LOCATION | KEYS | {"region": "us-gov-west-1"})

    assert saved.base_url == "https://bedrock-runtime.us-gov-west-1.amazonaws.com"
    assert not saved.diagnostics


def test_missing_bedrock_extra_is_named_in_api_and_worker_errors(send_request, monkeypatch):
    monkeypatch.delattr(app.providers, "aws", raising=False)
    monkeypatch.setitem(sys.modules, "app.providers.aws", None)
    with pytest.raises(ProviderError, match=r"warmloop\[bedrock\]"):
        send_request()

    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(UnprocessableContent, match=r"warmloop\[bedrock\]"):
        build_account(aws=AWS_LOCATION | KEYS)
