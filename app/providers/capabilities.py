"""The request options that each Claude model accepts. Other models get them unchanged."""

import re
from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple

_MODEL_ID = re.compile(r"claude-(fable|opus|sonnet|haiku)-(\d+)(?:-(\d{1,2}))?(?:-\d{8})?")
_RETIREMENT_DATES = {("opus", (4, 5)): date(2027, 1, 22)}
_MIN_THINKING_BUDGET = 1024


class ClaudeModel(NamedTuple):
    line: str
    version: tuple[int, int]

    @property
    def retirement_date(self) -> date | None:
        return _RETIREMENT_DATES.get(self)

    @property
    def has_dynamic_filtering(self) -> bool:
        """Whether web search and web fetch can run inside a code execution container."""
        return self.version >= (4, 6)


class Reasoning(NamedTuple):
    thinking: dict[str, Any] | None
    effort: str | None


@lru_cache(maxsize=1024)
def parse_model_id(model_id: str) -> ClaudeModel | None:
    match = _MODEL_ID.fullmatch(model_id)
    return ClaudeModel(match[1], (int(match[2]), int(match[3] or 0))) if match else None


def adapt_reasoning(requested: Reasoning, model_id: str, max_tokens: int) -> Reasoning:
    """Return the `thinking` and `effort` closest to `requested` that the model accepts."""
    if (model := parse_model_id(model_id)) is None:
        return requested
    thinking = requested.thinking and _adapt_thinking(requested.thinking, model, max_tokens)
    return Reasoning(thinking, _adapt_effort(requested.effort, thinking, model))


def _adapt_thinking(
    thinking: dict[str, Any], model: ClaudeModel, max_tokens: int
) -> dict[str, Any] | None:
    match thinking["type"]:
        case "adaptive":
            return thinking if model.version >= (4, 6) else None
        case "enabled" if model.version >= (4, 7):
            return {"type": "adaptive"}
        case "enabled" if thinking["budget_tokens"] >= max_tokens:  # The model lowered max_tokens.
            return thinking | {"budget_tokens": max(max_tokens // 2, _MIN_THINKING_BUDGET)}
        case "enabled":
            return thinking
    # `disabled` and `between_tools` both ask for the least thinking that the model allows.
    if model == ("sonnet", (5, 5)):
        return {"type": "between_tools"}
    always_thinks = model.line == "fable" or (model.line != "haiku" and model.version >= (5, 5))
    return None if always_thinks else {"type": "disabled"}


def _adapt_effort(
    effort: str | None, thinking: dict[str, Any] | None, model: ClaudeModel
) -> str | None:
    if model.version < (4, 6) and model.line != "opus":
        return None
    if effort not in ("xhigh", "max"):
        return effort
    is_supported = model.version >= ((4, 7) if effort == "xhigh" else (4, 6))
    is_thinking_off = thinking is not None and thinking["type"] in ("disabled", "between_tools")
    needs_thinking = is_thinking_off and model.version >= (5, 0)
    return effort if is_supported and not needs_thinking else "high"
