"""Admits a call: selects a route, queues on its pool, and switches routes if that is faster."""

from collections.abc import Awaitable, Callable

from app.providers.route import Route
from app.scheduling.admission_request import AdmissionRequest
from app.scheduling.reservation import Reservation
from app.scheduling.router import Router
from app.scheduling.wait_estimates import WaitEstimate


async def admit_call(
    router: Router,
    admission_request: AdmissionRequest,
    on_wait: Callable[[WaitEstimate, Route], Awaitable[None]] | None = None,
) -> Reservation:
    """Wait until the call may be sent. `on_wait` receives each updated wait estimate."""
    route = await router.select_route(admission_request)
    while True:
        pool = router.register_load(route, admission_request)
        queued_route = route
        with pool.enqueue(
            admission_request.build_queue_entry(route, pool.token_estimator, router.stats)
        ) as waiter:
            while route.pool_key == queued_route.pool_key:
                update = await waiter.wait_for_update()
                # Recheck the route even if granted: the account may have been suspended.
                wait = update if isinstance(update, WaitEstimate) else None
                route = await router.reselect_route(admission_request, route, wait)
                if route.id != queued_route.id:
                    break
                if wait is None:
                    return Reservation(route, pool, waiter)
                if on_wait:
                    await on_wait(wait, route)
