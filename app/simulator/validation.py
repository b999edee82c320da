"""Request validation rules that involve more than one field or block."""

from itertools import pairwise

from app.simulator.media_rules import check_media
from app.simulator.request import Request, Turn
from app.simulator.request_models import SERVER_BLOCKS
from app.simulator.schemas import check_strict_schema
from app.simulator.server_tools import check_server_tools
from app.simulator.wire import build_invalid_request_error

BINDING_BETA = "thinking-binding-controls-2026-08-01"
# Totals over the output schema and all strict tools.
MAX_OPTIONAL_PROPERTIES = 24
MAX_UNION_PROPERTIES = 16


def check_request(request: Request, dead_urls: list[str]) -> None:
    _check_model_options(request)
    _check_effort(request)
    _check_thinking(request)
    _check_tools(request)
    _check_strict_schemas(request)
    _check_prewarm(request)
    _check_system_messages(request)
    _check_tool_pairs(request.turns)
    check_server_tools(request)
    check_media(request, dead_urls)


def check_prefill(request: Request) -> None:
    """Reject a final assistant message, unless it resumes a server tool use."""
    last_turn = request.turns[-1]
    if last_turn.role != "assistant" or request.model.version < (4, 6):
        return
    if not any(block.type in SERVER_BLOCKS for block in last_turn.blocks):
        raise build_invalid_request_error(
            "This model does not support assistant message prefill. "
            "The conversation must end with a user message."
        )


def _check_model_options(request: Request) -> None:
    params, model = request.params, request.model
    if params.max_tokens > model.max_output:
        raise build_invalid_request_error(
            f"max_tokens: {params.max_tokens} > {model.max_output}, which is the maximum "
            f"allowed number of output tokens for {model.id}"
        )
    if params.speed == "fast" and not model.has_fast_mode:
        raise build_invalid_request_error(f"speed: {model.id} does not support fast mode")
    if params.output_config.task_budget and not request.betas:
        raise build_invalid_request_error(
            "output_config.task_budget: Extra inputs are not permitted"
        )
    if params.inference_geo and model.version < (4, 6):
        raise build_invalid_request_error(f"inference_geo: not supported for {model.id}")


def _check_effort(request: Request) -> None:
    effort = request.params.output_config.effort
    levels = request.model.effort_levels
    if effort and not levels:
        raise build_invalid_request_error("This model does not support the effort parameter.")
    if effort and effort not in levels:
        raise build_invalid_request_error(
            f"This model does not support effort level '{effort}'. "
            f"Supported levels: {', '.join(sorted(levels))}."
        )


def _check_thinking(request: Request) -> None:
    thinking = request.params.thinking
    if thinking is None:
        return
    if thinking.type not in request.model.thinking_types:
        raise build_invalid_request_error(
            f'"thinking.type.{thinking.type}" is not supported for this model.'
        )
    if (thinking.type == "enabled") != (thinking.budget_tokens is not None):
        raise build_invalid_request_error(
            "thinking.budget_tokens: required with type `enabled`, and only with it"
        )
    # `max_tokens` is 0 for a cache refresh and 1 for a token count. Neither has output.
    if thinking.budget_tokens and 1 < request.params.max_tokens <= thinking.budget_tokens:
        raise build_invalid_request_error(
            "`max_tokens` must be greater than `thinking.budget_tokens`."
        )
    if thinking.block_binding and BINDING_BETA not in request.betas:
        raise build_invalid_request_error("thinking.block_binding: Extra inputs are not permitted")


def _check_tools(request: Request) -> None:
    choice = request.params.tool_choice
    names = [str(tool.body["name"]) for tool in request.tools if "name" in tool.body]
    if len(set(names)) < len(names):
        raise build_invalid_request_error("tools: Tool names must be unique.")
    if request.tools and all(tool.body.get("defer_loading") for tool in request.tools):
        raise build_invalid_request_error("tools: At least one tool must have defer_loading=false.")
    if not choice.is_forced:
        return
    if not request.model.accepts_forced_tools or request.thinking_type == "enabled":
        raise build_invalid_request_error(
            f'tool_choice: type "{choice.type}" is not supported for this model.'
        )
    if not names or (choice.type == "tool" and choice.name not in names):
        raise build_invalid_request_error("tool_choice: the tool to use was not found in `tools`")


