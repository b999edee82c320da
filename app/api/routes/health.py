import asyncio
from collections.abc import Coroutine
from typing import Any

from fastapi import APIRouter

from app.api.dependencies import BackendDep
from app.core.background import DATASTORE_ERRORS
from app.core.errors import ServiceUnavailable
from app.core.redis_client import check_redis_writable

_TIMEOUT_SECONDS = 2

# Deletes no rows, but fails in a read-only session.
_EMPTY_WRITE = "DELETE FROM workers WHERE false"

router = APIRouter(tags=["Health"])


@router.get("/healthz", openapi_extra={"security": []})
async def get_health() -> dict[str, str]:
    """Return 200 while the process is alive."""
    return {"status": "ok"}


@router.get("/readyz", openapi_extra={"security": []})
async def get_readiness(backend: BackendDep) -> dict[str, str]:
    """Return 200 if Postgres and Redis accept writes, and otherwise 503."""
    await _check_datastore("Postgres", backend.db.fetch(_EMPTY_WRITE))
    await _check_datastore("Redis", check_redis_writable(backend.redis))
    return {"status": "ok"}


async def _check_datastore(datastore_name: str, write: Coroutine[Any, Any, object]) -> None:
    # Not cancelled on timeout: on an unresponsive connection, cancelling takes up to 10 seconds.
    task = asyncio.create_task(write)
    task.add_done_callback(_retrieve_exception)
    await asyncio.wait([task], timeout=_TIMEOUT_SECONDS)
    if not task.done() or isinstance(task.exception(), DATASTORE_ERRORS):
        raise ServiceUnavailable(
            "unavailable", f"{datastore_name} does not respond, or is read-only."
        )
    task.result()


def _retrieve_exception(task: asyncio.Task[object]) -> None:
    """Prevent asyncio from logging the exception of a task that fails after the timeout."""
    if not task.cancelled():
        task.exception()
