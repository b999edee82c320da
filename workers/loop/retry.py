"""Calls the model until a reply is complete. This is the only layer that retries."""

import random
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from app.billing.models import CostRecord, Purpose
from app.core import clock
from app.core.errors import RunFailed
from app.core.ids import generate_id
from app.providers.errors import ProviderError
from app.scheduling.admission_request import AdmissionRequest
from app.scheduling.reservation import Reservation, may_be_spurious
from workers.loop.admission import AdmissionWaiter
from workers.loop.run_context import RunContext
from workers.provider_call import ProviderCall

_MAX_BACKOFF_SECONDS = 30
_FAILURES_BEFORE_FAILOVER = 2
_MAX_BACKOFF_BEFORE_FAILOVER_SECONDS = 10
_RATE_LIMITS_BEFORE_SIZE_CHECK = 3


class TurnRejectedError(RunFailed):
    """The provider rejected the request's content. Unless it is repaired, the turn is excluded."""

    def __init__(self, code: str, message: str, cause: ProviderError | None = None) -> None:
        super().__init__(code, message)
        self.cause = cause


class NoRouteError(RunFailed):
    """No route can serve the call. The turn is not the cause, so it stays in the history."""

    def __init__(self, message: str, cause: ProviderError) -> None:
        super().__init__("model_unavailable", message)
        self.cause = cause


async def call_with_retries(
    context: RunContext,
    admission_request: AdmissionRequest,
    purpose: Purpose,
    wrap_attempt: Callable[[ProviderCall], AbstractContextManager[object]] = nullcontext,
) -> ProviderCall:
    """Return the first call whose reply is complete. `wrap_attempt` wraps each attempt."""
    journal, progress = context.journal, context.run.progress
    waiter = AdmissionWaiter(context)
    context.router.failed_routes = set(progress.failed_routes)
    context.router.excluded_routes.clear()
    rate_limit_count = 0
    rejection: TurnRejectedError | None = None
    while True:
        reservation = await waiter.acquire_reservation(admission_request)
        backoff_seconds = min(
            0.5 * 2 ** min(progress.failures + rate_limit_count, 10), _MAX_BACKOFF_SECONDS
        )
        record = _build_cost_record(context, reservation, purpose)
        call = ProviderCall(context.resources, reservation, admission_request, record)
        try:
            with wrap_attempt(call):
                journal.open_call(call.record)
                try:
                    await journal.commit()
                    await call.send(backoff_seconds * random.uniform(1, 1.5))
                finally:
                    journal.close_call(call.close())
        except ProviderError as error:
            if error.kind in ("rate_limit", "ramp_limit"):
                rate_limit_count += 1
            try:
                await _handle_provider_error(context, call, error, waiter, rate_limit_count)
            except TurnRejectedError as turn_error:
                if not await _exclude_endpoint(context, call, error):
                    raise
                rejection = turn_error
            except NoRouteError:
                if rejection:
                    raise rejection from None
                raise
        else:
            progress.failures = 0
            progress.failed_routes = []
            return call


async def _handle_provider_error(
    context: RunContext,
    call: ProviderCall,
    error: ProviderError,
    waiter: AdmissionWaiter,
    rate_limit_count: int,
) -> None:
    """Prepare for the next attempt, or raise if a retry cannot succeed."""
    route, router = call.reservation.route, context.router
    cause = context.secrets.redact(error.message)
    provider_message = f"Provider error: {cause}"
    match error.kind:
        case "rate_limit" | "ramp_limit":  # Retried until the run's deadline.
            if (
                rate_limit_count >= _RATE_LIMITS_BEFORE_SIZE_CHECK
                and not error.affects_only_this_call
            ):
                _raise_if_over_rate_limit(call.reservation, error)
            if error.affects_only_this_call or may_be_spurious(error, call.wait):
                await waiter.wait_for_backoff(call.wait, route.model)
            else:  # The pool is paused, and the call waits in its queue.
                await waiter.emit_stall(call.wait, route.model)
        case "overloaded" | "unavailable":
            code = "provider_overloaded" if error.kind == "overloaded" else "provider_error"
            _count_failure(context, call, RunFailed(code, provider_message), error.retryable)
            routes = await router.list_available_routes(call.admission_request.models)
            has_other_route = routes[0].id not in router.failed_routes
            if not (_has_long_backoff(call) and has_other_route):
                await waiter.wait_for_backoff(call.wait, route.model)
        case "spend_limit" | "unauthorized" | "account_error":
            pass  # The account has been suspended, so admission finds another or fails.
        case "not_served":
            router.excluded_routes.add(route.id)
            routes = await router.list_available_routes(call.admission_request.models)
            if routes[0].id in router.excluded_routes:
                raise NoRouteError(f"No account can use {route.model}: {cause}", error)
        case "too_long":
            raise TurnRejectedError("context_too_long", provider_message)
        case "invalid":
            raise TurnRejectedError("provider_rejected", provider_message, error)


async def _exclude_endpoint(context: RunContext, call: ProviderCall, error: ProviderError) -> bool:
    """Exclude the endpoint that rejected `call`. Return whether another is left to try."""
    is_original_request = call.record.purpose == "step" and context.run.progress.repair is None
    if error.kind != "invalid" or error.paths or not is_original_request:
        return False
    base_url, router = call.reservation.route.account.base_url, context.router
    router.failed_routes.clear()
    routes = await router.list_available_routes(call.admission_request.models)
    router.excluded_routes.update(
        route.id for route in routes if route.account.base_url == base_url
    )
    return any(route.id not in router.excluded_routes for route in routes)


def _count_failure(
    context: RunContext, call: ProviderCall, failure: RunFailed, is_retryable: bool
) -> None:
    progress = context.run.progress
    progress.failures += 1
    if progress.failures >= context.settings.max_attempts or not is_retryable:
        message = f"The call failed {progress.failures} time(s). {failure.message}"
        raise RunFailed(failure.code, message)
    if progress.failures % _FAILURES_BEFORE_FAILOVER == 0 or _has_long_backoff(call):
        context.router.failed_routes.add(call.reservation.route.id)
        progress.failed_routes = list(context.router.failed_routes)


def _has_long_backoff(call: ProviderCall) -> bool:
    return call.wait.seconds > _MAX_BACKOFF_BEFORE_FAILOVER_SECONDS


def _raise_if_over_rate_limit(reservation: Reservation, error: ProviderError) -> None:
    if excess := reservation.describe_limit_excess(error):
        raise TurnRejectedError(
            "exceeds_rate_limit", f"{excess} Reduce the request's size, or increase the limit."
        )


def _build_cost_record(
    context: RunContext, reservation: Reservation, purpose: Purpose
) -> CostRecord:
    run = context.run
    return CostRecord(
        id=generate_id("call"),
        tenant_id=run.tenant_id,
        user_id=run.user_id,
        key_id=run.key_id,
        agent=run.agent,
        agent_version=run.agent_version,
        agent_owner=run.agent_owner,
        session_id=run.session_id,
        run_id=run.id,
        step=run.progress.step,
        purpose=purpose,
        account_id=reservation.route.account.id,
        model=reservation.route.model,
        started_at=clock.now(),
    )
