"""The chaos checks detect the violations that they test for."""

from decimal import Decimal

import pytest

from tests.harness.events import Event
from tests.harness.invariants import find_ledger_mismatches, summarize_events
from tests.harness.records import Record

CALL = Record(request_id="req_1", cost_usd=Decimal("0.01"))


def build_record(**changes):
    closed = {"id": "call_1", "run_id": "run_1", "ended_at": "now", "estimated": False}
    return Record(closed | CALL | changes)


def build_events(*texts):
    return [
        Event(None, "text.delta" if text else "step.discarded", Record(step=1, text=text), 0)
        for text in texts
    ]


@pytest.mark.parametrize(
    "records", [[build_record()], [build_record(request_id=None, estimated=True)]]
)
def test_call_matches_its_record_or_an_estimate(records):
    assert find_ledger_mismatches(records, [CALL]) == []


@pytest.mark.parametrize(
    "records",
    [
        [],
        [build_record(), build_record()],
        [build_record(ended_at=None)],
        [build_record(cost_usd=Decimal("0.02"))],
        [build_record(), build_record(request_id=None)],
    ],
    ids=["missing", "doubled", "open", "mispriced", "unflagged"],
)
def test_ledger_mismatch_is_detected(records):
    assert find_ledger_mismatches(records, [CALL])


def test_event_summaries_differ_only_by_gaps_and_duplicates():
    expected = summarize_events(build_events(None, "abc"))

    assert summarize_events(build_events("x", "y", None, "a", "bc")) == expected
    assert summarize_events(build_events(None, "a", "c")) != expected
    assert summarize_events(build_events(None, "ab", "bc")) != expected


def test_event_summary_drops_text_discarded_after_a_stall():
    stall = [Event(None, "run.stalled", Record(), 0)]

    assert summarize_events(
        build_events("x") + stall + build_events(None, "a")
    ) == summarize_events(stall + build_events(None, "a"))
    assert summarize_events(build_events("x") + stall + build_events("a")) != summarize_events(
        stall + build_events("a")
    )
