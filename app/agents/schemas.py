from collections import Counter
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from app.core.schemas import ModelId, NonBlank, RequestModel, ResponseModel, Slug, VersionNumber
from app.providers.capabilities import Reasoning
from app.tools.json_schema.pattern_limits import check_patterns
from app.tools.specs.any_tool import AnyTool
from app.tools.specs.base import STORED_CONTEXT, ObjectSchema


class PromptSpec(RequestModel):
    text: NonBlank = Field(
        max_length=4_000_000, examples=["You are the support agent of a bicycle shop."]
    )


class AdaptiveThinking(RequestModel):
    type: Literal["adaptive"]
    display: Literal["summarized", "omitted"] | None = None


class ManualThinking(RequestModel):
    type: Literal["enabled"]
    budget_tokens: int = Field(ge=1024)


class OtherThinking(RequestModel):
    type: Literal["disabled", "between_tools"]


Thinking = Annotated[AdaptiveThinking | ManualThinking | OtherThinking, Field(discriminator="type")]


class AgentSpec(RequestModel):
    prompt: Slug = Field(examples=["support"])
    prompt_version: VersionNumber | None = None
    """Defaults to the prompt's current version, which is then pinned."""
    models: list[ModelId] = Field(min_length=1, max_length=16, examples=[["claude-sonnet-5-5"]])
    """In order of preference. No other model is ever used."""
    routing: Literal["prefer", "spread"] = "prefer"
    """How a new session is routed: `prefer` selects the first model with remaining capacity, and
    `spread` the model with the most.
    """
    accounts: list[Slug] | None = Field(None, min_length=1, examples=[None])
    """Operator only: the accounts that may serve the agent. Defaults to all unreserved ones."""
    tools: list[AnyTool] = Field([], max_length=512)
    prompt_cache_level: Literal[0, 1, 2, 3] = 3
    """What to cache. 0: nothing. 1: tools and system prompt. 2: also the user's context. 3: also
    the history.
    """
    cache_lifetime: Literal["auto", "5m", "1h"] = "auto"
    """`auto` selects TTLs and refreshes by expected cost. `5m` and `1h` fix the TTL and disable
    refreshes.
    """
    compact_at_tokens: int | None = Field(200_000, ge=2000, le=10**9)
    """The context is summarised when it exceeds this size or 80% of the context window. Null
    disables compaction.
    """
    compaction_model: ModelId | None = Field(None, examples=[None])
    """Defaults to the session's model, which reads the context from its cache."""
    max_steps: int = Field(100, ge=1, le=10_000)
    max_tokens: int = Field(16_384, ge=1, le=1_000_000)
    """The limit per reply, including thinking. Clamped to the model's maximum."""
    thinking: Thinking | None = Field(None, examples=[None])
    """As in the Claude API. Defaults to the model's default."""
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    output_schema: ObjectSchema | None = Field(None, examples=[None])
    """The final reply must be JSON that is valid against this schema, or the run fails."""
    description: str = Field("", max_length=2000)

    @classmethod
    def load_stored(cls, spec: dict[str, Any]) -> Self:
        """Load a saved version. Its schemas stay as saved, unless the provider rejects them."""
        return cls.model_validate(spec, context=STORED_CONTEXT)

    @property
    def reasoning(self) -> Reasoning:
        thinking = self.thinking.model_dump(exclude_none=True) if self.thinking else None
        return Reasoning(thinking, self.effort)

    @model_validator(mode="before")
    @classmethod
    def _check_patterns_before_compiling(cls, fields: Any, info: ValidationInfo) -> Any:
        if info.context is None:
            check_patterns(fields)
        return fields

    @model_validator(mode="after")
    def _check_tool_names_and_budget(self) -> Self:
        names = Counter(
            definition["name"] for tool in self.tools for definition in tool.list_definitions()
        )
        if duplicates := sorted(name for name, count in names.items() if count > 1):
            raise ValueError(f"tool names must differ, but these repeat: {', '.join(duplicates)}")
        thinking = self.thinking
        if isinstance(thinking, ManualThinking) and thinking.budget_tokens >= self.max_tokens:
            raise ValueError("max_tokens must be greater than thinking.budget_tokens")
        return self


class HeadView(ResponseModel):
    id: str
    version: int
    archived: bool
    shared: bool
    """Whether the operator owns it, which makes it available to all tenants."""


class VersionView(ResponseModel):
    id: str
    version: int
    created_at: datetime
    spec: dict[str, Any]
    """The request body that created this version, with defaults filled in."""


class Saved(ResponseModel):
    id: str
    version: int
    changed: bool
    """False if the current version already had this content."""
    warnings: list[str] = Field(default_factory=list)
    """Content that would reduce cache hits, and options that are not sent as written."""
    diff: str | None = Field(None, exclude_if=lambda diff: diff is None)
    """Dry runs only: the unified diff against the current version."""


class Rollback(RequestModel):
    version: VersionNumber


class Diff(ResponseModel):
    diff: str
    """In unified format."""
