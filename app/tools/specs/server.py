"""Claude's own tools, which run at the provider."""

from typing import Any, Literal

from pydantic import Field, field_validator

from app.core.sanitize import Block
from app.tools.specs.base import Tool, ToolFunction


class ServerTool(Tool):
    type: Literal["server"]
    definition: dict[str, Any] = Field(
        examples=[{"type": "web_search_20250305", "name": "web_search", "max_uses": 5}]
    )
    """A server tool definition of the Claude API. It is passed through."""
    approval: Literal[False] = False

    @field_validator("definition")
    @classmethod
    def _check_billable(cls, definition: dict[str, Any]) -> dict[str, Any]:
        name = definition.get("name")
        tool_type = str(definition.get("type"))
        # Code execution is priced per container-hour, which no response reports.
        if name not in ("web_search", "web_fetch") or not tool_type.startswith(name):
            raise ValueError("must be a version of `web_search` or `web_fetch`, with its name")
        return {key: value for key, value in definition.items() if key != "cache_control"}

    def list_functions(self) -> list[ToolFunction]:
        return []

    def list_definitions(self) -> list[Block]:
        return [dict(self.definition)]
