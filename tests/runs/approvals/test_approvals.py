"""A tool that requires approval runs only after it is approved."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator.client import Reply, tool_use
from app.tools.approval_rules import ApprovalRule
from tests.harness import ApiError
from tests.harness.api import SCOPES


@pytest.fixture
def refund(tools):
    return tools.add("refund", "Refunded")


@pytest.fixture
def agent(tenant_env, refund):
    return tenant_env.put_agent(tools=[refund.tool(approval=True)])


@pytest.fixture
def start_refund_run(api, agent, model):
    def start(*amounts, **fields):
        model.script(Reply(content=[tool_use("refund", {"usd": usd}) for usd in amounts]), "Done")
        return api.wait_for(api.start_run(agent, **fields), "waiting")

    return start


def get_tool_completions(api, run):
    return [event.data for event in api.open_events(run).read().filter_by_name("tool.completed")]


def test_approved_call_is_executed(stack, api, refund, start_refund_run):
    run = start_refund_run(5)
    with api.open_events(run) as stream:
        requested = stream.read_until("approval.requested").data
    (pending,) = api.list_approvals()
    assert (
        (requested.name, requested.input) == (pending.name, pending.input) == ("refund", {"usd": 5})
    )
    assert (pending.id, pending.run_id, refund.calls) == (requested.approval_id, run.id, [])
    assert stack.sql("SELECT worker_id FROM runs WHERE id = %s", [run.id]) == [{"worker_id": None}]

    decided = api.decide_approval(pending.id, "approve")

    assert api.wait_for(run).output == "Done"
    assert ([call.json for call in refund.calls], api.list_approvals()) == ([{"usd": 5}], [])
    assert (decided.decision, decided.decided_by) == ("approve", api.get("/v1/me").key_id)


def test_denied_call_is_skipped_and_returns_an_error_result(api, refund, start_refund_run):
    run = start_refund_run(5)

    api.decide_approval(api.list_approvals()[0].id, "deny")

    (outcome,) = get_tool_completions(api, run)
    assert (outcome.is_error, refund.calls, api.get_run(run).output) == (True, [], "Done")
    assert "denied" in outcome.output


def test_the_run_waits_for_every_decision(api, refund, start_refund_run):
    run = start_refund_run(5, 5000)
    small, large = sorted(api.list_approvals(), key=lambda approval: approval.input.usd)

    api.decide_approval(small.id, "approve")
    refund.wait_for_calls()
    assert (api.wait_for(run, "waiting").status, api.list_approvals()) == ("waiting", [large])
    api.decide_approval(large.id, "deny")

    assert api.wait_for(run).output == "Done"
    assert [call.json for call in refund.calls] == [{"usd": 5}]


def test_an_approval_covers_one_call_only(api, agent, model, refund):
    model.script(Reply(content=[tool_use("refund")], times=2))
    with api.stream_run(agent) as stream:
        api.decide_approval(stream.read_until("approval.requested").data.approval_id, "approve")

        again = stream.read_until("approval.requested").data

    assert ([a.id for a in api.list_approvals()], len(refund.calls)) == ([again.approval_id], 1)


def test_a_decision_can_be_repeated_but_not_changed(api, refund, start_refund_run):
    run = start_refund_run(5)
    (approval,) = api.list_approvals()

    first, again = (api.decide_approval(approval.id, "approve") for _ in range(2))
    with pytest.raises(ApiError) as exc_info:
        api.decide_approval(approval.id, "deny")

    assert (again, exc_info.value.code) == (first, "approval_closed")
    assert (api.wait_for(run).output, len(refund.calls)) == ("Done", 1)


def test_cancelling_the_run_closes_its_approvals(api, agent, refund, start_refund_run):
    run = start_refund_run(5)
    (approval,) = api.list_approvals()

    api.cancel(run)

    with pytest.raises(ApiError) as exc_info:
        api.decide_approval(approval.id, "approve")
    assert (exc_info.value.code, api.list_approvals(), refund.calls) == ("approval_closed", [], [])
    assert api.run(agent, session_id=run.session_id).output == "Done"


def test_a_tool_removed_during_the_wait_is_not_called(
    tenant_env, api, agent, refund, start_refund_run
):
    run = start_refund_run(5)

    tenant_env.put_agent(agent, tools=[])
    api.decide_approval(api.list_approvals()[0].id, "approve")

    assert ([outcome.is_error for outcome in get_tool_completions(api, run)], refund.calls) == (
        [True],
        [],
    )


def test_rule_requires_approval_only_if_it_matches_or_cannot_be_evaluated(
    tenant_env, api, agent, refund, start_refund_run
):
    tenant_env.put_agent(agent, tools=[refund.tool(approval={"when": "input.usd > 100"})])

    start_refund_run(99.5, 100, 100.5, "many")

    assert sorted(call.json.usd for call in refund.calls) == [99.5, 100]
    assert {approval.input.usd for approval in api.list_approvals()} == {100.5, "many"}


@pytest.mark.parametrize(
    ("when", "applies"),
    [("size(input.s) < 3", True), ("input.s.size() > 2", False), ("size('size(') == 5", True)],
)
def test_a_rule_counts_characters(when, applies):
    assert ApprovalRule(when=when).applies_to("refund", {"s": "éé"}) is applies


@pytest.mark.parametrize(
    "when",
    [
        "input.usd >",
        "input.a.all(x, input.a.all(y, x == y))",
        "[1].all//\n(x, [1].all//\n(y, true))",
    ],
)
def test_invalid_rule_is_rejected(tenant_env, refund, when):
    with pytest.raises(ApiError, match="when"):
        tenant_env.put_agent(tools=[refund.tool(approval={"when": when})])


def test_edited_input_is_validated_and_reported_to_the_model(
    tenant_env, api, agent, refund, start_refund_run
):
    schema = {"type": "object", "properties": {"usd": {"type": "number"}}}
    tenant_env.put_agent(agent, tools=[refund.tool(approval=True, input_schema=schema)])
    run = start_refund_run(500)
    path = f"/v1/approvals/{api.list_approvals()[0].id}"

    with pytest.raises(ApiError, match="does not fit"):
        api.post(path, decision="approve", input={"usd": "half"})
    decided = api.post(path, decision="approve", input={"usd": 250}, by="Sam")

    (outcome,) = get_tool_completions(api, run)
    assert [call.json for call in refund.calls] == [decided.edited_input] == [{"usd": 250}]
    assert outcome.output == '[A person changed the input to {"usd":250}]\nRefunded'
    assert decided.decided_by == f"{api.get('/v1/me').key_id} for Sam"


def test_an_approval_expires(tenant_env, api, model, refund):
    model.script(Reply(content=[tool_use("refund")]), "Done")
    agent = tenant_env.put_agent(tools=[refund.tool(approval={"expires_after_seconds": 0.1})])

    events = api.stream_run(agent).read()

    id = events.filter_by_name("approval.requested")[0].data.approval_id
    with pytest.raises(ApiError, match="approval_closed"):
        api.decide_approval(id, "approve")
    assert "Nobody approved" in events.filter_by_name("tool.completed")[0].data.output
    assert (api.get(f"/v1/approvals/{id}").decision, refund.calls) == ("expired", [])


def test_only_one_of_two_concurrent_opposite_decisions_succeeds(api, refund, start_refund_run):
    run = start_refund_run(5)
    path = f"/v1/approvals/{api.list_approvals()[0].id}"

    def is_accepted(decision):
        return api.request("POST", path, json={"decision": decision}).is_success

    with ThreadPoolExecutor() as pool:
        approved, denied = pool.map(is_accepted, ["approve", "deny"])

    api.wait_for(run)
    assert (approved, len(refund.calls)) == (not denied, int(approved))


@pytest.mark.parametrize("by_user", [False, True])
def test_user_can_decide_only_own_approvals_and_only_with_by_user(
    tenant_env, agent, refund, start_refund_run, by_user
):
    tenant_env.put_agent(agent, tools=[refund.tool(approval={"by_user": by_user})])
    api = tenant_env.create_client(tenant_env.tenant, [*SCOPES, "tokens:write"])
    ann, bob = (
        api.with_key(api.post("/v1/tokens", user=user, agents=[agent]).token)
        for user in ("ann", "bob")
    )
    start_refund_run(5, user="ann")
    path, body = f"/v1/approvals/{api.list_approvals()[0].id}", {"decision": "approve", "by": "Sam"}

    assert (len(ann.list_approvals()), bob.list_approvals()) == (int(by_user), [])
    statuses = [user.request("POST", path, json=body).status_code for user in (bob, ann)]

    assert statuses == [404, 200 if by_user else 404]
    assert api.get(path).decided_by == ("user:ann" if by_user else None)


def test_a_new_message_waits_for_the_decision(api, agent, refund, start_refund_run):
    run = start_refund_run(5)
    later = api.start_run(agent, "Any news?", session_id=run.session_id)
    with api.open_events(later) as stream:
        assert stream.read_until("run.stalled").data.reason == "session_busy"

    api.decide_approval(api.list_approvals()[0].id, "approve")

    with api.open_events(later) as stream:
        stream.read_until("run.started")
    assert (api.get_run(run).output, len(refund.calls)) == ("Done", 1)


def test_interrupting_message_closes_the_approval(api, agent, refund, start_refund_run):
    run = start_refund_run(5)

    later = api.run(agent, "Never mind", session_id=run.session_id, on_busy="interrupt")

    assert (later.output, api.get_run(run).status) == ("Done", "cancelled")
    assert (api.list_approvals(), refund.calls) == ([], [])
    assert "no effect" in get_tool_completions(api, run)[0].output
