"""CEL rules that decide whether a tool call requires approval."""

import re
from functools import lru_cache
from typing import Any

import cel
from pydantic import Field, ValidationInfo, field_validator

from app.core.schemas import RequestModel

_MAX_LENGTH = 500
# A comment may precede the opening parenthesis.
_LOOP = re.compile(r"\b(all|exists|exists_one|existsOne|map|filter|transform\w*)`?\s*(\(|//)")
_STRING_OR_SIZE = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\bsize(?=\s*\()""")


@lru_cache(maxsize=4096)
def _compile_expression(when: str) -> cel.Program:
    # The library's `size` counts a string's bytes, not its characters, and cannot be replaced.
    return cel.compile(_STRING_OR_SIZE.sub(lambda match: match[1] or "size_", when))


def check_expression(when: str) -> None:
    if len(when) > _MAX_LENGTH:
        raise ValueError(f"must have at most {_MAX_LENGTH} characters")
    _compile_expression(when)
    # Nested loops could easily exceed the CPU time limit.
    if len(_LOOP.findall(when)) > 1:
        raise ValueError("may loop only once")


class ApprovalRule(RequestModel):
    when: str | None = Field(None, max_length=_MAX_LENGTH, examples=["input.amount > 100"])
    """A CEL expression over `input` and `tool` (the function's name). Null matches every call."""
    expires_after_seconds: float = Field(7 * 24 * 3600, gt=0, le=90 * 24 * 3600)
    by_user: bool = False
    """Whether the run's own user may decide, with their own token."""

    @field_validator("when")
    @classmethod
    def _check_when(cls, when: str | None, info: ValidationInfo) -> str | None:
        if when is not None and info.context is None:  # With a context, it is already checked.
            check_expression(when)
        return when

    def applies_to(self, tool: str, input: dict[str, Any]) -> bool:
        """Fail closed: a rule that cannot be evaluated applies."""
        if self.when is None:
            return True
        try:
            context = cel.Context({"tool": tool, "input": input}, {"size_": len})
            return _compile_expression(self.when).execute(context) is not False
        except ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, AttributeError:
            return True
