"""An agent as a tool. It executes as a child run, which is billed to and ends with its parent."""

from typing import Literal

from app.core.schemas import Slug
from app.tools.specs.base import Tool, ToolFunction, ToolName, build_object_schema

_TASK_DESCRIPTION = "The whole task. The agent sees nothing of this conversation."


class AgentTool(Tool):
    type: Literal["agent"]
    name: ToolName
    description: str = ""
    agent: Slug
    """It runs on its own models, in a new session of the same user."""

    def list_functions(self) -> list[ToolFunction]:
        # Idempotent: the child run's id is assigned in advance, so a retry finds the same run.
        return [
            ToolFunction(
                self,
                self.name,
                self.description,
                build_object_schema({"task": _TASK_DESCRIPTION}),
                "idempotent",
            )
        ]
