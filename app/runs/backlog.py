"""Emits `run.stalled` for runs that no worker has loaded, in one statement per flow."""

from dataclasses import asdict, dataclass

from app.backend import Backend
from app.providers.rate_limits import Bucket
from app.runs.commit_sql import NEW_LEASE
from app.runs.events.messages import StoredEvent, publish_event
from app.runs.leases import IS_DUE, Flow
from app.scheduling.wait_estimates import StallReason
from app.telemetry import metrics

_BATCH_SIZE = 2000
_IN_FLOW = "(tenant_id, agent, priority) = (%(tenant_id)s, %(agent)s, %(priority)s)"

# An estimate is emitted again when it has changed by 25%, and at growing intervals, so that the
# number of events per run is logarithmic in its wait.
_EMIT_STALLS = f"""
WITH loaded AS (
    SELECT greatest(count(*), %(run_count)s) AS run_count FROM runs
    WHERE {_IN_FLOW} AND worker_id IS NOT NULL AND finished_at IS NULL
      AND (status = 'stalled') = %(is_waiting_for_quota)s
), estimates AS MATERIALIZED (
    SELECT id, lease, event_count, queued_since, resume_at, interval '1 second' * (
        %(first_seconds)s + %(turnover_seconds)s::float / (TABLE loaded)
            * row_number() OVER (ORDER BY is_continuation DESC, wake_at)) AS wait
    FROM runs WHERE {_IN_FLOW} AND {IS_DUE}
), outdated AS MATERIALIZED (
    SELECT id, lease, wait, queued_since IS NULL AS is_first FROM estimates
    WHERE (resume_at IS NULL OR abs(extract(epoch FROM now() + wait - resume_at))
            > greatest(2, extract(epoch FROM wait) / 4))
      AND (SELECT now() - at > greatest(
                '0.3 seconds', (resume_at - at) / 10, (at - queued_since) / 2)
           FROM events WHERE run_id = id AND seq = event_count)
    LIMIT {_BATCH_SIZE}
), locked AS MATERIALIZED (
    SELECT outdated.* FROM outdated, LATERAL (
        SELECT FROM runs WHERE id = outdated.id AND lease = outdated.lease FOR UPDATE SKIP LOCKED
    ) run
), stalled AS (
    UPDATE runs SET lease = {NEW_LEASE}, event_count = event_count + 1, resume_at = now() + wait,
        queued_since = coalesce(queued_since, now()),
        status = CASE WHEN status = 'running' THEN 'stalled' ELSE status END
    FROM locked WHERE runs.id = locked.id
    RETURNING runs.id, event_count, resume_at, wait, is_first
), new_events AS (
    INSERT INTO events (run_id, seq, name, data)
    SELECT id, event_count, 'run.stalled', row_to_json(payload) FROM stalled, LATERAL (
        SELECT id AS run_id, %(reason)s::text AS reason, %(bucket)s::text AS bucket,
            %(model)s::text AS model, round(extract(epoch FROM wait) * 1000) AS retry_after_ms,
            to_char(resume_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') AS resume_at
    ) payload
    RETURNING run_id, seq, name, data
)
SELECT *, (SELECT count(*) FROM stalled WHERE is_first) AS new_stall_count FROM new_events
"""


@dataclass(frozen=True)
class BacklogEstimate:
    """The rate at which a flow's backlog drains, estimated from one worker's loaded runs."""

    first_seconds: float
    """The time until the first backlogged run starts."""
    turnover_seconds: float
    """The time to start as many runs as all workers currently have loaded."""
    run_count: int
    """The number of the flow's runs that this worker has loaded."""
    is_waiting_for_quota: bool = False
    reason: StallReason = "queued"
    bucket: Bucket | None = None
    model: str | None = None


async def report_stalls(backend: Backend, flow: Flow, estimate: BacklogEstimate) -> None:
    rows = await backend.db.fetch(_EMIT_STALLS, flow._asdict() | asdict(estimate))
    for row in rows:
        publish_event(
            backend.pubsub, StoredEvent(row["run_id"], row["seq"], row["name"], row["data"])
        )
    if rows:
        stalls = metrics.stalls.labels(estimate.reason, estimate.bucket or "none")
        stalls.inc(rows[0]["new_stall_count"])
