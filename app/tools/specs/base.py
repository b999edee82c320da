"""The base types of tool specs. Each `Tool` exposes one or more `ToolFunction`s to the model."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from app.core.sanitize import Block
from app.core.schemas import RequestModel
from app.tools.approval_rules import ApprovalRule
from app.tools.json_schema.drafts import convert_if_invalid, convert_to_draft_2020
from app.tools.json_schema.validator import check_schema

Effect = Literal["read", "idempotent", "once"]
"""After a crash, `read` and `idempotent` calls are retried. A `once` call's outcome is unknown."""

STORED_CONTEXT = "stored"
"""The validation context of a saved agent version, which skips the checks made on saving."""
CHECKED_CONTEXT = "checked"
"""The validation context of an agent that has passed `normalize_agent`."""


def _normalize_schema(schema: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    if info.context == CHECKED_CONTEXT:
        return schema
    if info.context == STORED_CONTEXT:
        return convert_if_invalid(schema)
    return check_schema(convert_to_draft_2020(schema))


def build_object_schema(
    required: dict[str, str], optional: dict[str, Block] | None = None
) -> dict[str, Any]:
    """Build a built-in function's schema. `required` maps string properties to descriptions."""
    strings = {
        name: {"type": "string", "description": description}
        for name, description in required.items()
    }
    return {"type": "object", "properties": strings | (optional or {}), "required": [*required]}


ToolName = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{1,128}$")]
ObjectSchema = Annotated[
    dict[str, Any],
    AfterValidator(_normalize_schema),
    Field(examples=[{"type": "object", "properties": {"id": {"type": "string"}}}]),
]


@dataclass(frozen=True)
class ToolFunction:
    tool: Tool
    name: str
    description: str
    input_schema: dict[str, Any]
    effect: Effect


class Tool(RequestModel):
    approval: bool | ApprovalRule = False
    """Whether a call requires approval: always, or when a rule matches."""

    @field_validator("approval", mode="before")
    @classmethod
    def _parse_approval_rule(cls, approval: object, info: ValidationInfo) -> object:
        # Validated outside the union, so that the error names the rule's invalid field.
        if isinstance(approval, dict):
            return ApprovalRule.model_validate(approval, context=info.context)
        return approval

    @property
    def approval_rule(self) -> ApprovalRule | None:
        if self.approval is True:
            return ApprovalRule()
        return self.approval or None

    def list_functions(self) -> list[ToolFunction]:
        raise NotImplementedError

    def list_definitions(self) -> list[Block]:
        """Return the tool definitions that are sent to the model."""
        return [
            {
                "name": function.name,
                "description": function.description,
                "input_schema": function.input_schema,
            }
            for function in self.list_functions()
        ]
