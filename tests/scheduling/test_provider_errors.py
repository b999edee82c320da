"""The handling of each kind of provider error."""

import pytest

from app.simulator.client import Fault, Reply, Settings, text
from tests.harness import MODEL, wait_until
from tests.scheduling.support import (
    OTHER_MODEL,
    assert_runs_complete,
    get_call_intervals,
    get_outcome,
    get_pool,
    start_runs,
    update_account,
    wait_for_runs,
    wait_for_stall,
)

SPEND_CAPS = {
    "enforced": Fault.spend_cap("enforced", times=None),
    "with retry-after": Fault.spend_cap(times=None).model_copy(update={"retry_after": 1}),
    "contract": Fault.spend_cap("contract", times=None),
    "the operator's own": Fault.spend_cap("specified", times=None),
    "billing": Fault(status=402, times=None),
    "no credit": Fault(status=400, message="Your credit balance is too low.", times=None),
}


def get_suspension_reason(tenant_env):
    return tenant_env.admin.get(f"/v1/admin/accounts/{tenant_env.account.id}").set_aside


def test_a_429_pauses_every_worker_and_releases_them_gradually(tenant_env, api, agent, model):
    api.run(agent)
    model.script(Fault.rate_limit("requests", retry_after=2))
    first = api.start_run(agent)
    wait_until(lambda: get_pool(tenant_env).paused_for == "rate_limit")

    assert_runs_complete(api, [first, *start_runs(api, agent, 12)])

    _, rejected, *released = model.calls()
    assert released[0].started_at >= rejected.started_at + 2
    assert sum(get_call_intervals(released)) > 0.25


@pytest.mark.parametrize("bucket", ["requests", "input_tokens", "output_tokens"])
def test_429_stall_reports_bucket_and_retry_time(api, agent, model, bucket):
    model.script(Fault.rate_limit(bucket, retry_after=30))

    stall = wait_for_stall(api, api.start_run(agent))

    assert (stall.reason, stall.bucket, stall.model) == ("rate_limit", bucket, MODEL)
    assert stall.retry_after_ms == 30_000


def test_429_without_retry_after_uses_exponential_backoff(api, agent, model):
    model.script(Fault.rate_limit(retry_after=None, times=2))

    assert api.run(agent).status == "completed"

    first, second = get_call_intervals(model.calls())
    assert first >= 0.5
    assert second >= 1


def test_429s_do_not_count_toward_max_attempts(api, agent, model):
    model.script(*[Fault(status=429, retry_after=0), Fault(status=500, retry_after=0)] * 4)

    assert api.run(agent).status == "completed"


def test_an_overload_in_mid_stream_is_retried_and_its_text_dropped(api, agent, model):
    model.script(
        Reply(content=[text("Half ", "an ", "answer")], fault=Fault.overloaded(), fault_after=2),
        "The whole answer",
    )

    events = api.stream_run(agent, session_id="chat").read()

    assert events.text == events[-1].data.output == "The whole answer"
    assert len(events.filter_by_name("step.discarded")) == 1
    assert events.filter_by_name("run.stalled")[0].data.reason == "overloaded"
    assert [call.outcome for call in api.calls()] == ["end_turn", "overloaded"]
    assert len(api.get("/v1/sessions/chat/messages").data) == 2


def test_pool_pauses_only_if_most_calls_are_overloaded(tenant_env, api, agent, model):
    model.script(Fault(status=529, retry_after=30, times=None), match="Unlucky")

    assert wait_for_stall(api, api.start_run(agent, "Unlucky")).reason == "overloaded"
    assert "run.stalled" not in api.stream_run(agent).read().names

    start_runs(api, agent, 5, "Unlucky")
    wait_until(lambda: get_pool(tenant_env).paused_for == "overloaded")
    queued_run = api.start_run(agent)
    assert (wait_for_stall(api, queued_run).reason, api.calls(run_id=queued_run.id)) == (
        "overloaded",
        [],
    )


