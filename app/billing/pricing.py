"""Calculates a call's cost from the provider's usage report, in exact decimal arithmetic."""

import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from app.billing.models import CallCost
from app.billing.price_table import PriceTable
from app.billing.schemas import Price, Rates
from app.billing.tokens import TokenCounts

_MILLION = Decimal(1_000_000)
# As in `us.anthropic.claude-opus-4-6-v1`.
_BEDROCK_AFFIXES = re.compile(r"^.*\banthropic\.(.+?)(-v\d+(:\d+)?)?$")


def calculate_list_cost(tokens: TokenCounts, price: Price) -> Decimal:
    """Return the cost at list price, before multipliers."""
    return sum(calculate_costs_by_type(tokens, price).values(), Decimal(0))


def calculate_costs_by_type(tokens: TokenCounts, price: Price) -> dict[str, Decimal]:
    rates: Rates = price
    if price.long_context and tokens.prompt > price.long_context.above_tokens:
        rates = price.long_context
    write_cost = (
        tokens.cache_write_5m * rates.cache_write_5m + tokens.cache_write_1h * rates.cache_write_1h
    )
    return {
        "input": tokens.input * rates.input / _MILLION,
        "cache_read": tokens.cache_read * rates.cache_read / _MILLION,
        "cache_write": write_cost / _MILLION,
        "output": tokens.output * rates.output / _MILLION,
    }


def calculate_call_cost(
    usage: Mapping[str, Any],
    model: str | None,
    requested_price: Price,
    table: PriceTable,
    timestamp: datetime,
) -> CallCost:
    """Price `usage` at the rates of `model`, the model named in the response.

    If `model` has no price, use `requested_price` and mark the cost as estimated.
    """
    response_price = (
        table.find(_BEDROCK_AFFIXES.sub(r"\1", model), timestamp) if model else requested_price
    )
    price = response_price or requested_price
    estimated = response_price is None
    tokens = TokenCounts()
    cost = Decimal(0)
    # Top-level usage omits compaction and fallback iterations. `iterations` includes them all.
    for iteration in usage.get("iterations") or [usage]:
        iteration_price = (
            table.find(iteration["model"], timestamp) if iteration.get("model") else price
        )
        estimated |= iteration_price is None
        iteration_tokens = TokenCounts.from_usage(iteration)
        tokens += iteration_tokens
        cost += calculate_list_cost(iteration_tokens, iteration_price or price) * _get_multiplier(
            usage, iteration_price or price
        )
    search_count = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
    return CallCost(price.model, tokens, cost + search_count * price.web_search, estimated)


def _get_multiplier(usage: Mapping[str, Any], price: Price) -> Decimal:
    multiplier = Decimal(1)
    if usage.get("service_tier") == "batch":
        multiplier *= price.multipliers.batch
    if usage.get("inference_geo") == "us":
        multiplier *= price.multipliers.us
    if usage.get("speed") == "fast":
        multiplier *= price.multipliers.fast
    return multiplier
