"""The content blocks that a client may send as input."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, field_validator

from app.core.sanitize import Block, build_text_block, dumps
from app.core.schemas import (
    NonBlank,
    RequestModel,
)
from app.media.blocks import normalize_input
from app.outbound.address_policy import WebUrl

Base64 = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/_ \t\r\n-]+[= \t\r\n]*$")]


class _Block(RequestModel):
    cache_control: Any = Field(None, exclude=True)
    """Accepted and ignored: Warmloop sets the cache breakpoints."""


class _UrlSource(RequestModel):
    """A URL that the provider fetches."""

    type: Literal["url"]
    url: WebUrl


class _InlineSource(RequestModel):
    """An image or a PDF. If the provider would reject it, it is converted."""

    type: Literal["base64"]
    media_type: str = Field(max_length=255, examples=["image/png", "application/pdf"])
    """The type is detected from the file's content, so an incorrect value is ignored."""
    data: Base64


class _TextSource(RequestModel):
    type: Literal["text"]
    media_type: Literal["text/plain"] = "text/plain"
    data: NonBlank


class TextBlock(_Block):
    type: Literal["text"]
    text: str


class ImageBlock(_Block):
    type: Literal["image"]
    source: Annotated[_InlineSource | _UrlSource, Field(discriminator="type")]


class DocumentBlock(_Block):
    type: Literal["document"]
    source: Annotated[_InlineSource | _TextSource | _UrlSource, Field(discriminator="type")]
    title: NonBlank | None = None


InputBlock = Annotated[TextBlock | ImageBlock | DocumentBlock, Field(discriminator="type")]


_MAX_TITLE_CHARACTERS = 200

Input = Annotated[
    Annotated[NonBlank, Tag("text")]
    | Annotated[list[InputBlock], Field(max_length=1000), Tag("blocks")],
    Discriminator(lambda value: "blocks" if isinstance(value, list) else "text"),
]


class Turn(RequestModel):
    """The input of one user turn."""

    input: Input
    context: str | None = None
    """Text that is stable for this user, and cached across their sessions. If it differs on a
    later turn, the new text is appended."""
    variables: dict[str, Any] = Field(default_factory=dict)
    """Values for this turn. They are sent with the input, after the cached prefix."""

    @field_validator("input")
    @classmethod
    def _drop_blank_text(cls, input: str | list[InputBlock]) -> str | list[InputBlock]:
        if isinstance(input, str):
            return input
        non_blank_blocks = [
            block for block in input if not isinstance(block, TextBlock) or block.text.strip()
        ]
        if non_blank_blocks:
            return non_blank_blocks
        raise ValueError("must not be blank")

    @field_validator("context")
    @classmethod
    def _drop_blank_context(cls, context: str | None) -> str | None:
        return context if context and not context.isspace() else None

    def title(self) -> str:
        if isinstance(self.input, str):
            text = self.input
        else:
            text = next((block.text for block in self.input if isinstance(block, TextBlock)), "")
        return " ".join(text.lstrip()[:_MAX_TITLE_CHARACTERS].split())

    async def build_blocks(self, tenant_id: str) -> list[Block]:
        """Return the blocks to send. Raise `UnprocessableContent` for an unsupported file."""
        variable_blocks = [build_text_block(f"<variables>{dumps(self.variables)}</variables>")]
        if isinstance(self.input, str):
            blocks = [build_text_block(self.input)]
        else:
            received = [block.model_dump(exclude_none=True) for block in self.input]
            blocks = await normalize_input(received, tenant_id)
        return variable_blocks + blocks if self.variables else blocks
