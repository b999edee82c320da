"""Calculate the exact cost of a reply's usage."""

from decimal import Decimal
from typing import Self

from pydantic import BaseModel, field_serializer

from app.simulator.catalog import Model, find_model
from app.simulator.wire import Json

WEB_SEARCH_USD = Decimal("0.01")
US_ONLY_FACTOR = Decimal("1.1")
FAST_FACTOR = 2
BILLED_REFUSAL_CATEGORIES = ("bio", "frontier_llm", "reasoning_extraction")


class CacheCreation(BaseModel):
    ephemeral_5m_input_tokens: int = 0
    ephemeral_1h_input_tokens: int = 0


class ServerToolUse(BaseModel):
    web_search_requests: int = 0


class IterationUsage(BaseModel):
    """The token counts of one sampling iteration."""

    model: str | None = None
    input_tokens: int = 0
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: CacheCreation | None = None
    output_tokens: int = 0


class Usage(IterationUsage):
    """The fields of a reply's `usage` that determine its cost."""

    iterations: list[IterationUsage] | None = None
    server_tool_use: ServerToolUse | None = None
    speed: str | None = None
    inference_geo: str | None = None
    service_tier: str | None = None


class Charge(BaseModel):
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_5m_tokens: int = 0
    cache_write_1h_tokens: int = 0
    output_tokens: int = 0
    cost_usd: Decimal = Decimal(0)

    @field_serializer("cost_usd", when_used="json")
    def _serialize_fixed_point(self, cost: Decimal) -> str:
        return f"{cost:f}"

    @property
    def cache_write_tokens(self) -> int:
        return self.cache_write_5m_tokens + self.cache_write_1h_tokens

    @property
    def rate_limited_tokens(self) -> int:
        """The input tokens that count against the rate limit."""
        return self.input_tokens + self.cache_write_tokens

    def add(self, other: Charge) -> Self:
        for name in Charge.model_fields:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self


def calculate_charge(model: Model, reported_usage: Json) -> Charge:
    usage = Usage.model_validate(reported_usage)
    total = Charge()
    # Top-level usage excludes compaction and declined attempts; `iterations` includes them.
    for iteration in usage.iterations or [usage]:
        total.add(
            _calculate_iteration_charge(find_model(iteration.model or "") or model, iteration)
        )
    if usage.speed == "fast":
        total.cost_usd *= FAST_FACTOR
    if usage.inference_geo == "us":
        total.cost_usd *= US_ONLY_FACTOR
    if usage.service_tier == "batch":
        total.cost_usd /= 2
    if usage.server_tool_use:
        total.cost_usd += usage.server_tool_use.web_search_requests * WEB_SEARCH_USD
    return total


def _calculate_iteration_charge(model: Model, usage: IterationUsage) -> Charge:
    cache_creation = usage.cache_creation or CacheCreation(
        ephemeral_5m_input_tokens=usage.cache_creation_input_tokens or 0
    )
    charge = Charge(
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.cache_read_input_tokens or 0,
        cache_write_5m_tokens=cache_creation.ephemeral_5m_input_tokens,
        cache_write_1h_tokens=cache_creation.ephemeral_1h_input_tokens,
        output_tokens=usage.output_tokens,
    )
    price = model.get_price(charge.rate_limited_tokens + charge.cache_read_tokens)
    charge.cost_usd = (
        charge.input_tokens * price.input
        + charge.cache_read_tokens * price.read
        + charge.cache_write_5m_tokens * price.write_5m
        + charge.cache_write_1h_tokens * price.write_1h
        + charge.output_tokens * price.output
    ) / 1_000_000
    return charge
