"""Reconciles the runs that a worker has in memory with its leases in Postgres."""

from app.core.db import Database
from app.runs.heartbeats import get_leases, release_orphaned_lease
from workers.runner import Runner


async def reconcile_leases(db: Database, worker_id: str, runner: Runner) -> None:
    run_tasks = runner.get_run_tasks()
    leases = await get_leases(db, worker_id)
    for run_id in run_tasks.keys() - leases.keys():
        run_tasks[run_id].interrupt("drop")
    for run_id in leases.keys() - run_tasks.keys():
        if not runner.has_task(run_id):
            await release_orphaned_lease(db, run_id, leases[run_id])
