"""Lists an MCP server's tools when an agent is saved."""

import re
from typing import Any

from app.backend import Backend
from app.core.errors import UnprocessableContent
from app.core.sanitize import clean_json
from app.outbound.client import OutboundError
from app.tools.credentials import (
    Credentials,
    ToolPreconditionError,
    describe_error,
    resolve_header_secrets,
)
from app.tools.json_schema.save_checks import normalize_listed_schemas, run_checks
from app.tools.mcp_client.pool import list_tools
from app.tools.specs.base import Effect
from app.tools.specs.mcp import Listed, McpTool


def _infer_effect(annotations: object) -> Effect:
    match annotations:
        case {"readOnlyHint": True}:
            return "read"
        case {"idempotentHint": True}:
            return "idempotent"
    return "once"


async def discover_mcp_tools(spec: McpTool, backend: Backend, owner: str) -> list[str]:
    """Set `spec.snapshot`, and return a warning for each omitted tool and ignored pattern."""
    headers = spec.headers if spec.discovery_headers is None else spec.discovery_headers
    credentials = Credentials()
    try:
        credentials = await resolve_header_secrets(backend, headers, owner, owner)
        listed_tools = await list_tools(
            backend.get_tool_outbound(owner), spec.url, credentials.headers
        )
    except (ToolPreconditionError, OutboundError) as error:
        cause = describe_error(error, credentials)
        raise UnprocessableContent(
            "mcp_unavailable", f"The tools of '{spec.name}' could not be listed: {cause}."
        ) from None
    if missing_names := {*(spec.include or ())} - {tool["name"] for tool in listed_tools}:
        raise UnprocessableContent(
            "mcp_tool_missing", f"'{spec.name}' has no tool '{min(missing_names)}'."
        )
    included_tools = [
        tool for tool in listed_tools if spec.include is None or tool["name"] in spec.include
    ]
    included_tools.sort(key=lambda tool: tool["name"])
    schemas = [tool.get("inputSchema") for tool in included_tools]
    results = await run_checks(owner, f"'{spec.name}': ", normalize_listed_schemas, schemas)
    entries: dict[str, Listed] = {}
    warnings = []
    for tool, result in zip(included_tools, results, strict=True):
        try:
            if isinstance(result, str):
                raise ValueError(result)
            schema, ignored_patterns = result
            entry = _build_entry(spec, clean_json(tool), schema)
            if entry.name in entries:
                raise ValueError(f"another tool is named {entry.name} too")
            entries[entry.name] = entry
        except ValueError as error:
            warnings.append(f"{tool['name']!r} of '{spec.name}' is left out: {error}.")
            continue
        warnings += [
            f"{tool['name']!r} of '{spec.name}' has an invalid pattern, which is ignored: "
            f"{pattern[:100]!r}."
            for pattern in ignored_patterns
        ]
    spec.snapshot = list(entries.values())
    return warnings


def _build_entry(spec: McpTool, tool: dict[str, Any], schema: dict[str, Any]) -> Listed:
    return Listed(
        name=re.sub(r"[^a-zA-Z0-9_-]", "_", f"{spec.name}_{tool['name']}")[:128],
        remote_name=tool["name"],
        description=str(tool.get("description") or ""),
        input_schema=schema,
        effect=_infer_effect(tool.get("annotations")),
    )
