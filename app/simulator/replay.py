"""Validate and count a request that was recorded against the live API, without a server."""

import copy
import re
from typing import NamedTuple

from app.simulator.blocks import THINKING_TYPES
from app.simulator.prompt import build_prompt
from app.simulator.request import Request, build_request
from app.simulator.request_models import BETA_FIELDS
from app.simulator.thinking import ThinkingHistory
from app.simulator.tokens import count_tokens
from app.simulator.validation import check_prefill, check_request
from app.simulator.wire import ApiError, Json

_RETIRED_MODEL = re.compile(r"claude-(3-.+|(sonnet-4(-[05])?|opus-4(-[01])?)(-\d{8})?)")
# It has the tokenizer, window and thinking rules of the retired models.
_SUBSTITUTE_MODEL = "claude-haiku-4-5"
_SAMPLING_FIELDS = ("temperature", "top_p", "top_k")


class ValidationResult(NamedTuple):
    status: int
    message: str = ""
    input_tokens: int = 0


def adapt_request(recorded: Json, betas: str) -> tuple[Json, str, list[str]]:
    """Return a body and betas for the current API version, and a description of each change."""
    body = {name: value for name, value in recorded.items() if name not in _SAMPLING_FIELDS}
    changes = []
    if len(body) < len(recorded):
        changes.append("sampling parameters of an earlier API version removed")
    if _RETIRED_MODEL.fullmatch(str(body.get("model"))):
        body["model"] = _SUBSTITUTE_MODEL
        changes.append(f"retired model replaced by {_SUBSTITUTE_MODEL}")
    output_config = body.get("output_config")
    has_task_budget = isinstance(output_config, dict) and "task_budget" in output_config
    if not betas and (has_task_budget or body.keys() & BETA_FIELDS):
        betas = "unrecorded"
        changes.append("missing beta header assumed")
    return body, betas, changes


def validate_request(body: Json, betas: str) -> ValidationResult:
    """Apply every rule except thinking signature verification, which only the signer can do."""
    try:
        request = build_request(copy.deepcopy(body), betas)  # Parsing removes `cache_control`.
        check_request(request, dead_urls=[])
        check_prefill(request)
        prompt = build_prompt(request, _build_unverified_history(request), scope="")
    except ApiError as error:
        return ValidationResult(error.status, str(error))
    if prompt.tokens > request.model.get_window(None):
        return ValidationResult(400, "prompt is too long")
    return ValidationResult(200, input_tokens=prompt.tokens)


def _build_unverified_history(request: Request) -> ThinkingHistory:
    thinking_history = ThinkingHistory(request.model, organization="")
    first_kept_index = 0 if request.model.keeps_old_thinking else request.reply_start_index
    for turn in request.turns[first_kept_index:]:
        for block in turn.blocks:
            if block.type in THINKING_TYPES:
                thinking_history.kept_tokens[block.path] = count_tokens(
                    block.body.get("thinking", "")
                )
    return thinking_history
