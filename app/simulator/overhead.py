"""Tokens that the provider adds to a request: markup and hidden instructions.

The values are derived from the usage in recorded exchanges (`warmloop check-recordings`).
"""

# Markup around a block. It is scaled to the model's tokenizer with the block's content.
TOOL_DEFINITION_TOKENS = 16
TOOL_USE_TOKENS = 28
TOOL_RESULT_TOKENS = 16

# The same on every model.
TURN_TOKENS = 3
REPLY_TOKENS = 3
CITATIONS_TOKENS = 500
FORCED_TOOL_TOKENS = 92
MANUAL_THINKING_TOKENS = 29
OUTPUT_FORMAT_TOKENS = 135

# A request references these tools by type, and the provider supplies their definitions.
_PROVIDER_TOOL_TOKENS = {
    "advisor": 700,
    "code_execution": 1700,
    "memory": 1050,
    "tool_search_tool_bm25": 180,
    "tool_search_tool_regex": 180,
    "web_fetch": 500,
    "web_search": 1650,
}


def get_provider_tool_tokens(tool_type: str) -> int:
    """`tool_type` includes its version, as in `web_search_20250305`."""
    return _PROVIDER_TOOL_TOKENS.get(tool_type.rpartition("_")[0], 0)
