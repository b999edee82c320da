"""A worker's webhook senders are bounded, and shared fairly between tenants."""

import asyncio
from collections import Counter
from types import SimpleNamespace

from app.core.db import Database
from workers.periodic.webhook_delivery import WebhookSender

ADD_TENANTS = """
WITH tenant AS (
    INSERT INTO tenants (id, weight, max_unfinished_runs, cors_origins, salt)
    SELECT %(name)s::text || n, 1, 1, '[]', ''
    FROM generate_series(1, %(tenant_count)s::int) n RETURNING id
), webhook AS (
    INSERT INTO webhooks (tenant_id, id, url, events, encrypted_secret)
    SELECT id, n, '', '[]', '' FROM tenant, generate_series(1, 10) n RETURNING tenant_id, id
)
INSERT INTO deliveries (id, tenant_id, webhook_id, event, data, next_attempt_at)
SELECT gen_random_uuid(), tenant_id, id, '', repeat('a', %(size)s::int), now()
FROM webhook, generate_series(1, %(delivery_count)s::int)
"""


def count_sends(database_url, *groups):
    """Add each group of tenants in order, and count active deliveries. None ever completes."""

    async def run():
        async with Database(database_url, 1) as db:
            tasks = SimpleNamespace(start=lambda send: send.close())
            sender = WebhookSender(
                SimpleNamespace(backend=SimpleNamespace(db=db), background_tasks=tasks)
            )
            for group in groups:
                names = ("name", "tenant_count", "delivery_count", "size")
                await db.fetch(ADD_TENANTS, dict(zip(names, group, strict=True)))
                previous_count = -1
                while len(sender._active) > previous_count:
                    previous_count = len(sender._active)
                    await sender.start_due_deliveries()
            return Counter(send["tenant_id"] for send in sender._active.values())

    return asyncio.run(run())


def test_hanging_webhooks_do_not_starve_other_tenants(database_url):
    counts = count_sends(database_url, ("first", 1, 30, 1), ("more", 3, 30, 1), ("quiet", 1, 1, 1))

    assert counts == {"first1": 200, "more1": 100, "more2": 100, "more3": 100, "quiet1": 5}


def test_large_deliveries_are_bounded_by_bytes(database_url):
    counts = count_sends(database_url, ("large", 1, 4, 600_000), ("quiet", 1, 1, 1))

    assert counts == {"large1": 20, "quiet1": 10}
