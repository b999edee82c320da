"""Convert a request to the cache's representation: a chain of prefixes with breakpoints."""

from dataclasses import dataclass, field
from hashlib import sha256
from itertools import pairwise
from typing import NamedTuple

from app.simulator import overhead
from app.simulator.blocks import THINKING_TYPES, TTL_SECONDS, Block
from app.simulator.request import Request
from app.simulator.server_tools import WEB_TOOL_PREFIXES
from app.simulator.thinking import ThinkingHistory
from app.simulator.tokens import count_json_tokens
from app.simulator.wire import build_invalid_request_error

MAX_BREAKPOINTS = 4


class Prefix(NamedTuple):
    """The prompt up to and including one block."""

    digest: bytes
    tokens: int
    position: int  # the block index, as counted by the cache lookback
    ttl: int | None
    section: str


@dataclass(slots=True)
class Prompt:
    options: str  # the request parameters that invalidate cached messages
    prefixes: list[Prefix] = field(default_factory=list)
    tokens: int = 0


def build_prompt(request: Request, thinking_history: ThinkingHistory, scope: str) -> Prompt:
    """Build the prefix chain. Two prefixes have equal digests only if they may share an entry."""
    _add_automatic_breakpoint(request)
    _check_breakpoints(request)
    loaded_tools = [tool for tool in request.tools if not tool.body.get("defer_loading")]
    # Toggling web search or web fetch does not invalidate the cached tools.
    web_tools = [tool for tool in loaded_tools if tool.type.startswith(WEB_TOOL_PREFIXES)]
    tools = [tool for tool in loaded_tools if tool not in web_tools]
    has_citations = any(block.info.has_citations for block in request.iter_blocks())
    prompt = Prompt(_serialize_message_options(request))
    sections = [
        ("tools", f"{scope} {request.model.id}", tools),
        ("system", f"{request.params.speed == 'fast'} {has_citations}", web_tools + request.system),
        *(("messages", prompt.options, turn.blocks) for turn in request.turns),
    ]

    chain = sha256()
    scalable_tokens = position = 0
    fixed_tokens = 0  # tokens that do not depend on the model's tokenizer
    hidden_by_section = _count_hidden_tokens(request, tools, web_tools)
    last_type = ""
    for section, options, blocks in sections:
        chain.update(options.encode())
        fixed_tokens += hidden_by_section.pop(section, 0)
        if section == "messages":
            fixed_tokens += overhead.TURN_TOKENS
        for block in blocks:
            if block.type in THINKING_TYPES and block.path not in thinking_history.kept_tokens:
                continue
            chain.update(block.info.exact_digest)
            media_tokens = sum(item.tokens for _, item in block.info.media)
            scalable_tokens += (
                thinking_history.kept_tokens.get(block.path, block.info.tokens) - media_tokens
            )
            fixed_tokens += media_tokens
            if block.type != last_type or block.type not in ("tool_use", "tool_result"):
                position += 1
            last_type = block.type
            tokens = request.model.scale_tokens(scalable_tokens) + fixed_tokens
            prompt.prefixes.append(Prefix(chain.digest(), tokens, position, block.ttl, section))
    prompt.tokens = (
        request.model.scale_tokens(scalable_tokens) + fixed_tokens + overhead.REPLY_TOKENS
    )
    return prompt


def _count_hidden_tokens(
    request: Request, tools: list[Block], web_tools: list[Block]
) -> dict[str, int]:
    """Count the tokens of the provider's hidden instructions, by cache section."""
    hidden_tokens = {
        "tools": sum(overhead.get_provider_tool_tokens(tool.type) for tool in tools),
        "system": sum(overhead.get_provider_tool_tokens(tool.type) for tool in web_tools),
        "messages": 0,
    }
    if request.tools:
        hidden_tokens["tools"] += request.model.tool_prompt_tokens
    if output_format := request.params.output_config.format:
        schema_tokens = request.model.scale_tokens(count_json_tokens(output_format.json_schema))
        hidden_tokens["system"] += overhead.OUTPUT_FORMAT_TOKENS + schema_tokens
    if any(block.info.has_citations for block in request.iter_blocks()):
        hidden_tokens["system"] += overhead.CITATIONS_TOKENS
    if request.params.tool_choice.is_forced:
        hidden_tokens["messages"] += overhead.FORCED_TOOL_TOKENS
    if request.thinking_type == "enabled":
        hidden_tokens["messages"] += overhead.MANUAL_THINKING_TOKENS
    return hidden_tokens


def _serialize_message_options(request: Request) -> str:
    params = request.params
    return repr(
        (
            params.tool_choice,
            request.thinking_type,
            params.thinking.budget_tokens if params.thinking else None,
            params.output_config.effort or request.model.default_effort,
            any(block.info.media for block in request.iter_blocks()),
        )
    )


def _list_breakpoints(request: Request) -> list[tuple[Block, int]]:
    return [(block, block.ttl) for block in request.iter_blocks() if block.ttl]


def _format_breakpoint_limit_error(breakpoint_count: int) -> str:
    return (
        f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided. "
        f"Found {breakpoint_count}."
    )


def _add_automatic_breakpoint(request: Request) -> None:
    cache_control = request.params.cache_control
    eligible = (
        [block for block in request.iter_blocks() if block.supports_cache_control]
        if cache_control
        else []
    )
    if cache_control is None or not eligible:
        return
    if (explicit_count := len(_list_breakpoints(request))) >= MAX_BREAKPOINTS:
        raise build_invalid_request_error(_format_breakpoint_limit_error(explicit_count + 1))
    last_block = eligible[-1]
    ttl = TTL_SECONDS[cache_control.ttl]
    if last_block.ttl not in (None, ttl):
        raise build_invalid_request_error(
            f"{last_block.path}.cache_control.ttl: differs from the top-level cache_control"
        )
    last_block.ttl = ttl


def _check_breakpoints(request: Request) -> None:
    breakpoints = _list_breakpoints(request)
    if len(breakpoints) > MAX_BREAKPOINTS:
        raise build_invalid_request_error(_format_breakpoint_limit_error(len(breakpoints)))
    for (_, previous_ttl), (block, ttl) in pairwise(breakpoints):
        if ttl > previous_ttl:
            raise build_invalid_request_error(
                f"{block.path}.cache_control.ttl: a ttl='1h' cache_control block must not come "
                "after a ttl='5m' cache_control block. Note that blocks are processed in the "
                "following order: `tools`, `system`, `messages`."
            )
