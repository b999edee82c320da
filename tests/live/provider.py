"""Raw requests to the account under test, within the budget."""

import json
import threading
import time
from dataclasses import dataclass
from urllib.parse import quote

import httpx2

from app.providers import aws
from tests.harness.records import Record, parse_json
from tests.live.budget import count_tokens_by_kind
from tests.live.results import Incomplete

CLAUDE_API_URL = "https://api.anthropic.com"
API_VERSION = "2026-10-21"
BEDROCK_VERSION = "bedrock-2023-05-31"

_ATTEMPT_COUNT = 3
_MAX_RETRY_SECONDS = 60


class Rejected(Exception):
    """The provider returned HTTP 400. The message is the response body."""


@dataclass(frozen=True)
class Message:
    body: Record
    headers: httpx2.Headers

    @property
    def tokens(self):
        return Record(count_tokens_by_kind(self.body.usage))

    @property
    def read_tokens(self):
        return self.tokens.cache_read

    @property
    def written_tokens(self):
        return self.tokens.cache_write_5m + self.tokens.cache_write_1h

    @property
    def prompt_tokens(self):
        return self.tokens.input + self.read_tokens + self.written_tokens


class Provider:
    """`account` is an `AccountSettings`. Nothing is read from the environment, not even a proxy."""

    def __init__(self, account, model, budget):
        self.account = account
        self.model = model
        self.budget = budget
        self.is_bedrock = account.aws is not None
        default_url = account.aws.url if account.aws else CLAUDE_API_URL
        self.url = (account.base_url or default_url).rstrip("/")
        self.usage_by_request_id = {}
        self._api_key = account.api_key.get_secret_value() if account.api_key else None
        self._aws_keys = account.aws.keys if account.aws else {}
        self._http = httpx2.Client(timeout=180, trust_env=False)
        self._lock = threading.Lock()

    def close(self):
        self._http.close()

    def redact(self, text):
        for secret in filter(None, [self._api_key, *self._aws_keys.values()]):
            text = text.replace(secret, "[key]")
        return text

    def create_message(self, messages, *, max_tokens=16, **fields):
        """Return the reply, or raise `Rejected` or `Incomplete`."""
        body = {"max_tokens": max_tokens, "messages": messages, **fields}
        headers = {"content-type": "application/json"}
        if self.is_bedrock:
            path = f"/model/{quote(self.account.aws.get_model_id(self.model), safe=':')}/invoke"
            body["anthropic_version"] = BEDROCK_VERSION
        else:
            path = "/v1/messages"
            body["model"] = self.model
            headers["anthropic-version"] = API_VERSION

        for attempts_left in reversed(range(_ATTEMPT_COUNT)):
            response = self.send(path, headers, json.dumps(body).encode())
            status = response.status_code
            if not attempts_left or (status != 429 and status < 500):
                break
            delay = response.headers.get("retry-after", "")
            time.sleep(min(int(delay), _MAX_RETRY_SECONDS) if delay.isdecimal() else 5)

        if status == 200 and _read_usage(response):
            return Message(parse_json(response.content), response.headers)
        detail = " ".join(self.redact(response.text).split())[:400]
        if status == 400:
            raise Rejected(detail)
        suffix = " with no usable usage report" if status == 200 else ""
        raise Incomplete(f"the provider returned {status}{suffix}: {detail}")

    def send(self, path, headers, content):
        """Authenticate and send one request, and return its complete response."""
        request = self._http.build_request(
            "POST", self.url + path, headers=headers, content=content
        )
        if self._aws_keys:
            aws.sign_request(request, self._aws_keys, self.account.aws.region)
        else:
            request.headers["authorization"] = f"Bearer {self._api_key}"

        with self._lock:
            # A token has at least one byte.
            reserved_usd = self.budget.reserve(len(content), json.loads(content)["max_tokens"])
            try:
                response = self._http.send(request)
            except httpx2.HTTPError as error:
                if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                    self.budget.settle(reserved_usd, 0)
                raise Incomplete(f"the request to {self.url} failed: {error!r}") from None
            if not response.is_success:
                self.budget.settle(reserved_usd, 0)
            elif usage := _read_usage(response):
                self.budget.settle(reserved_usd, self.budget.compute_cost(usage))
                id_header = "x-amzn-requestid" if self.is_bedrock else "request-id"
                self.usage_by_request_id[response.headers.get(id_header)] = usage
        return response


def _read_events(response):
    if "amazon.eventstream" in response.headers["content-type"]:
        return aws.AwsEventStreamDecoder().feed(response.content)
    lines = response.content.splitlines()
    return (json.loads(line[5:]) for line in lines if line.startswith(b"data:") and b"{" in line)


def _read_usage(response):
    """Return the final usage that a reply reports, or None if it has none or counts no input."""
    try:
        if "json" in response.headers["content-type"]:
            usage = response.json()["usage"]
        else:
            events = {event["type"]: event for event in _read_events(response)}
            usage = events["message_start"]["message"]["usage"]
            final = events["message_delta"]["usage"]
            # Counts are cumulative, but some gateways end with zeros for the input.
            usage |= {key: value for key, value in final.items() if value or key == "output_tokens"}
        tokens = count_tokens_by_kind(usage)
    except Exception:  # noqa: BLE001 - the call then keeps its reservation, whatever the cause
        return None
    return usage if sum(tokens.values()) > tokens["output"] else None