@pytest.mark.parametrize("status", [429, 529])
def test_sporadic_rejections_do_not_slow_the_pool(api, agent, model, status):
    for _ in range(10):
        model.script(Fault(status=status, retry_after=0))
        assert_runs_complete(api, [api.run(agent), *start_runs(api, agent, 3)])

    assert_runs_complete(api, start_runs(api, agent, 8))

    # If each error had increased the call interval, it would be several seconds.
    assert min(get_call_intervals(model.calls()[-8:])) < 0.1


def test_pool_returns_to_full_rate_after_consecutive_overloads(api, agent, model):
    model.script(Fault(status=529, retry_after=0, times=8))
    wait_for_runs(api, start_runs(api, agent, 2))

    assert_runs_complete(api, start_runs(api, agent, 12))

    assert min(get_call_intervals(model.calls()[-4:])) < 0.1


@pytest.mark.parametrize(
    ("status", "code"), [(500, "provider_error"), (529, "provider_overloaded")]
)
def test_total_attempts_equal_max_attempts(api, agent, model, status, code):
    model.script(Fault(status=status, retry_after=0, times=None))

    run = api.run(agent)

    assert run.error.code == code
    assert len(model.calls()) == len(api.calls()) == 6  # The default of `max_attempts`.


@pytest.mark.parametrize("cap", SPEND_CAPS.values(), ids=SPEND_CAPS)
def test_a_spend_cap_is_tried_once(tenant_env, api, agent, model, cap):
    model.script(cap)

    runs = wait_for_runs(api, start_runs(api, agent, 6))

    assert {get_outcome(run) for run in runs} == {"provider_spend_limit"}
    assert len(model.calls()) == 1
    assert get_suspension_reason(tenant_env) == "spend_limit"


@pytest.mark.parametrize(
    "settings", [Settings(spend_cap_usd=0), Settings(revoked=True)], ids=["capped", "revoked"]
)
def test_runs_fail_over_from_a_suspended_account(tenant_env, api, model, settings):
    fallback = tenant_env.add_account()
    agent = tenant_env.put_agent(accounts=[tenant_env.account.id, fallback.id])
    model.configure(settings)

    assert_runs_complete(api, start_runs(api, agent, 8))

    assert (len(model.calls()), fallback.model.bill().calls) == (1, 8)


def test_capped_account_is_used_again_after_resume(tenant_env, api, agent, model):
    model.script(Fault.spend_cap())
    assert get_outcome(api.run(agent)) == get_outcome(api.run(agent)) == "provider_spend_limit"

    tenant_env.admin.post(f"/v1/admin/accounts/{tenant_env.account.id}/resume")

    assert api.run(agent).status == "completed"


def test_capped_account_is_suspended_until_the_month_ends(tenant_env, api, agent, model):
    model.script(Fault.spend_cap())

    api.run(agent)

    until = tenant_env.admin.get(f"/v1/admin/accounts/{tenant_env.account.id}").set_aside_until
    assert until.endswith("-01T00:00:00Z")


def test_revoked_key_is_tried_once_and_a_new_key_resumes_the_account(tenant_env, api, agent, model):
    model.configure(Settings(revoked=True))
    runs = wait_for_runs(api, start_runs(api, agent, 4))
    assert {get_outcome(run) for run in runs} == {"provider_unauthorized"}
    assert (len(model.calls()), get_suspension_reason(tenant_env)) == (1, "unauthorized")

    model.configure(Settings(revoked=False))
    update_account(tenant_env)

    assert api.run(agent).status == "completed"


@pytest.mark.parametrize("retry_after", [60, 3600], ids=["in the queue", "suspended"])
def test_a_stalled_run_fails_at_its_deadline(api, agent, model, retry_after):
    model.script(Fault.rate_limit(retry_after=retry_after))

    run = api.wait_for(api.start_run(agent, timeout_seconds=1.5), timeout=15)

    assert get_outcome(run) == "deadline_exceeded"


def test_a_long_retry_after_on_a_server_error_fails_over_without_waiting(tenant_env, api, model):
    agent = tenant_env.put_agent(models=[MODEL, OTHER_MODEL])
    model.script(Fault(status=503, retry_after=60, times=None), model=MODEL)

    run = api.wait_for(api.start_run(agent), timeout=15)

    assert (run.status, [call.model for call in model.calls()]) == (
        "completed",
        [MODEL, OTHER_MODEL],
    )
