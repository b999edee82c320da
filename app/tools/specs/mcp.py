"""The tools of an MCP server."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from app.core.schemas import RequestModel
from app.outbound.address_policy import WebUrl
from app.tools.json_schema.drafts import convert_if_invalid
from app.tools.specs.base import STORED_CONTEXT, Effect, ToolFunction, ToolName
from app.tools.specs.remote import Headers, RemoteTool, find_header_placeholders


def _convert_if_stored(schema: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """Only a stored snapshot is converted. One in a request is replaced by discovery."""
    return convert_if_invalid(schema) if info.context == STORED_CONTEXT else schema


class Listed(RequestModel):
    name: str
    remote_name: str
    description: str
    input_schema: Annotated[dict[str, Any], AfterValidator(_convert_if_stored)]
    effect: Effect


class McpTool(RemoteTool):
    type: Literal["mcp"]
    name: ToolName = Field(max_length=40, examples=["browser"])
    """The model sees each of the server's tools as `NAME_tool`."""
    url: WebUrl
    include: list[str] | None = Field(None, examples=[None])
    """The names of the server's tools to expose. By default, all."""
    discovery_headers: Headers | None = Field(None, examples=[None])
    """For listing the tools when the agent is saved. By default, `headers`."""
    snapshot: list[Listed] = Field(default_factory=list, examples=[[]])
    """Set and sorted when the agent is saved, so that the server cannot change a cached prefix."""

    @field_validator("headers", "discovery_headers")
    @classmethod
    def _check_placeholders(cls, headers: Headers | None) -> Headers | None:
        if find_header_placeholders(headers or {}):
            raise ValueError("can contain only {secret.NAME} and {tenant_secret.NAME}")
        return headers

    def list_functions(self) -> list[ToolFunction]:
        return [
            ToolFunction(self, tool.name, tool.description, tool.input_schema, tool.effect)
            for tool in self.snapshot
        ]
