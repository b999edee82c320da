"""Provider errors are attributed to the account or the call, and suspended accounts recover."""

import json

import pytest

from app.simulator.client import Fault, Reply, Settings
from tests.harness import MODEL, wait_until
from tests.scheduling.support import (
    OTHER_MODEL,
    assert_runs_complete,
    get_buckets,
    get_outcome,
    get_pool,
    start_runs,
    wait_for_runs,
    wait_for_stall,
)

PROBED_FAULTS = {
    "key": Fault(status=401),
    "billing": Fault(status=402),
    "credit": Fault(status=400, message="Your credit balance is too low to access the API."),
    "hold": Fault(status=400, error_code="organization_on_hold"),
}
ACCOUNT_400S = {
    "hold": Fault(status=400, error_code="organization_on_hold"),
    "cmek": Fault(status=400, error_code="cmek_key_disabled"),
    "geo": Fault(status=400, error_code="inference_geo_required"),
    "urls": Fault(status=400, error_code="organization_url_fetch_disabled"),
    "retention": Fault(status=400, message="This model requires data retention to be enabled."),
    "search": Fault(status=400, message="Web search is not enabled for this organization."),
}


def get_account(tenant_env):
    return tenant_env.admin.get(f"/v1/admin/accounts/{tenant_env.account.id}")


def get_seconds_to_probe(tenant_env):
    query = "SELECT extract(epoch FROM probe_at - now()) AS seconds FROM accounts WHERE id = %s"
    return tenant_env.stack.sql(query, [tenant_env.account.id])[0].seconds


def make_probe_due(tenant_env):
    """Set `probe_at` to now, as tests cannot set the clock. Any edit makes workers reload it."""
    tenant_env.stack.sql(
        "UPDATE accounts SET probe_at = now() WHERE id = %s", [tenant_env.account.id]
    )
    tenant_env.admin.put_tenant()


@pytest.mark.parametrize("fault", PROBED_FAULTS.values(), ids=PROBED_FAULTS)
def test_a_suspended_account_is_probed_and_used_again(tenant_env, api, agent, model, fault):
    model.script(fault)
    assert api.run(agent, "Remember me", session_id="chat").status == "failed"
    account = get_account(tenant_env)
    assert (bool(account.set_aside), account.set_aside_until) == (True, None)
    assert 0 < get_seconds_to_probe(tenant_env) <= 15

    make_probe_due(tenant_env)

    wait_until(lambda: not get_account(tenant_env).set_aside)
    model.configure(Settings(record_requests=True))
    assert api.run(agent, session_id="chat").status == "completed"
    assert "Remember me" in json.dumps(model.calls()[-1].request)
    assert len(api.calls()) == len(model.calls()) - 1 == 2  # The operator pays for the probe.


def test_a_failed_probe_is_the_only_call_and_doubles_the_wait(tenant_env, api, agent, model):
    model.configure(Settings(revoked=True))
    api.run(agent)

    for call_count, backoff_seconds in ((2, 30), (3, 60)):
        make_probe_due(tenant_env)
        runs = wait_for_runs(api, start_runs(api, agent, 4))
        model.wait_for_calls(call_count)

        assert {get_outcome(run) for run in runs} == {"provider_unauthorized"}
        assert backoff_seconds - 10 < get_seconds_to_probe(tenant_env) <= backoff_seconds
    assert (len(model.calls()), get_account(tenant_env).set_aside) == (3, "unauthorized")


def test_a_spend_cap_is_not_probed(tenant_env, api, agent, model):
    model.script(Fault.spend_cap())

    api.run(agent)

    assert get_account(tenant_env).probe_at is None


@pytest.mark.parametrize("fault", ACCOUNT_400S.values(), ids=ACCOUNT_400S)
def test_a_400_about_the_account_fails_over(tenant_env, api, model, fault):
    fallback = tenant_env.add_account()
    model.script(fault.model_copy(update={"times": None}))

    assert_runs_complete(
        api, start_runs(api, tenant_env.put_agent(accounts=[tenant_env.account.id, fallback.id]), 3)
    )

    assert (model.bill().errors > 0, fallback.model.bill().calls) == (True, 3)


