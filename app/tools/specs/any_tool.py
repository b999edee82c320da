"""The union of all tool specs, discriminated by `type`."""

from typing import Annotated

from pydantic import Field

from app.tools.specs.client import ClientTool
from app.tools.specs.clock import ClockTool
from app.tools.specs.files import FilesTool
from app.tools.specs.http import HttpTool
from app.tools.specs.mcp import McpTool
from app.tools.specs.server import ServerTool
from app.tools.specs.subagent import AgentTool

AnyTool = Annotated[
    HttpTool | McpTool | ClientTool | AgentTool | ServerTool | FilesTool | ClockTool,
    Field(discriminator="type"),
]
