"""The model catalog: prices, context windows, default limits and per-model rules."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from app.simulator.wire import ApiError, Json

Tier = Literal["start", "build", "scale"]
type Version = tuple[int, int]

_FIRST_VERSION_BY_EFFORT = {
    "low": (4, 5),
    "medium": (4, 5),
    "high": (4, 5),
    "xhigh": (4, 7),
    "max": (4, 6),
}


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens."""

    input: Decimal
    write_5m: Decimal
    write_1h: Decimal
    read: Decimal
    output: Decimal


def _parse_price(row: str) -> Price:
    return Price(*map(Decimal, row.split()))


@dataclass(frozen=True)
class Model:
    id: str
    line: str
    version: Version
    price: Price
    min_cached_tokens: int

    def is_at_least(self, **min_versions: Version) -> bool:
        """Return whether `min_versions` has this model's line, at or below this model's version."""
        return self.line in min_versions and self.version >= min_versions[self.line]

    def get_price(self, prompt_tokens: int) -> Price:
        if self.id == "claude-haiku-5-5" and prompt_tokens > 100_000:
            return _HAIKU_LONG_CONTEXT
        return self.price

    def get_window(self, endpoint_limit: int | None) -> int:
        window = 1_000_000 if self.version > (4, 5) else 200_000
        return min(window, endpoint_limit or window)

    @property
    def max_output(self) -> int:
        return 128_000 if self.version > (4, 5) else 64_000

    @property
    def max_images(self) -> int:
        return 600 if self.version > (4, 5) else 100

    @property
    def thinks_by_default(self) -> bool:
        return self.version >= (5, 0)

    @property
    def thinking_types(self) -> set[str]:
        accepted = {
            "enabled": self.version < (4, 7),
            "adaptive": self.version >= (4, 6),
            "disabled": not self.is_at_least(fable=(5, 0), opus=(5, 5), sonnet=(5, 5)),
            "between_tools": self.id == "claude-sonnet-5-5",
        }
        return {name for name, accepts in accepted.items() if accepts}

    @property
    def effort_levels(self) -> set[str]:
        if self.id == "claude-haiku-4-5":
            return set()
        return {
            level
            for level, min_version in _FIRST_VERSION_BY_EFFORT.items()
            if self.version >= min_version
        }

    @property
    def default_effort(self) -> str:
        return "medium" if self.is_at_least(opus=(5, 5), sonnet=(5, 6), haiku=(5, 5)) else "high"

    @property
    def binds_thinking_to_prefix(self) -> bool:
        return self.is_at_least(fable=(5, 1), opus=(5, 5), sonnet=(5, 5), haiku=(5, 5))

    @property
    def binds_thinking_to_account(self) -> bool:
        return self.is_at_least(fable=(5, 2), sonnet=(5, 5), haiku=(5, 5))

    @property
    def keeps_old_thinking(self) -> bool:
        return self.id != "claude-haiku-4-5"

    def can_read_thinking_from(self, author: Model) -> bool:
        readable_model_ids = ("claude-sonnet-5-5", "claude-haiku-5-5")
        return author is self or (self.id == "claude-opus-5-5" and author.id in readable_model_ids)

    @property
    def accepts_forced_tools(self) -> bool:
        return not self.is_at_least(fable=(5, 1), opus=(5, 5), sonnet=(5, 5))

    @property
    def accepts_system_messages(self) -> bool:
        return self.is_at_least(fable=(5, 0), opus=(4, 8), sonnet=(5, 5), haiku=(5, 5))

    @property
    def has_fast_mode(self) -> bool:
        return self.id in ("claude-fable-5-2", "claude-opus-5-5", "claude-opus-5")

    def scale_tokens(self, token_count: int) -> int:
        """Scale a token count to this model's tokenizer, which yields 30% more from 4.7 on."""
        return token_count if self.version >= (4, 7) else round(token_count / 1.3)

    @property
    def tool_prompt_tokens(self) -> int:
        """The token count of the hidden system prompt added to a request with tools."""
        if self.version <= (4, 7):
            return 675 if self.version == (4, 7) else 496
        return 354 if self.line in ("sonnet", "haiku") else 290

    @property
    def group(self) -> str:
        """The rate-limit group. Models in one group share buckets."""
        if self.line == "fable" and self.version <= (5, 1):
            return "claude-fable-5"
        return "claude-opus-4" if self.line == "opus" and self.version < (5, 0) else self.id

    @property
    def burndown(self) -> int:
        """The Bedrock quota tokens consumed per output token."""
        if self.version == (4, 8):
            return 15
        return 10 if self.version >= (5, 0) else 5

    @property
    def bedrock_name(self) -> str:
        dated_id = next((name for name, id in _MODEL_ID_BY_DATED_ID.items() if id == self.id), None)
        if dated_id:
            return f"anthropic.{dated_id}-v1:0"
        return f"anthropic.{self.id}{'-v1' if self.id == 'claude-opus-4-6' else ''}"

    def get_tier_limits(self, tier: Tier) -> tuple[int, int, int]:
        """Return the per-minute limits of `tier`: requests, input tokens and output tokens."""
        column = ("start", "build", "scale").index(tier)
        is_recent = self.line == "fable" or self.version >= (5, 5)
        request_limits = (4_000, 10_000, 13_000) if is_recent else (1_000, 5_000, 10_000)
        if self.line == "fable":
            input_limits, output_limits = (
                (500_000, 1_500_000, 4_000_000),
                (100_000, 300_000, 800_000),
            )
        else:
            input_limits, output_limits = (
                (2_000_000, 5_000_000, 10_000_000),
                (400_000, 1_000_000, 2_000_000),
            )
        return request_limits[column], input_limits[column], output_limits[column]

    def describe(self, context_window: int | None) -> Json:
        """Return this model's entry in `GET /v1/models`."""
        is_deprecated = self.id == "claude-opus-4-5"
        number = ".".join(map(str, self.version)).removesuffix(".0")
        return {
            "type": "model",
            "id": self.id,
            "display_name": f"Claude {self.line.title()} {number}",
            "line": self.line,
            "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "deprecated" if is_deprecated else "active",
            "deprecated_at": None,
            "retires_at": "2027-01-22T00:00:00Z" if is_deprecated else None,
            "max_input_tokens": self.get_window(context_window),
            "max_tokens": self.max_output,
            "capabilities": self._describe_capabilities(),
        }

    def _describe_capabilities(self) -> Json:
        thinking_types = ("adaptive", "between_tools", "disabled", "enabled")
        efforts = {level: level in self.effort_levels for level in _FIRST_VERSION_BY_EFFORT}
        return {
            **_describe_support(
                async_tools=False,
                batch=True,
                citations=True,
                code_execution=self.id != "claude-haiku-4-5",
                image_input=True,
                pdf_input=True,
                structured_outputs=True,
            ),
            "context_management": {
                "supported": True,
                **_describe_support(
                    clear_thinking_20251015=True,
                    clear_tool_uses_20250919=True,
                    compact_20260112=self.version >= (4, 6),
                ),
            },
            "effort": {"supported": bool(self.effort_levels), **_describe_support(**efforts)},
            "server_tools": {
                "supported": True,
                **_describe_support(code_execution=True, web_search=True),
            },
            "thinking": {
                "supported": True,
                "types": _describe_support(
                    **{name: name in self.thinking_types for name in thinking_types}
                ),
            },
        }


