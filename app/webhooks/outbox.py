"""The transactional outbox: a webhook event is enqueued by the statement that causes it."""

from typing import Literal, get_args

from app.core.db import Database

WebhookEventType = Literal[
    "run.completed",
    "run.failed",
    "run.cancelled",
    "approval.requested",
    "connection.required",
    "budget.warning",
    "budget.exceeded",
]
WEBHOOK_EVENT_TYPES: tuple[WebhookEventType, ...] = get_args(WebhookEventType)


def build_enqueue_sql(events_query: str) -> str:
    """Build an INSERT for a WITH list. `events_query` selects `(tenant_id, run_id, name, data)`."""
    return f"""
    INSERT INTO deliveries (id, tenant_id, webhook_id, run_id, event, data, next_attempt_at)
    SELECT 'msg_' || replace(gen_random_uuid()::text, '-', ''), tenant_id, id, run_id, name, data,
           now()
    FROM ({events_query}) notice JOIN webhooks USING (tenant_id) WHERE events::jsonb ? name"""


_SELECT_BUDGET_EVENTS = """
SELECT tenant_id, NULL::text AS run_id, name,
       json_build_object('user', nullif(user_id, ''), 'month', to_char(month, 'YYYY-MM'),
                         'budget_usd', budget, 'spent_usd', cost_usd)::text AS data
FROM crossed
"""

# `noticed_usd` stores the budget instead of a flag, so a changed budget triggers a new event. It is
# negated for a warning, to distinguish reaching 80% of a budget from exceeding it.
_ENQUEUE_BUDGET_EVENTS = f"""
WITH standing AS (
    SELECT tenant_id, user_id, month, budget, name, budget * sign AS mark
    FROM tenants JOIN spend ON tenant_id = tenants.id,
    LATERAL (SELECT CASE user_id WHEN '' THEN monthly_budget_usd ELSE user_monthly_budget_usd END)
        AS own(budget),
    LATERAL (SELECT CASE WHEN cost_usd >= budget THEN 'budget.exceeded' ELSE 'budget.warning' END,
                    CASE WHEN cost_usd >= budget THEN 1 ELSE -1 END) AS reached(name, sign)
    WHERE month = date_trunc('month', now() AT TIME ZONE 'UTC') AND cost_usd >= 0.8 * budget
      AND tenants.id IN (SELECT tenant_id FROM webhooks)
), crossed AS (
    UPDATE spend SET noticed_usd = mark FROM standing s
    WHERE (spend.tenant_id, spend.user_id, spend.month) = (s.tenant_id, s.user_id, s.month)
      AND noticed_usd IS DISTINCT FROM mark
    RETURNING s.*, cost_usd
) {build_enqueue_sql(_SELECT_BUDGET_EVENTS)}
"""


async def enqueue_budget_events(db: Database) -> None:
    await db.fetch(_ENQUEUE_BUDGET_EVENTS)
