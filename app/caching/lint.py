"""Save-time warnings about prompts and agents that would reduce cache hits."""

import re

from app.agents.service import PinnedAgent
from app.billing.price_table import PriceTable
from app.caching.request_builder import get_shared_size
from app.core import clock
from app.providers.token_estimates import TokenEstimator

_TIME = (
    r"\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d"
    r"|\b(?:today is|today's date is|current (?:date|time)(?: is|:))[^\n.]{0,25}\d"
)
_ID = (
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b(?:user|session|request|tenant)[ _-]?id ?[:=] ?\S{1,40}"
)
_PLACEHOLDER = r"\{\{ ?[\w.]{1,60} ?\}\}|\$?\{[a-z_][\w.]{0,60}\}|%\(\w{1,60}\)s"

_ADVICE_BY_PATTERN = {
    _TIME: "looks like the current time. It goes stale, and each update makes a new version with "
    "a cold cache. Give the agent the `clock` tool instead.",
    _ID: "looks like an id. A prompt is shared by all users: pass ids in a run's `variables`.",
    _PLACEHOLDER: "looks like a placeholder, but prompts are sent as written, so that all users "
    "share one cache entry. Pass such values in a run's `context` or `variables`.",
}


def lint_prompt(text: str) -> list[str]:
    warnings = []
    for pattern, advice in _ADVICE_BY_PATTERN.items():
        if match := re.search(pattern, text, re.IGNORECASE):
            line_number = text.count("\n", 0, match.start()) + 1
            warnings.append(f"Line {line_number} of the prompt: {match[0]!r} {advice}")
    return warnings


def lint_agent(agent: PinnedAgent, prices: PriceTable) -> list[str]:
    # A warning quotes the prompt, and a shared prompt's text is confidential to its owner.
    warnings = lint_prompt(agent.prompt) if agent.owns_prompt else []
    tokens = TokenEstimator().estimate_tokens(get_shared_size(agent))
    for model in agent.spec.models if agent.spec.prompt_cache_level else ():
        if (price := prices.find(model, clock.now())) and tokens < price.min_cached_tokens:
            warnings.append(
                f"The tools and prompt come to about {tokens:,} tokens, and {model} caches "
                f"nothing under {price.min_cached_tokens:,}. Sessions will not share them."
            )
    return warnings
