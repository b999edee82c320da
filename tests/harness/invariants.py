"""Invariants that must hold after any injected fault."""

from tests.harness.events import Events

TERMINAL_EVENT_NAMES = ("run.completed", "run.failed", "run.cancelled")


def summarize_events(events):
    """Return `events` in a form that does not depend on delta boundaries or connection time.

    The order is kept, adjacent text deltas are merged, and discarded ones are dropped.
    """
    summary = []
    for event in events:
        follows_text = bool(summary) and summary[-1][0] == "text.delta"
        if event.name == "text.delta":
            previous_text = summary.pop()[1] if follows_text else ""
            summary.append((event.name, previous_text + event.data.text))
            continue
        if event.name == "step.discarded":
            # A run that waits for another worker can emit stall events before the discard.
            index = len(summary) - 1
            while index >= 0 and summary[index][0] in ("run.stalled", "run.resumed"):
                index -= 1
            if index >= 0 and summary[index][0] == "text.delta":
                del summary[index]
        summary.append((event.name, event.data))
    return summary


def get_terminal_events(events):
    return Events(event for event in events if event.name in TERMINAL_EVENT_NAMES)


def find_ledger_mismatches(records, calls):
    """Return the mismatches between `records` (rows of `calls`) and the simulator's `calls`."""
    mismatches = []
    unmatched = {call.request_id: call for call in calls}
    for record in records:
        if record.ended_at is None and record.run_id:  # A lost cache refresh is closed much later.
            mismatches.append(f"{record.id} was never closed")
        elif record.request_id is None:
            if record.cost_usd and not record.estimated:
                mismatches.append(
                    f"{record.id} has a cost but neither `request_id` nor `estimated`"
                )
        elif (call := unmatched.pop(record.request_id, None)) is None:
            mismatches.append(f"{record.id} has the unknown or duplicate id {record.request_id}")
        elif record.cost_usd != call.cost_usd and not record.estimated:
            mismatches.append(f"{record.id} cost {call.cost_usd}, not {record.cost_usd}")
    # A call has only an estimate if its worker received no headers, or died before storing them.
    estimates = [record for record in records if record.estimated and not record.request_id]
    if len(unmatched) > len(estimates):
        mismatches.append(f"{len(estimates)} estimates cannot cover the calls {sorted(unmatched)}")
    return mismatches


def get_cost_records(tenant_env):
    query = "SELECT * FROM calls WHERE account_id = %s ORDER BY started_at"
    return tenant_env.stack.sql(query, [tenant_env.account.id])


def get_tool_results(api, run):
    """Return the `tool_result` blocks of the run's session, in order."""
    messages = api.get(f"/v1/sessions/{run.session_id}/messages").data
    return [block for message in messages if message.kind == "results" for block in message.content]


def assert_run_invariants(tenant_env, run):
    """Assert that `run` has one terminal event, its session continues, and the ledger matches."""
    run = tenant_env.api.wait_for(run)
    events = tenant_env.api.open_events(run).read()
    assert get_terminal_events(events).names == events.names[-1:] == [f"run.{run.status}"], (
        events.names
    )

    tenant_env.model.clear_script()
    tenant_env.model.script("Still here.")
    turn = tenant_env.api.run(run.agent, "Are you there?", session_id=run.session_id)
    assert (turn.status, turn.output) == ("completed", "Still here."), turn

    calls = tenant_env.model.calls()
    validation_errors = [call.error for call in calls if call.status == 400]
    assert not validation_errors, validation_errors
    mismatches = find_ledger_mismatches(get_cost_records(tenant_env), calls)
    assert not mismatches, mismatches
