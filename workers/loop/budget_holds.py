"""The maximum cost of a call, which is held against budgets while the call is in flight."""

from decimal import Decimal

from app.billing.pricing import calculate_list_cost
from app.billing.schemas import Price
from app.billing.tokens import TokenCounts
from app.scheduling.admission_request import AdmissionRequest
from app.tools.specs.server import ServerTool

_MAX_TOKENS_PER_IMAGE = 5000
_MAX_TOKENS_PER_SEARCH = 25_000
_MAX_TOKENS_PER_FETCH = 125_000
_MAX_ITERATIONS = 10
"""The provider ends its server tool loop with `pause_turn` after this many iterations."""


def compute_max_cost(admission_request: AdmissionRequest, price: Price) -> Decimal:
    """Assume a cold cache, token-dense text, `max_tokens` of output and every server tool use."""
    size, request = admission_request.size, admission_request.request
    prompt_tokens = size.tokens + size.text_bytes // 2 + size.images * _MAX_TOKENS_PER_IMAGE
    search_count = use_count = 0
    for tool in request.agent.spec.tools:
        if isinstance(tool, ServerTool):
            max_uses = _get_limit(tool, "max_uses", _MAX_ITERATIONS)
            use_count += max_uses
            if tool.definition["name"] == "web_search":
                search_count += max_uses
                prompt_tokens += max_uses * _MAX_TOKENS_PER_SEARCH
            else:
                prompt_tokens += max_uses * _get_limit(
                    tool, "max_content_tokens", _MAX_TOKENS_PER_FETCH
                )
    prompt_tokens = min(prompt_tokens, price.context_window)
    output_tokens = min(request.max_tokens, price.max_output_tokens)
    cache_write = {f"cache_write_{request.breakpoints.shared or '5m'}": prompt_tokens}
    cost = calculate_list_cost(TokenCounts(output=output_tokens, **cache_write), price)
    if use_count:
        # Each further iteration rereads the prompt, from the cache if it has a history breakpoint.
        iteration_tokens = (
            TokenCounts(cache_read=prompt_tokens)
            if request.breakpoints.history
            else TokenCounts(input=prompt_tokens)
        )
        cost += min(use_count, _MAX_ITERATIONS) * calculate_list_cost(iteration_tokens, price)
    return cost * max(price.multipliers.us, Decimal(1)) + search_count * price.web_search


def _get_limit(tool: ServerTool, name: str, default: int) -> int:
    limit = tool.definition.get(name)
    return limit if isinstance(limit, int) and limit > 0 else default
