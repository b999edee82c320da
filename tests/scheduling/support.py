"""Helpers that create contention for quota and inspect the scheduling order."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from app.simulator.client import Settings, filler
from tests.harness import MODEL, generate_unique_id, wait_until

OTHER_MODEL = "claude-haiku-5-5"


def generate_text(tokens):
    """Return unique text of `tokens` tokens, which is in no cache."""
    return filler(tokens, seed=generate_unique_id("text"))


def start_runs(api, agent, count, input="Hello", *, tokens=None, **fields):
    """Start `count` runs concurrently. With `tokens`, each has a unique input of that size."""

    def start_run(_):
        return api.start_run(agent, generate_text(tokens) if tokens else input, **fields)

    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(start_run, range(count)))


def wait_for_runs(api, runs):
    return [api.wait_for(run) for run in runs]


def assert_runs_complete(api, runs):
    __tracebackhide__ = True
    runs = wait_for_runs(api, runs)
    assert [run.error for run in runs if run.status != "completed"] == []
    return runs


def get_outcome(run):
    return run.error.code if run.error else run.status


def wait_for_stall(api, run):
    """Wait for the run's first `run.stalled` event, and return its data."""
    with api.open_events(run) as stream:
        return stream.read_until("run.stalled", timeout=15).data


def update_account(tenant_env, account=None, **fields):
    account = account or tenant_env.account
    tenant_env.admin.put_account(
        account.id, api_key=account.model.key, base_url=account.model.url, **fields
    )


def get_pool(tenant_env, model=MODEL):
    """Return the account's pool for `model` from `/v1/admin/capacity`, or None."""
    pools = tenant_env.admin.get("/v1/admin/capacity").data
    return next(
        (p for p in pools if tenant_env.account.id in p.accounts and model in p.models), None
    )


def get_buckets(tenant_env, model=MODEL):
    return {bucket.bucket: bucket for bucket in get_pool(tenant_env, model).buckets}


def wait_for_queue(tenant_env, length):
    __tracebackhide__ = True
    wait_until(
        lambda: (pool := get_pool(tenant_env)) and pool.queued_calls == length,
        interval=0.1,
        describe=lambda: f"expected {length} queued calls: {get_pool(tenant_env)}",
    )


def get_call_intervals(calls):
    return [later.started_at - earlier.started_at for earlier, later in pairwise(calls)]


class Gate:
    """Keeps all calls queued until `open`, so that their order does not depend on timing.

    It configures a limit of 1 per minute on `bucket`, and consumes it with one run.
    """

    def __init__(self, tenant_env, bucket="requests"):
        self._tenant_env = tenant_env
        self._bucket = bucket
        tenant_env.model.configure(Settings(rate_limit_headers=False, record_requests=True))
        update_account(tenant_env, limits={bucket: 1})
        tenant_env.api.run(tenant_env.put_agent())
        tenant_env.model.clear_calls()

    def open(self, per_minute, *, queue_length):
        wait_for_queue(self._tenant_env, queue_length)
        update_account(self._tenant_env, limits={self._bucket: per_minute})

    def get_call_order(self, count):
        """Wait for `count` calls, and return the first word of each call's input."""
        calls = self._tenant_env.model.wait_for_calls(count, ended=False, timeout=20)[:count]
        return [call.request["messages"][0]["content"][-1]["text"].split()[0] for call in calls]
