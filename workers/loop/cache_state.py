"""Updates the prompt cache state after a step: miss diagnosis, last call and refreshes."""

import time
from datetime import UTC, datetime

from app.caching.diagnosis import CacheExpectation, diagnose_cache_usage
from app.caching.policy import CachePolicy
from app.caching.ttl import get_refresh_interval
from app.providers.cache_control import TTL_SECONDS
from app.sessions.transcript import LastCall
from workers.loop.run_context import RunContext
from workers.provider_call import ProviderCall


def diagnose_cache_miss(context: RunContext, call: ProviderCall) -> None:
    """Write the expected cache read, and the cause and cost of a miss, to `call.record`."""
    reservation, record, memory = call.reservation, call.record, context.run.memory
    expectation = CacheExpectation(
        call.admission_request.request,
        memory,
        reservation.route.id,
        call.sent_at,
        reservation.cold_reason,
    )
    diagnosis = diagnose_cache_usage(
        expectation, call.first_iteration_tokens, reservation.route.price
    )
    record.sqlmodel_update(vars(diagnosis))
    record.provider_miss_reason = call.reply.miss_reason


def update_cache_state(context: RunContext, call: ProviderCall, policy: CachePolicy) -> None:
    """Store `call` as the session's last call, and schedule the refreshes that `policy` plans."""
    run, route = context.run, call.reservation.route
    tokens = call.first_iteration_tokens
    breakpoints = call.admission_request.request.breakpoints
    context.router.stats.record_call(run.progress.step, tokens, time.time() - call.sent_at)
    context.router.sticky_route = run.memory.route = route.id
    if container := call.reply.container:
        container.account_id = route.account.id
        run.memory.container = container
    if (last_call := run.memory.last_call) and run.progress.step > 1:
        interval_seconds = call.sent_at - last_call.sent_at
        if TTL_SECONDS["5m"] < interval_seconds < TTL_SECONDS["1h"]:
            run.progress.outlasted_cache = True
    run.memory.last_call = LastCall(
        route=route.id,
        next_seq=run.message_count,
        reply_id=call.reply.id,
        tokens=tokens,
        shared_tokens=call.record.shared_tokens,
        markers=breakpoints,
        sent_at=call.sent_at,
        warm_until=call.sent_at + TTL_SECONDS[breakpoints.history or "5m"],
    )
    if not tokens.cache_read + tokens.cache_write:
        return
    if breakpoints.history and policy.plan_refreshes_in_run(breakpoints.history, tokens.prompt):
        refresh_at = call.sent_at + get_refresh_interval(breakpoints.history)
        context.journal.schedule_refresh(datetime.fromtimestamp(refresh_at, UTC))
    is_cacheable = policy.shared_tokens >= route.price.min_cached_tokens
    if (
        breakpoints.shared
        and is_cacheable
        and (refresh_count := policy.plan_shared_refreshes(breakpoints.shared))
    ):
        context.resources.background_tasks.start(
            context.resources.prefix_refreshes.record_use(
                context.agent.pk, route.id, breakpoints.shared, call.sent_at, refresh_count
            )
        )
