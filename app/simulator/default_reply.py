"""Generate unscripted replies: tool calls first, then text that quotes their results.

Only tool results are quoted. The system prompt and user messages may contain secrets.
"""

import re

import orjson

from app.simulator.blocks import convert_to_blocks, count_tool_use_tokens
from app.simulator.request import Request
from app.simulator.schema_examples import generate_example
from app.simulator.settings import Settings
from app.simulator.tokens import filler, split_tokens
from app.simulator.wire import Json

MAX_QUOTED_CHARACTERS = 300
_WORD = re.compile(r"[a-z]{4,}")


def generate_default_reply(request: Request, settings: Settings) -> list[Json]:
    """Return the reply's content blocks, in the format of scripted content."""
    thinking_blocks = _build_thinking_blocks(request, settings)
    calls = _build_tool_calls(request, settings)
    if not calls and (output_format := request.params.output_config.format):
        output_json = orjson.dumps(generate_example(output_format.json_schema)).decode()
        return [*thinking_blocks, {"type": "text", "text": output_json}]

    reply_text = f"Let me check with {calls[0]['name']}." if calls else _build_answer_text(request)
    if settings.output_tokens:
        used_tokens = settings.thinking_tokens if thinking_blocks else 0
        used_tokens += sum(count_tool_use_tokens(call["name"], call["input"]) for call in calls)
        token_count = settings.output_tokens - used_tokens
    elif settings.deltas:
        token_count = settings.deltas * settings.tokens_per_delta
    elif calls and thinking_blocks:
        token_count = 0  # Text between tool calls goes into the thinking block.
    else:
        return [*thinking_blocks, {"type": "text", "text": reply_text}, *calls]
    return [*thinking_blocks, *_build_sized_text(reply_text, token_count, settings.deltas), *calls]


def _build_thinking_blocks(request: Request, settings: Settings) -> list[Json]:
    if request.thinking_type not in ("adaptive", "enabled") or not settings.thinking_tokens:
        return []
    display = request.params.thinking.display if request.params.thinking else None
    is_visible = request.thinking_type == "enabled" if display is None else display != "omitted"
    if is_visible:
        return [{"type": "thinking", "thinking": filler(settings.thinking_tokens)}]
    return [{"type": "thinking", "thinking": "", "hidden_tokens": settings.thinking_tokens}]


def _build_tool_calls(request: Request, settings: Settings) -> list[Json]:
    choice = request.params.tool_choice
    tools = [
        tool.body
        for tool in request.tools
        if tool.type == "custom" and not tool.body.get("defer_loading")
        if choice.type != "tool" or tool.body["name"] == choice.name
    ]
    step_count = sum(
        turn.role == "assistant" for turn in request.turns[request.reply_start_index :]
    )
    if (
        not tools
        or choice.type == "none"
        or (step_count >= settings.tool_calls and not choice.is_forced)
    ):
        return []
    if len(tools) > 1:
        question_words = _extract_words(_get_question(request))
        tools.sort(
            key=lambda tool: -len(question_words & _extract_words(_get_tool_description(tool)))
        )
    count = 1 if choice.disable_parallel_tool_use else settings.parallel_tools
    return [_build_tool_call(tools[index % len(tools)]) for index in range(count)]


def _build_tool_call(tool: Json) -> Json:
    examples = tool.get("input_examples")
    arguments = examples[0] if examples else generate_example(tool["input_schema"])
    return {"type": "tool_use", "name": tool["name"], "input": arguments}


def _get_question(request: Request) -> str:
    blocks = request.turns[request.reply_start_index - 1].blocks
    return next(
        (block.body["text"][-2000:] for block in reversed(blocks) if block.type == "text"), ""
    )


def _get_tool_description(tool: Json) -> str:
    return f"{tool['name']} {tool.get('description', '')[:2000]}"


def _extract_words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def _build_answer_text(request: Request) -> str:
    results = [
        block.body
        for turn in request.turns[request.reply_start_index :][-2:]
        for block in turn.blocks
        if block.type == "tool_result"
    ]
    if not results:
        return "This is a simulated reply. No model was called, and nothing was spent."
    return " ".join(_quote_tool_result(result) for result in results)


def _quote_tool_result(result: Json) -> str:
    parts = convert_to_blocks(result.get("content", ""))
    result_text = " ".join(part["text"] for part in parts if part["type"] == "text").strip()
    if len(result_text) > MAX_QUOTED_CHARACTERS:
        result_text = result_text[:MAX_QUOTED_CHARACTERS] + "…"
    return (
        f"The tool {'failed' if result.get('is_error') else 'returned'}: {result_text or 'no text'}"
    )


def _build_sized_text(prefix: str, token_count: int, deltas: int | None) -> list[Json]:
    """Return a text block of exactly `token_count` tokens, or none if that is not positive."""
    if token_count <= 0:
        return []
    tokens = split_tokens(f"{prefix} {filler(token_count)}")[:token_count]
    if deltas is None:
        return [{"type": "text", "text": "".join(tokens)}]
    count = min(deltas, token_count)
    chunks = [
        tokens[token_count * index // count : token_count * (index + 1) // count]
        for index in range(count)
    ]
    return [{"type": "text", "deltas": ["".join(chunk) for chunk in chunks]}]
