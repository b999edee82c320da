"""The worker's entry point: runs execute on one event loop, and Celery consumes on a thread."""

import asyncio
import logging
import signal
from functools import partial

from app.backend import Backend
from app.core.background import run_in_background, run_periodically
from app.core.ids import generate_id
from app.core.settings import Settings
from app.providers.accounts.bootstrap import sync_default_account
from app.runs.leases import Leases
from app.startup import tune_garbage_collector
from workers.consumer import Consumer
from workers.health_server import serve_health_endpoints
from workers.heartbeat import Heartbeat
from workers.periodic.account_check import check_account
from workers.periodic.schedule import create_periodic_tasks
from workers.reconciliation import reconcile_leases
from workers.resources import WorkerResources
from workers.runner import Runner
from workers.slots import Slots

log = logging.getLogger(__name__)


async def run_worker(settings: Settings) -> None:
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signal_number, stopping.set)

    worker_id = generate_id("worker")
    backend = Backend(settings)
    consumer = Consumer(backend, worker_id)
    slots = Slots(settings)
    heartbeat = Heartbeat(settings, worker_id, slots, consumer)
    async with (
        serve_health_endpoints(settings, consumer, slots, heartbeat),
        WorkerResources(backend, worker_id) as resources,
    ):
        runner = Runner(resources, slots, Leases(backend.db, worker_id))
        await sync_default_account(backend)
        async with (
            heartbeat.run_in_thread(on_reaped=runner.wake_sweep),
            backend.connect(),
            run_in_background(
                run_periodically(
                    partial(reconcile_leases, backend.db, worker_id, runner), interval_seconds=1
                ),
                run_periodically(runner.sweep, interval_seconds=0),
                run_periodically(runner.report_backlog, interval_seconds=0),
                run_periodically(consumer.probe, interval_seconds=settings.lease_seconds),
                *create_periodic_tasks(resources),
            ),
        ):
            consumer.start(
                {
                    "advance_run": runner.submit_run,
                    "check_account": lambda *args: resources.background_tasks.start(
                        check_account(resources, *args)
                    ),
                }
            )
            tune_garbage_collector()
            await stopping.wait()
            log.info("draining runs")
            consumer.stop()
            await runner.drain(settings.shutdown_grace_seconds)
            await resources.drain_tasks()