def test_an_account_that_may_not_fetch_urls_keeps_the_turn_and_the_session(api, agent, model):
    model.configure(Settings(record_requests=True))
    model.script(ACCOUNT_400S["urls"].model_copy(update={"times": None}), match='"type":"url"')
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}

    first = api.run(agent, [image, {"type": "text", "text": "Remember me"}], session_id="chat")
    second = api.run(agent, session_id="chat")

    assert (get_outcome(first), get_outcome(second)) == ("model_unavailable", "completed")
    assert "Remember me" in json.dumps(model.calls()[-1].request)


def test_the_schema_compilation_limit_delays_only_its_call(tenant_env, api, agent, model):
    code = "schema_compilation_rate_limit_exceeded"
    model.script(Fault(status=429, error_code=code, retry_after=30), match="New schema")
    delayed = api.start_run(agent, "New schema")

    stall = wait_for_stall(api, delayed)

    assert (stall.reason, stall.retry_after_ms) == ("rate_limit", 30_000)
    assert "run.stalled" not in api.stream_run(agent).read().names
    assert get_pool(tenant_env).paused_for is None
    api.cancel(delayed)


def test_an_overloaded_route_is_retried_when_the_fallback_is_not_served(tenant_env, api, model):
    model.script(Fault(status=529, retry_after=0, times=4), model=MODEL)
    model.script(Fault(status=404, times=None), model=OTHER_MODEL)

    run = api.run(tenant_env.put_agent(models=[MODEL, OTHER_MODEL]))

    assert (get_outcome(run), len(model.calls(MODEL))) == ("completed", 5)
    assert len(model.calls(OTHER_MODEL)) == 1


def test_isolated_429_without_headers_delays_only_its_call(tenant_env, api, agent, model):
    model.configure(Settings(rate_limit_headers=False))
    api.run(agent)
    model.script(Fault(status=429, retry_after=5), match="Unlucky")
    delayed = api.start_run(agent, "Unlucky")

    assert wait_for_stall(api, delayed).reason == "rate_limit"

    assert api.run(agent).status == "completed"
    assert (get_pool(tenant_env).paused_for, api.get_run(delayed).status) == (None, "stalled")
    api.cancel(delayed)


def test_limits_of_an_earlier_endpoint_no_longer_apply(tenant_env, api, agent, model):
    api.run(agent)
    wait_until(lambda: get_buckets(tenant_env)["input_tokens"].limit)
    gateway = tenant_env.stack.provider.for_key()
    gateway.configure(Settings(rate_limit_headers=False))
    url = gateway.url.replace("127.0.0.1", "localhost")

    tenant_env.admin.put_account(tenant_env.account.id, api_key=gateway.key, base_url=url)

    assert (api.run(agent).status, gateway.bill().calls) == ("completed", 1)
    assert [bucket.limit for bucket in get_buckets(tenant_env).values()] == [None] * 3


def test_input_that_is_0_only_at_the_end_is_billed_as_first_reported(api, agent, model):
    model.script(Reply(quirks=["zero_final_input"], usage={"input_tokens": 10_000}))

    run = api.run(agent)

    assert (run.usage.input_tokens, api.calls()[0].estimated) == (10_000, False)
    assert run.cost_usd == float(model.bill().cost_usd)


def test_input_that_is_never_reported_is_estimated_and_flagged(api, agent, model):
    model.script(Reply(quirks=["zero_usage"]))

    run = api.run(agent, "A long question. " * 2000)

    assert api.calls()[0].estimated
    assert 0.5 < run.cost_usd / float(model.bill().cost_usd) < 2


def test_a_body_that_stays_open_after_message_stop_does_not_delay_the_run(api, agent, model):
    model.script(Reply(content="Done", quirks=["open_after_stop"]))

    run = api.wait_for(api.start_run(agent), timeout=10)

    assert (run.output, api.calls()[0].estimated) == ("Done", False)
    model.wait_for_calls(1)  # The worker closes the connection.
