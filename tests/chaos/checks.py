"""Cross-checks client streams, Postgres rows, tool calls and the provider's bill."""

import re
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.harness import ApiError
from tests.harness.invariants import TERMINAL_EVENT_NAMES, find_ledger_mismatches, summarize_events

_MAX_EXAMPLES = 5
_EXCEPTION_PATTERN = re.compile(r"^Traceback .*\n(?: .*\n)+(.*)", re.MULTILINE)


@dataclass
class Report:
    statistics: list[str]
    findings: dict[str, list[str]]

    @property
    def violations(self):
        return {check: messages for check, messages in self.findings.items() if messages}

    def __str__(self):
        lines = [*self.statistics, ""]
        for check, messages in self.findings.items():
            lines += [
                f"{len(messages):6} {check}",
                *(f"         {message}" for message in messages[:_MAX_EXAMPLES]),
            ]
        return "\n".join(lines)


def audit_results(stack, conversations, noisy_tenant, call_log, once_endpoint, exited_processes):
    turns = [
        turn
        for conversation in conversations
        for turn in (*conversation.turns, conversation.final_turn)
    ]
    noisy_turns = [
        turn for conversation in noisy_tenant.conversations for turn in conversation.turns
    ]
    runs = {
        run.id: run
        for run in stack.sql("SELECT id, status, error, finished_at, cost_usd FROM runs")
    }
    records = stack.sql("SELECT * FROM calls")
    calls = list(call_log.calls.values())
    findings = {
        "lost runs": _find_lost_runs(turns + noisy_turns, runs),
        "runs without exactly one terminal event": _find_invalid_terminal_events(stack),
        "runs that failed or were cancelled unexpectedly": _find_unexpected_failures(
            turns + noisy_turns, runs
        ),
        "duplicated `once` effects": _find_duplicate_effects(once_endpoint),
        "invalid transcripts": _find_invalid_transcripts(conversations, runs, calls),
        "streams with a gap or a duplicate": _find_stream_mismatches(stack, turns),
        "differences between the ledger and the provider's log": [
            *_find_billing_mismatches(turns, runs, records, call_log, noisy_tenant.tenant_env),
            *_find_spend_mismatches(stack),
        ],
        "unexpected API responses": [
            message
            for conversation in (*conversations, *noisy_tenant.conversations)
            for message in conversation.errors
        ],
        "processes that exited unexpectedly": exited_processes,
    }
    statistics = _format_statistics(stack, conversations, runs, records, calls, once_endpoint)
    return Report([f"Runs of the noisy tenant: {len(noisy_turns)}", *statistics], findings)


def _format_statistics(stack, conversations, runs, records, calls, once_endpoint):
    planned = [
        runs.get(turn.run_id) for conversation in conversations for turn in conversation.turns
    ]
    outcomes = Counter((run.error or {}).get("code", run.status) for run in planned if run)
    estimates = [record for record in records if record.estimated]
    logs = [service.log.read_text(errors="replace") for service in (*stack.apis, *stack.workers)]
    errors = Counter(error for log in logs for error in _EXCEPTION_PATTERN.findall(log))
    return [
        f"Runs: {', '.join(f'{count} {outcome}' for outcome, count in outcomes.most_common())}",
        f"Sessions: {len(conversations)}, each with one more turn after the faults",
        f"`once` effects: {len(once_endpoint.calls)}",
        f"Provider: {len(calls)} calls, ${sum(call.cost_usd for call in calls):.4f}",
        f"Ledger: {len(records)} records, ${sum(record.cost_usd for record in records):.4f}, "
        f"of which {len(estimates)} estimated, ${sum(r.cost_usd for r in estimates):.4f}",
        f"Calls lost in a worker crash: {sum(record.outcome == 'lost' for record in records)}",
        *(f"Logged {count} times: {error[:160]}" for error, count in errors.most_common()),
    ]


def _find_lost_runs(turns, runs):
    return [
        f"{turn.input} {turn.run_id} is {runs.get(turn.run_id, {}).get('status', 'missing')}"
        for turn in turns
        if not runs.get(turn.run_id, {}).get("finished_at")
    ] + [f"{id} matches no request" for id in runs.keys() - {turn.run_id for turn in turns}]


