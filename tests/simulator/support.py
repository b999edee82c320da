"""Request builders and a wrapper for the Anthropic SDK."""

import base64
import io
import struct

import anthropic
import pypdfium2
import pytest

MODEL = "claude-sonnet-5-5"
WEATHER = {
    "name": "weather",
    "description": "The forecast for a city.",
    "input_schema": {
        "type": "object",
        "properties": {"city": {"type": "string", "examples": ["Oslo"]}},
        "required": ["city"],
    },
}


class Claude:
    def __init__(self, sdk):
        self.sdk = sdk

    def create(self, *messages, **params):
        return self.sdk.messages.create(**_build_request(messages, params))

    def stream(self, *messages, **params):
        return self.sdk.messages.stream(**_build_request(messages, params))

    def create_streamed(self, *messages, **params):
        with self.stream(*messages, **params) as stream:
            return stream.get_final_message()

    def create_raw(self, *messages, **params):
        return self.sdk.messages.with_raw_response.create(**_build_request(messages, params))

    def create_error(self, *messages, **params):
        with pytest.raises(anthropic.APIStatusError) as error:
            self.create(*messages, **params)
        return error.value

    def get_cache_usage(self, *messages, **params):
        """Send a request and return its `(cache read, cache write)` token counts."""
        usage = self.create(*messages, **params).usage
        return usage.cache_read_input_tokens, usage.cache_creation_input_tokens


def _build_request(messages, params):
    return {
        "model": MODEL,
        "max_tokens": 2000,
        "messages": messages or [user_message("Hi")],
    } | params


def _build_message(role, blocks):
    return {"role": role, "content": [text_block(b) if isinstance(b, str) else b for b in blocks]}


def user_message(*blocks):
    return _build_message("user", blocks)


def assistant_message(*blocks):
    return _build_message("assistant", blocks)


def text_block(text):
    return {"type": "text", "text": text}


def with_cache_control(block, ttl="5m"):
    block = text_block(block) if isinstance(block, str) else block
    return block | {"cache_control": {"type": "ephemeral", "ttl": ttl}}


def tool_use_block(id, **input):
    return {"type": "tool_use", "id": id, "name": "weather", "input": input}


def tool_result_block(id, content="Sunny"):
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def image_block(width, height, media_type="image/png"):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)
    data = base64.b64encode(header).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def build_pdf(page_count=1):
    buffer = io.BytesIO()
    with pypdfium2.PdfDocument.new() as document:
        for _ in range(page_count):
            document.new_page(100, 100)
        document.save(buffer)
    return buffer.getvalue()


def build_pdf_block(data):
    encoded = base64.b64encode(data).decode()
    source = {"type": "base64", "media_type": "application/pdf", "data": encoded}
    return {"type": "document", "source": source}


def build_url_block(url, block_type="image"):
    return {"type": block_type, "source": {"type": "url", "url": url}}
