"""Builders for the parts of a Messages API request."""

import io
import secrets

from PIL import Image

from app.simulator.client import filler
from tests.media.samples import encode_base64

# Hard enough that adaptive thinking does not skip it, with a short answer.
PUZZLE = "Find the smallest n > {} with n mod 7 = 3, n mod 11 = 5 and n mod 13 = 8. Give only n."


def create_block(text, ttl=None):
    """Return a text block, with a cache breakpoint if `ttl` is given."""
    cache_control = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"type": "text", "text": text} | cache_control


def create_turn(*blocks, role="user"):
    content = [create_block(block) if isinstance(block, str) else block for block in blocks]
    return {"role": role, "content": content}


def create_text(word_count):
    """Return text that no earlier run has cached. A word is about one token."""
    return f"Ignore this sample data, number {secrets.randbelow(10**9)}: {filler(word_count)}"


def create_cacheable_text(provider):
    return create_text(provider.budget.price.min_cached_tokens * 3 // 2)


def create_image_block(side):
    file = io.BytesIO()
    Image.new("1", (side, side)).save(file, "PNG")
    source = {"type": "base64", "media_type": "image/png", "data": encode_base64(file.getvalue())}
    return {"type": "image", "source": source}


def create_tool_exchange(use_count, result="Done."):
    """Return the `tools` of a request, and a pair of turns with tool calls and their results."""
    tools = [{"name": "ping", "description": "Pings.", "input_schema": {"type": "object"}}]
    ids = [f"toolu_{index:024}" for index in range(use_count)]
    uses = [{"type": "tool_use", "id": id, "name": "ping", "input": {}} for id in ids]
    results = [{"type": "tool_result", "tool_use_id": id, "content": result} for id in ids]
    return tools, [create_turn(*uses, role="assistant"), create_turn(*results)]