def _find_invalid_terminal_events(stack):
    query = """
    SELECT id, status, array_agg(name ORDER BY seq) AS names, max(seq) AS last
    FROM runs JOIN events ON run_id = id GROUP BY id
    """
    return [
        f"{run.id} is {run.status} after {run.names}"
        for run in stack.sql(query)
        if sum(name in TERMINAL_EVENT_NAMES for name in run.names) != 1
        or (run.names[-1], len(run.names)) != (f"run.{run.status}", run.last)
    ]


def _find_unexpected_failures(turns, runs):
    ended = [(turn, runs[turn.run_id]) for turn in turns if turn.run_id in runs]
    return [
        f"{run.id} {run.status}: {run.error}"
        for turn, run in ended
        if run.status == "failed" or (run.status == "cancelled" and not turn.cancel_after)
    ]


def _find_duplicate_effects(once_endpoint):
    # Count by run and step: a step that was requested twice has two different tool use ids.
    steps = Counter(
        call.headers["Idempotency-Key"].rpartition(".")[0] for call in once_endpoint.calls
    )
    return [f"{step} had {count} effects" for step, count in steps.items() if count > 1]


def _find_invalid_transcripts(conversations, runs, calls):
    return [f"{call.request_id}: {call.error}" for call in calls if call.status == 400] + [
        f"{conversation.id} did not complete another turn"
        for conversation in conversations
        if runs.get(conversation.final_turn.run_id, {}).get("status") != "completed"
    ]


def _find_stream_mismatches(stack, turns):
    admin = stack.admin

    def check_stream(turn):
        if not turn.has_ended:
            return f"the reader of {turn.run_id} received no terminal event"
        try:
            replay = admin.open_events(turn.run_id).read()
        except ApiError as error:
            return str(error)
        if (summarize_events(turn.events), turn.events.text) != (
            summarize_events(replay),
            replay.text,
        ):
            received = [(event.id, event.data.get("text", event.name)) for event in turn.events]
            return f"{turn.run_id} was read as {received}, and replays as {replay.text!r}"
        return None

    with ThreadPoolExecutor(4) as pool:
        return list(filter(None, pool.map(check_stream, turns)))


def _find_billing_mismatches(turns, runs, records, call_log, noisy_env):
    """Compare by run. Cache refreshes are one group, and the noisy tenant's calls another."""
    run_ids = {turn.input: turn.run_id for turn in turns}
    records_by_group = defaultdict(list)
    calls_by_group = defaultdict(list)
    for record in records:
        if record.account_id == noisy_env.account.id:
            group = "noisy"
        elif record.purpose == "refresh":
            group = "refreshes"
        else:
            group = record.run_id
        records_by_group[group].append(record)
    for call in call_log.calls.values():
        if call.key == noisy_env.model.key:
            calls_by_group["noisy"].append(call)
        elif call.request_id not in call_log.inputs:
            yield f"the simulator no longer had the body of {call.request_id}"
        else:
            group = run_ids.get(call_log.inputs[call.request_id], "refreshes")
            calls_by_group[group].append(call)
    for run_id in records_by_group | calls_by_group:
        run_records, run_calls = records_by_group[run_id], calls_by_group[run_id]
        yield from (
            f"{run_id}: {mismatch}" for mismatch in find_ledger_mismatches(run_records, run_calls)
        )
        total = sum(record.cost_usd for record in run_records)
        if run_id in runs and runs[run_id].cost_usd != total:
            yield f"{run_id} has cost_usd {runs[run_id].cost_usd}, but its records sum to {total}"


def _find_spend_mismatches(stack):
    query = """
    SELECT tenant_id, spent, recorded
    FROM (SELECT tenant_id, sum(cost_usd) AS spent FROM spend WHERE user_id = '' GROUP BY 1) a
    FULL JOIN (SELECT tenant_id, sum(cost_usd) AS recorded FROM calls GROUP BY 1) b
    USING (tenant_id) WHERE coalesce(spent, 0) <> coalesce(recorded, 0)
    """
    return [f"{row.tenant_id} spent {row.spent}, not {row.recorded}" for row in stack.sql(query)]
