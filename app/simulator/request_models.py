"""The fields that the Messages API accepts. Any other field is a 400."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from app.simulator.wire import Json

ToolName = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{1,128}$")]
ToolUseId = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]+$")]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Opaque(BaseModel):
    """A block or definition of a server tool. Its tokens are counted, but it is not validated."""

    type: str


class CacheControl(StrictModel):
    type: Literal["ephemeral"]
    ttl: Literal["5m", "1h"] = "5m"


class InlineImage(StrictModel):
    type: Literal["base64"]
    media_type: Literal["image/jpeg", "image/png", "image/gif", "image/webp"]
    data: str


class InlinePdf(StrictModel):
    type: Literal["base64"]
    media_type: Literal["application/pdf"]
    data: str


class PlainText(StrictModel):
    type: Literal["text"]
    media_type: Literal["text/plain"]
    data: str


class Chunks(StrictModel):
    type: Literal["content"]
    content: str | list[Json]


class Url(StrictModel):
    type: Literal["url"]
    url: str


class File(StrictModel):
    type: Literal["file"]
    file_id: str


class Text(StrictModel):
    type: str
    text: str
    citations: list[Json] | None = None


class Image(StrictModel):
    type: str
    source: InlineImage | Url | File = Field(discriminator="type")
    transformations: Json | None = None


class Document(StrictModel):
    type: str
    source: InlinePdf | PlainText | Chunks | Url | File = Field(discriminator="type")
    title: str | None = None
    context: str | None = None
    citations: Json | None = None


class Thinking(StrictModel):
    type: str
    thinking: str
    signature: str


class RedactedThinking(StrictModel):
    type: str
    data: str


class ToolUse(StrictModel):
    type: str
    id: ToolUseId
    name: Annotated[str, Field(min_length=1)]
    input: Json
    caller: Json | None = None
    toolset_name: str | None = None


class ToolResult(StrictModel):
    type: str
    tool_use_id: ToolUseId
    content: str | list[Json] = ""
    is_error: bool = False
    status: Literal["running", "completed", "failed"] = "completed"
    toolset_name: str | None = None


SERVER_BLOCKS = (
    "server_tool_use",
    "web_search_tool_result",
    "web_fetch_tool_result",
    "code_execution_tool_result",
    "bash_code_execution_tool_result",
    "text_editor_code_execution_tool_result",
    "tool_search_tool_result",
    "advisor_tool_result",
    "mcp_tool_use",
    "mcp_tool_result",
    "mcp_tool_listing",
    "compaction",
    "fallback",
)

_CONTENT: dict[str, type[BaseModel]] = {
    "text": Text,
    "image": Image,
    "document": Document,
    "search_result": Opaque,
}

# The block types allowed in each location.
BLOCKS: dict[str, dict[str, type[BaseModel]]] = {
    "prompt": {"text": Text},
    "system": {"text": Text, "tool_addition": Opaque, "tool_removal": Opaque},
    "document": {"text": Text, "image": Image},
    "user": {**_CONTENT, "tool_result": ToolResult, "container_upload": Opaque},
    "tool_result": {**_CONTENT, "tool_reference": Opaque, "browser_state": Opaque},
    "assistant": {
        "text": Text,
        "thinking": Thinking,
        "redacted_thinking": RedactedThinking,
        "tool_use": ToolUse,
        **dict.fromkeys(SERVER_BLOCKS, Opaque),
    },
}


class InputSchema(BaseModel):
    type: Literal["object"]
    properties: dict[Annotated[str, Field(pattern=r"^[a-zA-Z0-9_.-]{1,64}$")], Any] | None = None


class Tool(StrictModel):
    type: Literal["custom"] | None = None
    name: ToolName
    description: str = ""
    input_schema: InputSchema
    input_examples: list[Json] = []
    strict: bool = False
    defer_loading: bool = False
    eager_input_streaming: bool | None = None
    allowed_callers: list[str] = []


class ToolChoice(StrictModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False

    @property
    def is_forced(self) -> bool:
        return self.type in ("any", "tool")


class BlockBinding(StrictModel):
    prefix_mismatch_behavior: Literal["error", "drop_block"] | None = None


class ThinkingConfig(StrictModel):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    budget_tokens: Annotated[int, Field(ge=1024)] | None = None
    display: Literal["summarized", "omitted", "updates", "titles"] | None = None
    block_binding: BlockBinding | None = None


class OutputFormat(StrictModel):
    type: Literal["json_schema"]
    json_schema: Json = Field(alias="schema")


class OutputConfig(StrictModel):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    format: OutputFormat | None = None
    task_budget: Json | None = None  # beta, and without effect


class Diagnostics(StrictModel):
    previous_message_id: str | None = None


class Metadata(StrictModel):
    user_id: Annotated[str, Field(max_length=512)] | None = None


class CountParams(StrictModel):
    model: str
    # Blocks and tools are validated individually, so that each result can be cached.
    messages: Annotated[list[Any], Field(min_length=1, max_length=100_000)]
    system: str | list[Any] = ""
    tools: list[Any] = []
    tool_choice: ToolChoice = ToolChoice()
    thinking: ThinkingConfig | None = None
    output_config: OutputConfig = OutputConfig()
    cache_control: CacheControl | None = None
    speed: Literal["standard", "fast"] | None = None


class Params(CountParams):
    max_tokens: Annotated[int, Field(ge=0)]
    stream: bool = False
    stop_sequences: list[Annotated[str, Field(pattern=r"\S")]] = []
    diagnostics: Diagnostics | None = None
    metadata: Metadata | None = None
    inference_geo: Literal["global", "us"] | None = None
    service_tier: Literal["auto", "standard_only"] = "auto"
    container: str | Json | None = None


# Accepted with an `anthropic-beta` header, and ignored.
BETA_FIELDS = (
    "compaction",
    "context_management",
    "fallbacks",
    "mcp_servers",
    "resumption",
    "server_timeout_minutes",
)