def _check_strict_schemas(request: Request) -> None:
    schemas = {
        f"{tool.path}.custom.input_schema": tool.body["input_schema"]
        for tool in request.tools
        if tool.type == "custom" and tool.body.get("strict")
    }
    if output_format := request.params.output_config.format:
        schemas["output_config.format.schema"] = output_format.json_schema
    optional_count = union_count = 0
    for path, schema in schemas.items():
        complexity = check_strict_schema(schema, path)
        if complexity.nonstandard_keywords and request.model.version >= (5, 6):
            keyword = min(complexity.nonstandard_keywords)
            raise build_invalid_request_error(
                f"{path}: Schema keyword '{keyword}' is not supported for this model"
            )
        optional_count += complexity.optional_count
        union_count += complexity.union_count
    if optional_count > MAX_OPTIONAL_PROPERTIES:
        raise build_invalid_request_error(
            f"Schemas contain too many optional parameters ({optional_count}). "
            f"The limit is {MAX_OPTIONAL_PROPERTIES}."
        )
    if union_count > MAX_UNION_PROPERTIES:
        raise build_invalid_request_error(
            f"Schemas contain too many parameters with union types ({union_count}). "
            f"The limit is {MAX_UNION_PROPERTIES}."
        )


def _check_prewarm(request: Request) -> None:
    params = request.params
    if params.max_tokens > 0:
        return
    conflicts = {
        "stream": params.stream,
        "thinking.type `enabled`": request.thinking_type == "enabled",
        "output_config.format": params.output_config.format is not None,
        "a forced tool_choice": params.tool_choice.is_forced,
    }
    for name, is_present in conflicts.items():
        if is_present:
            raise build_invalid_request_error(f"max_tokens: 0 cannot be combined with {name}")


def _check_system_messages(request: Request) -> None:
    roles = [None, *(turn.role for turn in request.turns), "assistant"]
    for previous_role, turn, next_role in zip(roles, request.turns, roles[2:], strict=False):
        if turn.role != "system":
            continue
        if not request.model.accepts_system_messages:
            raise build_invalid_request_error(
                f"{turn.path}: role 'system' is not supported on this model"
            )
        if (previous_role, next_role) != ("user", "assistant"):
            raise build_invalid_request_error(
                f"{turn.path}: a system message must follow a user message, "
                "and be last or precede an assistant message"
            )


def _check_tool_pairs(turns: list[Turn]) -> None:
    sentinel = Turn("", "", [])
    for previous, turn in pairwise([sentinel, *turns, sentinel]):
        pending_ids = set()
        for block in previous.blocks:
            if block.type == "tool_use":
                if block.body["id"] in pending_ids:
                    raise build_invalid_request_error(
                        f"{block.path}: `tool_use` ids must be unique"
                    )
                pending_ids.add(block.body["id"])
        for block in turn.blocks:
            if block.type == "tool_result":
                tool_use_id = block.body["tool_use_id"]
                if tool_use_id not in pending_ids:
                    raise build_invalid_request_error(
                        f"{block.path}: unexpected `tool_use_id` found in `tool_result` blocks: "
                        f"{tool_use_id}. Each `tool_use` block in the previous message must have "
                        "a single result."
                    )
                pending_ids.remove(tool_use_id)
            elif pending_ids:
                break
        if pending_ids:
            raise build_invalid_request_error(
                f"{previous.path}: `tool_use` ids were found without `tool_result` blocks "
                f"immediately after: {', '.join(sorted(pending_ids))}. Each `tool_use` block must "
                "have a corresponding `tool_result` block at the start of the next message."
            )
