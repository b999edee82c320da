"""Sends webhook deliveries, per the Standard Webhooks specification."""

import asyncio

from psycopg.rows import DictRow
from standardwebhooks.webhooks import Webhook

from app.core import clock
from app.core.sanitize import dumps
from app.outbound.client import OutboundError
from workers.resources import WorkerResources

_RETRY_DELAYS_SECONDS = (5, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400)
_TIMEOUT_SECONDS = 15
_POLL_SECONDS = 1

# A tenant has at most ten webhooks. Limits are per webhook, so a hung server delays no other.
_MAX_WEBHOOK_SENDS = 20
_MAX_WEBHOOK_BYTES = 2**20
_MAX_SENDS = 1000
_MAX_BYTES = 64 * 2**20
_LOW_USAGE_SENDS = 5
"""Half of the worker's sends and bytes are reserved for tenants with at most this many."""
_MAX_CLAIMED = 50

# Advancing `next_attempt_at` claims a delivery. If this worker dies, it becomes due again. Tenants
# with the fewest sends go first. A byte limit may be exceeded by one delivery.
_CLAIM = f"""
WITH active AS (
    SELECT * FROM json_to_recordset(%(active)s::json)
        AS send(tenant_id text, webhook_id text, size bigint)
), by_webhook AS (
    SELECT tenant_id, webhook_id AS id, count(*), sum(size) AS bytes FROM active GROUP BY 1, 2
), by_tenant AS (
    SELECT tenant_id, count(*) FROM active GROUP BY 1
), due AS (
    SELECT tenant_id, delivery.*, coalesce(count, 0) + row_number() OVER earlier AS webhook_sends,
           coalesce(bytes, 0) + sum(size) OVER earlier - size AS webhook_bytes
    FROM webhooks LEFT JOIN by_webhook USING (tenant_id, id), LATERAL (
        SELECT id, next_attempt_at, octet_length(data) AS size FROM deliveries
        WHERE (tenant_id, webhook_id) = (webhooks.tenant_id, webhooks.id)
          AND next_attempt_at <= now()
        ORDER BY next_attempt_at LIMIT {_MAX_WEBHOOK_SENDS}
    ) delivery
    WINDOW earlier AS (
        PARTITION BY tenant_id, webhooks.id ORDER BY next_attempt_at ROWS UNBOUNDED PRECEDING
    )
), ranked AS (
    SELECT due.*, coalesce(count, 0)
        + row_number() OVER (PARTITION BY tenant_id ORDER BY webhook_sends) AS tenant_sends
    FROM due LEFT JOIN by_tenant USING (tenant_id)
    WHERE webhook_sends <= {_MAX_WEBHOOK_SENDS} AND webhook_bytes < {_MAX_WEBHOOK_BYTES}
), totals AS (
    SELECT id, CASE WHEN tenant_sends <= {_LOW_USAGE_SENDS} THEN 1 ELSE 0.5 END AS share,
           (SELECT count(*) FROM active) + row_number() OVER earlier AS sends,
           (SELECT coalesce(sum(size), 0) FROM active) + sum(size) OVER earlier - size AS bytes
    FROM ranked WINDOW earlier AS (ORDER BY tenant_sends, next_attempt_at ROWS UNBOUNDED PRECEDING)
    ORDER BY tenant_sends, next_attempt_at LIMIT {_MAX_CLAIMED}
)
UPDATE deliveries
SET attempts = attempts + 1, next_attempt_at = now() + interval '{2 * _TIMEOUT_SECONDS} seconds'
FROM webhooks
WHERE (deliveries.tenant_id, webhook_id) = (webhooks.tenant_id, webhooks.id)
  AND deliveries.id = ANY(ARRAY(
    SELECT id FROM deliveries
    WHERE next_attempt_at <= now() AND id = ANY(ARRAY(
        SELECT id FROM totals WHERE sends <= share * {_MAX_SENDS} AND bytes < share * {_MAX_BYTES}
    ))
    FOR UPDATE SKIP LOCKED
))
RETURNING deliveries.*, octet_length(data) AS size, url, encrypted_secret
"""

_RECORD_FAILURE = """
UPDATE deliveries
SET last_error = %(error)s, next_attempt_at = now() + %(delay_seconds)s::int * interval '1 second'
WHERE id = %(id)s
"""


def _get_retry_delay(attempt_count: int) -> int | None:
    """Return the delay in seconds before the next attempt, or None after the last."""
    if attempt_count > len(_RETRY_DELAYS_SECONDS):
        return None
    return _RETRY_DELAYS_SECONDS[attempt_count - 1]


class WebhookSender:
    def __init__(self, resources: WorkerResources) -> None:
        self._resources = resources
        self._active: dict[str, dict[str, object]] = {}
        # Limits the database connections that a burst of results can take from runs.
        self._result_writers = asyncio.Semaphore(2)

    async def start_due_deliveries(self) -> None:
        active = dumps(list(self._active.values()))
        deliveries = await self._resources.backend.db.fetch(_CLAIM, {"active": active})
        for delivery in deliveries:
            fields = {name: delivery[name] for name in ("tenant_id", "webhook_id", "size")}
            self._active[delivery["id"]] = fields
            self._resources.background_tasks.start(self._deliver(delivery))
        if deliveries:
            await asyncio.sleep(_POLL_SECONDS / 20)
        elif self._active:
            await asyncio.sleep(_POLL_SECONDS / 10)
        else:
            await asyncio.sleep(_POLL_SECONDS)

    async def _deliver(self, delivery: DictRow) -> None:
        statement = "DELETE FROM deliveries WHERE id = %(id)s"
        params = {"id": delivery["id"]}
        try:
            try:
                await self._send(delivery)
            except OutboundError as error:
                statement = _RECORD_FAILURE
                params["error"] = str(error)
                params["delay_seconds"] = _get_retry_delay(delivery["attempts"])
            async with self._result_writers:
                await self._resources.backend.db.fetch(statement, params)
        finally:
            self._active.pop(delivery["id"], None)

    async def _send(self, delivery: DictRow) -> None:
        backend, now = self._resources.backend, clock.now()
        if (secret := backend.cipher.decrypt(delivery["encrypted_secret"])) is None:
            raise OutboundError("the secret was encrypted with another WARMLOOP_SECRET_KEY")
        envelope = dumps({"type": delivery["event"], "timestamp": delivery["created_at"]})
        # `data` is JSON already, and may be megabytes.
        body = f'{envelope.removesuffix("}")},"data":{delivery["data"]}}}'
        headers = {
            "Content-Type": "application/json",
            "webhook-id": delivery["id"],
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(secret).sign(delivery["id"], now, body),
        }
        response = await backend.outbound.fetch(
            "POST",
            delivery["url"],
            body=body.encode(),
            headers=headers,
            timeout_seconds=_TIMEOUT_SECONDS,
            max_bytes=lambda _: 1000,
            follow_redirects=False,
        )
        if not response.ok:
            raise OutboundError(f"the server responded with HTTP {response.status}")
