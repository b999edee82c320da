"""Calculates a call's expected cache read, and the cause and cost of a miss."""

from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Literal

from app.billing.models import MissCause
from app.billing.pricing import calculate_list_cost
from app.billing.schemas import Price
from app.billing.tokens import TokenCounts
from app.caching.request_builder import MessagesRequest
from app.sessions.transcript import SessionState

ColdPrefixReason = Literal["new", "expired"]


@dataclass(frozen=True)
class CacheExpectation:
    """The cache state known when the call was sent."""

    request: MessagesRequest
    memory: SessionState
    route: tuple[str, str]
    sent_at: float
    cold_reason: ColdPrefixReason | None
    """Why the scheduler considered a shared prefix cold, or None if it did not."""


@dataclass(frozen=True)
class Diagnosis:
    shared_tokens: int
    expected_read_tokens: int
    miss_cause: MissCause | None
    saved_usd: Decimal
    """The saving compared with the same call uncached, net of the write premium."""
    lost_usd: Decimal
    """The extra cost compared with the same call reading every expected token."""


def diagnose_cache_usage(
    expectation: CacheExpectation, tokens: TokenCounts, price: Price
) -> Diagnosis:
    request = expectation.request
    # The provider reports only the prompt's total, so tiers are apportioned by estimated size.
    tier_tokens = [
        round(tokens.prompt * size.get_fraction_of(request.size)) for size in request.tier_sizes
    ]
    # The estimate from the session's first call is the most accurate.
    if last_call := expectation.memory.last_call:
        tier_tokens[0] = last_call.shared_tokens
    expected_read_tokens = _estimate_expected_read(expectation, tokens, tier_tokens)
    missed_tokens = min(expected_read_tokens - tokens.cache_read, tokens.rate_limited_input)
    billed_token_type = max(
        ("input", "cache_write_5m", "cache_write_1h"), key=partial(getattr, tokens)
    )
    rewritten = TokenCounts(**{billed_token_type: missed_tokens})
    uncached = TokenCounts(input=tokens.prompt, output=tokens.output)
    return Diagnosis(
        shared_tokens=tier_tokens[0],
        expected_read_tokens=expected_read_tokens,
        miss_cause=_get_miss_cause(expectation, tokens, tier_tokens, price)
        if missed_tokens > 0
        else None,
        saved_usd=calculate_list_cost(uncached, price) - calculate_list_cost(tokens, price),
        lost_usd=calculate_list_cost(rewritten, price)
        - calculate_list_cost(TokenCounts(cache_read=missed_tokens), price),
    )


def _estimate_expected_read(
    expectation: CacheExpectation, tokens: TokenCounts, tier_tokens: list[int]
) -> int:
    read_tokens = tokens.cache_read
    last_call = expectation.memory.last_call
    if last_call:
        if last_call.markers.history and last_call.cached_tokens:
            return max(last_call.cached_tokens, read_tokens)
        return max(last_call.tokens.prompt, read_tokens)
    # Without the context edit, nearly the entire prompt would have been read.
    if expectation.memory.is_new_epoch:
        return tokens.prompt - tokens.input if tokens.cache_write else read_tokens
    # Tier sizes are estimates, so a read is attributed to the nearest tier boundary.
    nearest = min([0, *tier_tokens], key=lambda tier: abs(tier - read_tokens)) if read_tokens else 0
    return (
        read_tokens
        if nearest == tier_tokens[-1] or (read_tokens and len(tier_tokens) == 1)
        else max(tier_tokens[-1], read_tokens)
    )


def _get_miss_cause(
    expectation: CacheExpectation, tokens: TokenCounts, tier_tokens: list[int], price: Price
) -> MissCause:
    request = expectation.request
    last_call = expectation.memory.last_call
    if not request.breakpoints.shared or (
        last_call and not (last_call.markers.history and request.breakpoints.history)
    ):
        return "not_marked"
    if (last_call.tokens.prompt if last_call else tier_tokens[-1]) < price.min_cached_tokens:
        return "under_minimum"
    if last_call and last_call.route != expectation.route:
        return "route_moved"
    if expectation.memory.is_new_epoch:
        return "compacted"
    if last_call:
        return "expired" if expectation.sent_at > last_call.warm_until else "unexplained"
    if expectation.cold_reason == "new":
        is_new_version = request.agent.version > 1 and not tokens.cache_read
        return "version_changed" if is_new_version else "first_use"
    if tokens.cache_read and len(tier_tokens) > 1 and not request.breakpoints.context:
        return "not_marked"
    return "expired" if expectation.cold_reason else "unexplained"
