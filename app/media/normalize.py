"""Converts an image or a PDF from any source to a form that the provider accepts."""

import base64
from typing import NamedTuple

from app.core.sanitize import Block, clean_text
from app.media.decoder_pool import run_decoder
from app.media.errors import MediaError
from app.media.signatures import FileType

MAX_PDF_PAGES = 100  # The provider's limit on models with a 200K window.
MAX_TOOL_PDF_BYTES = 10_000_000


class NormalizedFile(NamedTuple):
    media_type: str
    """`text/plain` for the extracted text of a PDF that exceeds a limit."""
    data: bytes
    note: str = ""
    """Tells the model what the conversion omitted."""
    scale_note: str = ""
    """Gives the original size, for a model that passes image coordinates to a tool."""

    @property
    def is_text(self) -> bool:
        return self.media_type == "text/plain"

    def to_text(self) -> str:
        return f"{self.note}\n{clean_text(self.data.decode())}"

    def to_block(self, title: str | None = None) -> Block:
        if self.is_text:
            source = {"type": "text", "media_type": self.media_type, "data": self.to_text()}
        else:
            encoded = base64.b64encode(self.data).decode()
            source = {"type": "base64", "media_type": self.media_type, "data": encoded}
        if self.media_type.startswith("image/"):
            return {"type": "image", "source": source}
        return {"type": "document", "source": source} | ({"title": title} if title else {})


async def normalize_file(
    data: bytes,
    file_type: FileType,
    tenant_id: str | None,
    *,
    max_pdf_bytes: int = MAX_TOOL_PDF_BYTES,
) -> NormalizedFile:
    """Raises `MediaError`. A file that the provider already accepts keeps its bytes."""
    if file_type.kind == "unsupported":
        raise MediaError(f"it is {file_type.description}, which the model cannot read")
    if file_type.kind == "image":
        header, converted = await run_decoder("image", data, tenant_id)
        return NormalizedFile(data=converted or data, **header)

    header, converted = await run_decoder(
        "pdf", data, tenant_id, max_pages=MAX_PDF_PAGES, max_bytes=max_pdf_bytes
    )
    page_count = header["page_count"]
    if header["media_type"] == "application/pdf":
        return NormalizedFile("application/pdf", converted or data)
    if page_count > MAX_PDF_PAGES:
        excess = f"has {page_count:,} pages, and at most {MAX_PDF_PAGES} can be shown"
    else:
        excess = f"has {len(data):,} bytes, and at most {max_pdf_bytes:,} can be shown"
    if not converted:
        raise MediaError(f"the PDF {excess}. It has no text to extract, so split or compress it")
    note = f"[The PDF {excess}. This is its text, without images.]"
    return NormalizedFile("text/plain", converted, note)


async def extract_pdf_text(data: bytes, tenant_id: str) -> str:
    """Raises `MediaError`, also for a PDF with no text."""
    _, text = await run_decoder("pdf", data, tenant_id, max_pages=0, max_bytes=0)
    if not text:
        raise MediaError("the PDF has no text to extract, and may be a scan")
    return clean_text(text.decode())
