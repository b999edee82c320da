"""Messages to a busy session, and requests that are sent twice."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import ApiError, generate_unique_id, wait_until
from tests.harness.invariants import assert_run_invariants
from tests.harness.replies import start_paused_run

STACK = {"apis": 2, "workers": 2}


def send_concurrently(tenant_env, count, **fields):
    """Send `count` identical requests concurrently to both replicas, and return the responses."""
    headers = fields.pop("headers", None)
    body = {"agent": tenant_env.agent, "input": "Hello", **fields}

    def send(index):
        api = tenant_env.api.with_replica(tenant_env.stack.apis[index % 2])
        return api.request("POST", "/v1/runs", json=body, headers=headers)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(send, range(count)))


def get_transcript(api, session_id):
    return api.get(f"/v1/sessions/{session_id}/messages").data


def test_messages_to_a_busy_session_queue_and_run_in_order(tenant_env):
    api = tenant_env.api
    first, _ = start_paused_run(tenant_env)
    later = [api.start_run(tenant_env.agent, session_id=first.session_id) for _ in range(3)]

    assert api.open_events(later[0]).read_until("run.stalled").data.reason == "session_busy"
    assert len(tenant_env.model.calls()) == 1
    tenant_env.model.release()

    assert api.wait_for(later[-1]).status == "completed"
    assert [
        (message.run_id, message.kind) for message in get_transcript(api, first.session_id)
    ] == [(run.id, kind) for run in (first, *later) for kind in ("input", "reply")]


def test_concurrent_messages_to_a_new_session_are_serialized(tenant_env):
    runs = [response.json() for response in send_concurrently(tenant_env, 12, session_id="shared")]

    assert {tenant_env.api.wait_for(run).status for run in runs} == {"completed"}
    assert [message.kind for message in get_transcript(tenant_env.api, "shared")] == [
        "input",
        "reply",
    ] * 12


def test_on_busy_reject_rejects_a_busy_session_and_accepts_an_idle_one(tenant_env):
    first, stream = start_paused_run(tenant_env)
    fields = {"session_id": first.session_id, "on_busy": "reject"}

    with pytest.raises(ApiError) as exc_info:
        tenant_env.api.start_run(tenant_env.agent, **fields)

    assert (exc_info.value.status, exc_info.value.code) == (409, "session_busy")
    tenant_env.model.release()
    stream.read()
    assert tenant_env.api.run(tenant_env.agent, **fields).status == "completed"


def test_interrupt_cancels_the_running_and_the_queued(tenant_env):
    api = tenant_env.api
    first, _ = start_paused_run(tenant_env)
    queued = api.start_run(tenant_env.agent, session_id=first.session_id)
    tenant_env.model.script("Instead.")

    run = api.run(tenant_env.agent, session_id=first.session_id, on_busy="interrupt")

    assert run.output == "Instead."
    assert [api.get_run(earlier).status for earlier in (first, queued)] == ["cancelled"] * 2
    wait_until(lambda: [call.disconnected for call in tenant_env.model.calls()] == [True, False])
    assert_run_invariants(tenant_env, run)


def test_one_of_concurrent_interrupts_completes(tenant_env):
    first, _ = start_paused_run(tenant_env)

    responses = send_concurrently(tenant_env, 8, session_id=first.session_id, on_busy="interrupt")

    assert "completed" in {
        tenant_env.api.wait_for(response.json()).status for response in responses
    }
    assert tenant_env.api.get_run(first).status == "cancelled"
    assert_run_invariants(tenant_env, first)


def test_repeated_request_returns_the_original_run_or_stream(api, agent, model):
    key = {"Idempotency-Key": "order-1"}
    run = api.run(agent, headers=key)

    assert api.start_run(agent, headers=key) == run
    assert api.stream_run(agent, headers=key).read() == api.open_events(run).read()
    assert len(model.calls()) == 1


def test_a_key_cannot_be_used_for_another_request(api, agent):
    key = {"Idempotency-Key": "order-1"}
    api.start_run(agent, "One thing", headers=key)

    with pytest.raises(ApiError) as exc_info:
        api.start_run(agent, "Another", headers=key)

    assert (exc_info.value.status, exc_info.value.code) == (409, "idempotency_key_reused")


def test_tenants_do_not_share_idempotency_keys(tenant_env):
    key = {"Idempotency-Key": "order-1"}

    first_run, second_run = (
        api.start_run(tenant_env.agent, headers=key)
        for api in (tenant_env.api, tenant_env.create_client())
    )

    assert first_run.id != second_run.id


@pytest.mark.parametrize("on_busy", [None, "queue", "reject", "interrupt"])
def test_concurrent_duplicate_requests_create_one_run(tenant_env, on_busy):
    for _ in range(4):
        session = (
            {"session_id": generate_unique_id("session"), "on_busy": on_busy} if on_busy else {}
        )

        responses = send_concurrently(
            tenant_env, 16, headers={"Idempotency-Key": generate_unique_id("key")}, **session
        )

        assert {response.status_code for response in responses} == {202}
        (run_id,) = {response.json()["id"] for response in responses}
        assert tenant_env.api.wait_for(run_id).status == "completed"
    assert [session.run_count for session in tenant_env.api.get("/v1/sessions").data] == [1] * 4
    assert len(tenant_env.model.calls()) == 4


def test_write_on_one_replica_is_immediately_visible_on_the_other(stack, tenant_env):
    other_replica = tenant_env.api.with_replica(stack.apis[1])

    for turn in range(1, 6):
        run = tenant_env.api.start_run(tenant_env.agent, session_id="shared", wait=True)

        assert other_replica.get_run(run) == run
        assert len(get_transcript(other_replica, "shared")) == 2 * turn
