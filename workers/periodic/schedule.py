"""The periodic tasks. Every worker runs all of them, and Postgres prevents duplicate work."""

import faulthandler
from collections.abc import Coroutine
from functools import partial
from typing import Any, NoReturn

from app.billing.ledger import close_abandoned_calls
from app.billing.reports.rollups import roll_up
from app.core.background import run_periodically
from app.maintenance.expiry import delete_expired_rows
from app.webhooks.outbox import enqueue_budget_events
from workers.periodic.account_probes import start_due_probes
from workers.periodic.cache_refresh import CacheRefresher
from workers.periodic.run_cleanup import cancel_orphaned_runs, fail_overdue_runs
from workers.periodic.webhook_delivery import WebhookSender
from workers.resources import WorkerResources

_WATCHDOG_TIMEOUT_SECONDS = 180


def create_periodic_tasks(resources: WorkerResources) -> list[Coroutine[Any, Any, NoReturn]]:
    backend = resources.backend
    return [
        run_periodically(WebhookSender(resources).start_due_deliveries, interval_seconds=0),
        run_periodically(CacheRefresher(resources).start_due_refreshes, interval_seconds=1),
        run_periodically(partial(start_due_probes, resources), interval_seconds=1),
        run_periodically(partial(fail_overdue_runs, backend), interval_seconds=1),
        run_periodically(partial(cancel_orphaned_runs, backend), interval_seconds=5),
        run_periodically(partial(enqueue_budget_events, backend.db), interval_seconds=5),
        run_periodically(_reset_watchdog, interval_seconds=10),
        run_periodically(partial(close_abandoned_calls, backend.db), interval_seconds=60),
        run_periodically(partial(roll_up, backend.db), interval_seconds=60),
        run_periodically(partial(delete_expired_rows, backend), interval_seconds=60),
    ]


async def _reset_watchdog() -> None:
    """If the event loop blocks past the timeout, dump tracebacks and exit to be replaced."""
    faulthandler.dump_traceback_later(_WATCHDOG_TIMEOUT_SECONDS, exit=True)
