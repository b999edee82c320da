"""A synchronous client for the service's API."""

import uuid

import httpx2

from tests.harness.events import EventStream
from tests.harness.records import parse_json
from tests.harness.waiting import wait_until

SCOPES = ("runs:write", "runs:read", "usage:read", "agents:write", "approvals:write")
TERMINAL_STATUSES = ("completed", "failed", "cancelled")


def generate_unique_id(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def create_http_client():
    """Return a thread-safe HTTP client, whose connection pool `Api` instances share."""
    limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
    return httpx2.Client(timeout=30, limits=limits, trust_env=False)


class ApiError(Exception):
    """A response with a status of 400 or higher."""

    def __init__(self, response):
        request = response.request
        super().__init__(f"{request.method} {request.url}: {response.status_code} {response.text}")
        self.response = response
        self.status = response.status_code

    @property
    def code(self):
        return self.response.json()["error"]["code"]

    @property
    def message(self):
        return self.response.json()["error"]["message"]


class Api:
    """A client for one key and one API replica. A `run` parameter accepts a run or its id."""

    def __init__(self, http, url, key):
        self._http = http
        self.url = url
        self.key = key

    def with_key(self, key):
        return Api(self._http, self.url, key)

    def with_replica(self, replica):
        return Api(self._http, replica.url, self.key)

    # Any route

    def request(self, method, path, *, headers=None, stream=False, **options):
        """Return the response without checking its status. `options` are passed to httpx2."""
        auth_headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        request = self._http.build_request(
            method, self.url + path, headers=auth_headers | (headers or {}), **options
        )
        return self._http.send(request, stream=stream)

    def call(self, method, path, **options):
        """Return the response's JSON body, or raise `ApiError`."""
        response = _raise_for_status(self.request(method, path, **options))
        return parse_json(response.content) if response.content else None

    def get(self, path, **params):
        return self.call("GET", path, params=params or None)

    def put(self, path, /, **body):
        return self.call("PUT", path, json=body)

    def post(self, path, /, **body):
        return self.call("POST", path, json=body)

    def delete(self, path):
        return self.call("DELETE", path)

    def is_ready(self):
        try:
            return self.request("GET", "/readyz").is_success
        except httpx2.TransportError:
            return False

    # Administration. Each `put_*` method generates `id` if it is None, and returns it.

    def put_account(self, id=None, **fields):
        return self._put_resource("account", id, {"kind": "anthropic", **fields})

    def put_tenant(self, id=None, **fields):
        return self._put_resource("tenant", id, fields)

    def put_prompt(self, id=None, **fields):
        return self._put_resource("prompt", id, fields)

    def put_agent(self, id=None, **fields):
        return self._put_resource("agent", id, fields)

    def create_key(self, tenant, scopes=SCOPES, **fields):
        """Return `{id, key}`."""
        return self.post(f"/v1/admin/tenants/{tenant}/keys", scopes=list(scopes), **fields)

    def _put_resource(self, resource_type, id, body):
        id = id or generate_unique_id(resource_type)
        self.put(f"/v1/admin/{resource_type}s/{id}", **body)
        return id

    # Runs

    def start_run(self, agent, input="Hello", *, headers=None, **fields):
        body = {"agent": agent, "input": input, **fields}
        return self.call("POST", "/v1/runs", json=body, headers=headers)

    def stream_run(self, agent, input="Hello", *, headers=None, **fields):
        body = {"agent": agent, "input": input, "stream": True, **fields}
        return self._open_stream("POST", "/v1/runs", json=body, headers=headers)

    def run(self, agent, input="Hello", **fields):
        """Start a run, and return it once it has a terminal status."""
        return self.wait_for(self.start_run(agent, input, **fields))

    def get_run(self, run):
        return self.get(_get_run_path(run))

    def wait_for(self, run, *statuses, timeout=30):
        """Poll until the run's status is in `statuses` (default: terminal), and return the run."""
        __tracebackhide__ = True
        expected_statuses = statuses or TERMINAL_STATUSES

        def poll_run():
            current = self.get_run(run)
            if current.status in expected_statuses:
                return current
            assert current.status not in TERMINAL_STATUSES, (
                f"Expected a status in {expected_statuses}: {current}"
            )
            return None

        return wait_until(
            poll_run,
            timeout,
            interval=0.05,
            describe=lambda: f"the run's status is not in {expected_statuses}: {self.get_run(run)}",
        )

    def open_events(self, run, after=None, **options):
        """Open the run's event stream, from the start or after the event id `after`."""
        headers = {} if after is None else {"Last-Event-ID": after}
        return self._open_stream("GET", f"{_get_run_path(run)}/events", headers=headers, **options)

    def cancel(self, run):
        return self.call("POST", f"{_get_run_path(run)}/cancel")

    def list_approvals(self):
        return self.get("/v1/approvals").data

    def decide_approval(self, approval_id, decision):
        return self.post(f"/v1/approvals/{approval_id}", decision=decision)

    def _open_stream(self, method, path, **options):
        return EventStream(
            lambda: _raise_for_status(self.request(method, path, stream=True, **options))
        )

    # Usage

    def get_usage(self, **params):
        """Return `{totals, groups}`. The default window is 24 hours."""
        return self.get("/v1/usage/summary", **_add_default_window(params))

    def calls(self, **params):
        """Return one page of cost records."""
        return self.get("/v1/usage/calls", **_add_default_window(params)).data


def _raise_for_status(response):
    if response.is_error:
        response.read()
        raise ApiError(response)
    return response


def _get_run_path(run):
    return f"/v1/runs/{run if isinstance(run, str) else run['id']}"


def _add_default_window(params):
    return params if "from" in params else {"window": "24h", **params}
