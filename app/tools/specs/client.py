"""Tools that the client executes. The run waits until the client posts the result."""

from typing import Literal

from pydantic import Field

from app.tools.specs.base import ObjectSchema, Tool, ToolFunction, ToolName


class ClientTool(Tool):
    type: Literal["client"]
    name: ToolName
    description: str = ""
    input_schema: ObjectSchema
    timeout_seconds: float = Field(3600, gt=0, le=30 * 24 * 3600)

    def list_functions(self) -> list[ToolFunction]:
        # Idempotent, as a retry only checks for the posted result again.
        return [ToolFunction(self, self.name, self.description, self.input_schema, "idempotent")]
