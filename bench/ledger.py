"""Fill the ledger with synthetic cost records, spread evenly over recent days."""

import time

from tests.harness import Stack

_INSERT_CALLS = """
INSERT INTO calls (
    id, tenant_id, user_id, key_id, agent, agent_version, agent_owner, session_id, run_id, step,
    purpose, account_id, model, outcome, estimated, input_tokens, cache_write_5m_tokens,
    cache_write_1h_tokens, cache_read_tokens, output_tokens, cost_usd, shared_tokens,
    expected_read_tokens, saved_usd, lost_usd, started_at, ended_at)
SELECT 'call_' || lpad(n::text, 12, '0'), 't' || tenant,
    't' || tenant || '-u' || nullif(draw / 7 %% %(users)s, 0), 'key' || tenant,
    'ledger-' || draw / 1009 %% 3, 1 + 4 * n / %(calls)s, '',
    'ses_' || lpad((n / 8)::text, 12, '0'), 'run_' || lpad((n / 4)::text, 12, '0'), 1 + n %% 4,
    CASE WHEN draw %% 101 = 0 THEN 'refresh' ELSE 'step' END, 'account' || tenant %% 3,
    CASE WHEN draw / 1009 %% 3 = 0 THEN 'claude-opus-5-5' ELSE 'claude-sonnet-5-5' END,
    'end_turn', draw %% 997 = 0, 3, written, 0, 12000, 700,
    (6 + written * 2.5 + 1200 + 7000) * 0.000001, 12000, 12000, 0.02, 0, at, at
FROM generate_series(1::bigint, %(calls)s) n,
LATERAL (SELECT hashint8(n) & 2147483647, hashint8(-n * 31) & 2147483647) a(draw, other),
LATERAL (SELECT other %% %(tenants)s, draw %% 5000,
                now() - (1.001 - n::float / %(calls)s) * %(days)s * interval '1 day'
) b(tenant, written, at)
"""

_SELECT_ROLLUP_COMPLETE = (
    "SELECT 1 FROM rollup_progress WHERE rolled_until > now() - interval '70 minutes'"
)


def fill_ledger(stack: Stack, *, calls: int, days: int, tenants: int, users: int) -> None:
    """Each tenant has `users` users, and runs three shared agents with four versions each."""
    for worker in stack.workers:
        worker.kill()  # The rollup job assumes that records are only appended in time order.
    stack.sql("DELETE FROM rollup_progress")
    stack.sql(_INSERT_CALLS, {"calls": calls, "days": days, "tenants": tenants, "users": users})
    stack.add_worker()
    while not stack.sql(_SELECT_ROLLUP_COMPLETE):
        time.sleep(0.2)
    stack.sql("ANALYZE")
