"""Builds a preview of the request that an agent would send."""

from dataclasses import replace
from typing import Any

from pydantic_core import from_json, to_json

from app.agents.service import PinnedAgent
from app.billing.price_table import PriceTable
from app.caching.request_builder import MessagesRequest
from app.core.schemas import ResponseModel
from app.providers.cache_control import CacheBreakpoints, Ttl
from app.providers.token_estimates import TokenEstimator
from app.sessions.input import Turn
from app.sessions.transcript import Message, build_context_blocks


class Tier(ResponseModel):
    name: str
    tokens: int
    """The estimated tokens in this tier alone."""
    marker: Ttl | None
    is_cached: bool
    """Whether the tier has a cache breakpoint, and its prefix reaches the model's minimum."""


class Preview(ResponseModel):
    request: dict[str, Any]
    """The request body, with the canary, the salt and another owner's prompt masked."""
    tiers: list[Tier]


async def build_preview(
    agent: PinnedAgent, turn: Turn, prices: PriceTable, tenant_id: str
) -> Preview:
    spec = agent.spec
    price = prices.require(spec.models[0])
    ttl: Ttl = "1h" if spec.cache_lifetime == "1h" else "5m"
    messages = [Message.from_content(1, "input", to_json(await turn.build_blocks(tenant_id)))]
    if turn.context:
        messages.insert(
            0, Message.from_content(0, "context", to_json(build_context_blocks(turn.context)))
        )
    breakpoints = CacheBreakpoints.from_level(spec.prompt_cache_level, ttl, ttl)
    request = MessagesRequest(
        replace(agent, canary="[canary]"), "[salt]", messages, spec.max_tokens, breakpoints
    )
    shared, *context = request.tier_sizes
    context_end = context[0] if context else None
    tier_ends = {"shared": shared, "context": context_end, "history": request.size}
    if not agent.owns_prompt:
        request = replace(request, agent=replace(request.agent, prompt="[the shared prompt]"))
    tiers = []
    start_tokens = 0
    for (name, size), tier_ttl in zip(tier_ends.items(), breakpoints, strict=True):
        if size:
            end_tokens = TokenEstimator().estimate_tokens(size)
            is_cached = tier_ttl is not None and end_tokens >= price.min_cached_tokens
            tiers.append(
                Tier(
                    name=name,
                    tokens=end_tokens - start_tokens,
                    marker=tier_ttl,
                    is_cached=is_cached,
                )
            )
            start_tokens = end_tokens
    return Preview(
        request=from_json(request.build_body(spec.models[0], price.max_output_tokens)), tiers=tiers
    )
