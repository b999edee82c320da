"""Token counts for the five separately priced token types."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import computed_field

from app.core.schemas import ResponseModel


@dataclass(frozen=True, slots=True)
class TokenCounts:
    input: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    cache_read: int = 0
    output: int = 0

    @classmethod
    def from_usage(cls, usage: Mapping[str, Any]) -> TokenCounts:
        """Parse the provider's `usage`, in which any field may be null or missing."""
        write_tokens = usage.get("cache_creation_input_tokens") or 0
        write_1h_tokens = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        return cls(
            input=usage.get("input_tokens") or 0,
            # Only the first event has the breakdown by TTL, and server tools add 5m writes later.
            cache_write_5m=max(write_tokens - write_1h_tokens, 0),
            cache_write_1h=write_1h_tokens,
            cache_read=usage.get("cache_read_input_tokens") or 0,
            output=usage.get("output_tokens") or 0,
        )

    @property
    def cache_write(self) -> int:
        return self.cache_write_5m + self.cache_write_1h

    @property
    def rate_limited_input(self) -> int:
        """The tokens that count toward the input rate limit."""
        return self.input + self.cache_write

    @property
    def prompt(self) -> int:
        return self.rate_limited_input + self.cache_read

    def __add__(self, other: TokenCounts) -> TokenCounts:
        return TokenCounts(
            self.input + other.input,
            self.cache_write_5m + other.cache_write_5m,
            self.cache_write_1h + other.cache_write_1h,
            self.cache_read + other.cache_read,
            self.output + other.output,
        )


class Usage(ResponseModel):
    input_tokens: int = 0
    """Uncached input only."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0

    @computed_field(description="The fraction of input tokens read from the cache.")  # type: ignore[prop-decorator]
    @property
    def cached_share(self) -> float:
        prompt = self.input_tokens + self.cache_read_tokens + self.cache_write_tokens
        return self.cache_read_tokens / prompt if prompt else 0.0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            **{name: getattr(self, name) + getattr(other, name) for name in Usage.model_fields}
        )

    @staticmethod
    def from_tokens(tokens: TokenCounts) -> Usage:
        return Usage(
            input_tokens=tokens.input,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
            output_tokens=tokens.output,
        )
