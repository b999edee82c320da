"""Edits applied to stored messages at send time, after the provider rejected them.

The stored transcript is not modified. Applying the repairs is idempotent.
"""

import hashlib

from pydantic import BaseModel

from app.core.sanitize import Block, build_text_block
from app.sessions.plain_text import is_media, render_block

_TRUNCATED = "\n[Truncated to fit the model's context window. Ask for less at a time.]"
_REJECTED_RESULT = "The tool was called, but the provider rejected its result, so it was removed."


class Repairs(BaseModel):
    """Messages are identified by `seq`. Ranges are half-open."""

    removed_media: dict[int, list[str]] = {}
    """The hashes of the images and documents that a note replaces."""
    without_media: list[tuple[int, int]] = []
    text_only: list[tuple[int, int]] = []
    """Each range contains only complete tool exchanges."""
    result_limits: dict[int, int] = {}
    """By `seq`, the maximum length in characters of each tool result in the message."""
    removed_results: list[int] = []

    def affects(self, seq: int) -> bool:
        is_listed = seq in self.removed_media or seq in self.result_limits
        is_in_range = _is_in_ranges(seq, [*self.without_media, *self.text_only])
        return is_listed or is_in_range or seq in self.removed_results

    def apply(self, seq: int, blocks: list[Block]) -> list[Block]:
        blocks = [self._repair_block(seq, block) for block in blocks]
        if _is_in_ranges(seq, self.text_only):
            return [build_text_block(text) for text in map(render_block, blocks) if text.strip()]
        return blocks

    def _repair_block(self, seq: int, block: Block) -> Block:
        if block["type"] != "tool_result":
            return self._replace_media(seq, block)
        if seq in self.removed_results:
            return block | {"content": _REJECTED_RESULT, "is_error": True}
        content = block["content"]
        if isinstance(content, list):
            content = [self._replace_media(seq, nested_block) for nested_block in content]
        if (limit := self.result_limits.get(seq)) is not None:
            text = content if isinstance(content, str) else "\n".join(map(render_block, content))
            content = text[:limit] + _TRUNCATED if len(text) > limit + len(_TRUNCATED) else text
        return block | {"content": content}

    def _replace_media(self, seq: int, block: Block) -> Block:
        if not is_media(block):
            return block
        is_listed = seq in self.removed_media and hash_media(block) in self.removed_media[seq]
        if is_listed or _is_in_ranges(seq, self.without_media):
            return build_text_block(render_block(block))
        return block


def hash_media(block: Block) -> str:
    source = block["source"]
    return hashlib.sha256(str(source.get("url") or source.get("data")).encode()).hexdigest()[:16]


def _is_in_ranges(seq: int, ranges: list[tuple[int, int]]) -> bool:
    return any(start <= seq < end for start, end in ranges)
