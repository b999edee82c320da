"""The built-in date and time tool."""

from typing import Literal

from app.tools.specs.base import Tool, ToolFunction, ToolName, build_object_schema

_DESCRIPTION = (
    "Get the current date and time, with the weekdays of the dates around it. "
    "Use it for anything that depends on today's date, such as 'next Tuesday'."
)
_TIMEZONE_DESCRIPTION = "An IANA zone such as Europe/Paris. Omit it for the user's own."


class ClockTool(Tool):
    """Returns the date and time in the user's time zone, so that prompts need no timestamp."""

    type: Literal["clock"]
    name: ToolName = "current_time"

    def list_functions(self) -> list[ToolFunction]:
        schema = build_object_schema(
            {}, {"timezone": {"type": "string", "description": _TIMEZONE_DESCRIPTION}}
        )
        return [ToolFunction(self, self.name, _DESCRIPTION, schema, "read")]
