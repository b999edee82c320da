"""Limits on unfinished runs, checked at an amortised cost independent of the backlog's size."""

MAX_PER_USER = 1000

_ROWS_PER_RUN = 100

COUNT_UNFINISHED = f"""unfinished AS (
    SELECT count, count < %(max_runs)s AND (
        SELECT count(*) < {MAX_PER_USER} FROM runs
        WHERE %(by_user)s AND tenant_id = %(tenant)s AND user_id = %(user)s AND finished_at IS NULL
    ) AS is_under_limit
    FROM (SELECT count(*) FROM runs
          WHERE %(must_count)s AND tenant_id = %(tenant)s AND finished_at IS NULL) counted
)"""

# Keyed by tenant and limit. Each process can exceed a tenant's limit by at most 1%.
_uncounted_allowances: dict[tuple[str, int], int] = {}


def consume_allowance(tenant_id: str, limit: int) -> bool:
    """Return True if a recent count was far enough below `limit` to skip counting for this run."""
    allowance = _uncounted_allowances.pop((tenant_id, limit), 0)
    if allowance > 1:
        _uncounted_allowances[tenant_id, limit] = allowance - 1
    return allowance > 0


def record_count(tenant_id: str, limit: int, count: int) -> None:
    if (allowance := min(count, limit - count) // _ROWS_PER_RUN) > 0:
        _uncounted_allowances[tenant_id, limit] = allowance
