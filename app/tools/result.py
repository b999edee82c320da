"""The result of a tool call."""

from pydantic import BaseModel

from app.core.sanitize import Block, build_text_block, clean_text

UNKNOWN_OUTCOME_NOTE = "Its outcome is unknown: it may or may not have taken effect."
TRUNCATION_MARKER = "\n[The result was truncated at "


class ToolResult(BaseModel, frozen=True):
    output: str
    media: list[Block] = []
    """Images and PDFs. They are sent to the model, but not included in events."""
    is_error: bool = False

    @property
    def byte_count(self) -> int:
        return len(self.output) + sum(len(block["source"].get("data", "")) for block in self.media)

    def to_block(self, tool_use_id: str) -> Block:
        # The provider rejects blank text.
        text = self.output if self.output.strip() else ""
        result: Block = {"type": "tool_result", "tool_use_id": tool_use_id}
        if self.media:
            # It also rejects `is_error` with content other than text.
            if self.is_error:
                text = f"[The tool failed.]\n{text}"
            text_blocks = [build_text_block(text)] if text else []
            return result | {"content": [*text_blocks, *self.media]}
        result["content"] = text or "(no output)"
        return result | {"is_error": True} if self.is_error else result

    def truncate(self, max_bytes: int, *, was_truncated: bool = False) -> ToolResult:
        encoded = clean_text(self.output).encode()
        output = encoded[:max_bytes].decode(errors="ignore")
        if was_truncated or len(encoded) > max_bytes:
            output += f"{TRUNCATION_MARKER}{max_bytes:,} bytes.]"
        return self.model_copy(update={"output": output})


def build_error_result(message: str) -> ToolResult:
    return ToolResult(output=message, is_error=True)


NOT_CALLED_RESULT = build_error_result(
    "The run ended before this tool was called. It had no effect."
)
INTERRUPTED_RESULT = build_error_result(
    f"The call was interrupted. {UNKNOWN_OUTCOME_NOTE} Check before trying it again."
)