def _describe_support(**features: bool) -> Json:
    return {name: {"supported": is_supported} for name, is_supported in features.items()}


def _build_model(name: str, prices: str, min_cached_tokens: int) -> Model:
    line, major, *minor = name.split("-")
    version = (int(major), int(minor[0]) if minor else 0)
    return Model(f"claude-{name}", line, version, _parse_price(prices), min_cached_tokens)


_HAIKU_LONG_CONTEXT = _parse_price("0.50 0.625 1 0.05 2.50")

MODELS = {
    model.id: model
    for model in (
        # input, 5m write, 1h write, read, output
        _build_model("fable-5-2", "8 10 16 0.20 40", 512),
        _build_model("opus-5-6", "4 5 8 0.20 20", 512),
        _build_model("sonnet-5-6", "2 2.50 4 0.10 10", 512),
        _build_model("haiku-5-5", "0.10 0.125 0.20 0.01 0.50", 512),
        _build_model("opus-5-5", "4 5 8 0.20 20", 512),
        _build_model("sonnet-5-5", "2 2.50 4 0.10 10", 512),
        _build_model("fable-5-1", "10 12.50 20 0.25 50", 512),
        _build_model("fable-5", "10 12.50 20 1 50", 512),
        _build_model("opus-5", "5 6.25 10 0.50 25", 512),
        _build_model("sonnet-5", "2 2.50 4 0.20 10", 1024),
        _build_model("opus-4-8", "5 6.25 10 0.50 25", 1024),
        _build_model("opus-4-7", "5 6.25 10 0.50 25", 2048),
        _build_model("opus-4-6", "5 6.25 10 0.50 25", 4096),
        _build_model("sonnet-4-6", "3 3.75 6 0.30 15", 1024),
        _build_model("opus-4-5", "5 6.25 10 0.50 25", 4096),
        _build_model("haiku-4-5", "1 1.25 2 0.10 5", 4096),
    )
}

_MODEL_ID_BY_DATED_ID = {
    "claude-haiku-4-5-20251001": "claude-haiku-4-5",
    "claude-opus-4-5-20251101": "claude-opus-4-5",
}


def find_model(name: str) -> Model | None:
    return MODELS.get(_MODEL_ID_BY_DATED_ID.get(name, name))


def get_model(name: str) -> Model:
    if model := find_model(name):
        return model
    raise ApiError(404, f"model: {name}")


def find_bedrock_model(id: str) -> Model | None:
    """Find a model by inference profile id or ARN, or by base model id."""
    name = id[id.rfind("anthropic.") :]
    return next((model for model in MODELS.values() if model.bedrock_name == name), None)
