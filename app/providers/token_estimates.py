"""Estimates the tokens of content that the provider has not counted yet."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

_BYTES_PER_PDF_PAGE = 60_000
# An observation of this many tokens has a smoothing factor of 0.5.
_HALF_WEIGHT_TOKENS = 5_000
# Smaller observations are dominated by markup and hidden instructions, and are ignored.
_MIN_OBSERVED_BYTES = 1_000
# No image costs more. A higher observation comes from a PDF with more pages than estimated.
_MAX_TOKENS_PER_IMAGE = 5_000
# Content without these keys has no payload, and need not be parsed.
_PAYLOAD_KEY = re.compile(rb'"(?:source|signature|data|citations|encrypted_\w+)":')


class ContentSize(NamedTuple):
    tokens: int = 0
    """Tokens that the provider has counted, or that are constant, such as hidden instructions."""
    text_bytes: int = 0
    images: int = 0

    @classmethod
    def from_content(cls, content: bytes) -> ContentSize:
        """Measure a JSON list of blocks. Images are counted, since bytes do not predict tokens."""
        if not _PAYLOAD_KEY.search(content):
            return cls(text_bytes=len(content))
        return _measure_content(from_json(content))

    def get_fraction_of(self, total: ContentSize) -> float:
        return TokenEstimator().estimate_tokens(self) / TokenEstimator().estimate_tokens(total)

    def plus(self, *others: ContentSize) -> ContentSize:
        return ContentSize(*map(sum, zip(self, *others, strict=True)))


def _measure_content(content: Any) -> ContentSize:
    if isinstance(content, list):
        return ContentSize().plus(*map(_measure_content, content))
    if isinstance(content, dict):
        return _measure_block(content)
    return ContentSize(text_bytes=len(to_json(content)))


def _measure_block(block: dict[str, Any]) -> ContentSize:
    """Removes payloads from `block`. Only `content` nests blocks: a tool's `input` is text."""
    block_type, source = block.get("type"), block.get("source")
    if block_type == "image":
        return ContentSize(images=1)
    nested = [block.pop("content", [])]
    if block_type == "document" and isinstance(source, dict):
        if source.get("type") not in ("text", "content"):
            return ContentSize(images=1 + len(source.get("data") or "") // _BYTES_PER_PDF_PAGE)
        nested.append(source.pop("content", []))
    if block_type == "text":
        block.pop("citations", None)  # They are not billed.

    encrypted = [block.pop(name) for name in list(block) if _is_encrypted(block_type, name)]
    decoded_bytes = sum(len(value) for value in encrypted if isinstance(value, str)) * 3 // 4
    if block_type == "thinking":
        # The signature contains the full reasoning, and the text is at most a copy of it.
        return ContentSize(text_bytes=max(decoded_bytes, len(to_json(block))))
    return ContentSize(text_bytes=len(to_json(block)) + decoded_bytes).plus(
        _measure_content(nested)
    )


def _is_encrypted(block_type: object, field: str) -> bool:
    is_redacted = block_type == "redacted_thinking" and field == "data"
    return is_redacted or field == "signature" or field.startswith("encrypted_")


@dataclass(frozen=True)
class TokenEstimator:
    """A model's tokens per byte and per image, calibrated from its usage reports."""

    per_byte: float = 0.3
    per_image: float = 1600
    measured: bool = False

    def estimate_tokens(self, size: ContentSize) -> int:
        return round(size.tokens + size.text_bytes * self.per_byte + size.images * self.per_image)

    def calibrate(self, size: ContentSize, actual_tokens: int) -> TokenEstimator:
        """Return a copy calibrated with a prompt of `size` that had `actual_tokens` tokens."""
        new_tokens = actual_tokens - size.tokens
        if new_tokens <= 0 or (size.text_bytes < _MIN_OBSERVED_BYTES and not size.images):
            return self
        if size.images:
            observed_rate = max(new_tokens - size.text_bytes * self.per_byte, 0) / size.images
            observed_rate = min(observed_rate, _MAX_TOKENS_PER_IMAGE)
            return TokenEstimator(
                self.per_byte, (self.per_image + observed_rate) / 2, self.measured
            )
        smoothing_factor = new_tokens / (
            new_tokens + (_HALF_WEIGHT_TOKENS if self.measured else _HALF_WEIGHT_TOKENS / 50)
        )
        observed_rate = min(max(new_tokens / size.text_bytes, 0.05), 2)
        return TokenEstimator(
            self.per_byte + smoothing_factor * (observed_rate - self.per_byte), self.per_image, True
        )
