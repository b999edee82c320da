"""Tokens that the provider adds to a prompt. They do not depend on its bytes.

The values are derived from the usage in recorded exchanges (`warmloop check-recordings`).
"""

import re
from collections.abc import Sequence

from pydantic_core import to_json

from app.core.sanitize import Block
from app.providers.token_estimates import ContentSize

# The hidden system prompt of a request with tools. The first match applies.
_TOOL_PROMPT_TOKENS = (
    (re.compile("claude-opus-4-7"), 675),
    (re.compile("claude-(opus-(4-8|[5-9])|fable)"), 290),
    (re.compile("claude-[a-z]+-4"), 496),
)
_DEFAULT_TOOL_PROMPT_TOKENS = 354
_OUTPUT_FORMAT_TOKENS = 135
# By tool type without its version: the definitions that the provider supplies.
_SERVER_TOOL_TOKENS = {"web_search": 1650, "web_fetch": 500, "code_execution": 1700, "memory": 1050}


def estimate_overhead(
    model: str, tools: Sequence[Block], output_schema: Block | None
) -> ContentSize:
    """Estimate the size that the provider adds to a request's tools, system prompt and messages."""
    size = ContentSize()
    if tools:
        tool_types = (str(tool.get("type")).rpartition("_")[0] for tool in tools)
        server_tool_tokens = sum(_SERVER_TOOL_TOKENS.get(name, 0) for name in tool_types)
        size = ContentSize(_get_tool_prompt_tokens(model) + server_tool_tokens)
    if output_schema:
        size = size.plus(ContentSize(_OUTPUT_FORMAT_TOKENS, len(to_json(output_schema))))
    return size


def _get_tool_prompt_tokens(model: str) -> int:
    matches = (tokens for pattern, tokens in _TOOL_PROMPT_TOKENS if pattern.search(model))
    return next(matches, _DEFAULT_TOOL_PROMPT_TOKENS)
