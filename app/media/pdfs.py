"""Validates a PDF and extracts its text. Only the decoder process imports this."""

from contextlib import closing
from io import BytesIO
from typing import Any

import pypdfium2 as pdfium

from app.media.errors import MediaError
from app.media.pages import format_page

MAX_TEXT_BYTES = 10_000_000

_NOT_ENCRYPTED = -1
_LOAD_ERRORS = {
    pdfium.raw.FPDF_ERR_PASSWORD: "the PDF is encrypted, and needs a password to open",
    pdfium.raw.FPDF_ERR_SECURITY: "the PDF is encrypted with an unsupported method",
}


def normalize_pdf(data: bytes, max_pages: int, max_bytes: int) -> tuple[dict[str, Any], bytes]:
    """Return a header and the new bytes, empty if `data` is acceptable.

    Above `max_pages` or `max_bytes`, the bytes are the extracted text instead.
    """
    try:
        with closing(pdfium.PdfDocument(data)) as document:
            page_count = len(document)
            if page_count <= max_pages and len(data) <= max_bytes:
                rewritten = _rewrite_if_needed(document, data)
                if len(rewritten) <= max_bytes:
                    return {"media_type": "application/pdf", "page_count": page_count}, rewritten
            return {"media_type": "text/plain", "page_count": page_count}, _extract_text(document)
    except pdfium.PdfiumError as error:
        raise MediaError(_LOAD_ERRORS.get(error.err_code, "the PDF is damaged")) from None


def _rewrite_if_needed(document: pdfium.PdfDocument, data: bytes) -> bytes:
    """The provider rejects any encryption, also the kind that opens with no password."""
    for index in range(len(document)):
        document.get_page_size(index)  # Raises if the page is missing.
    is_encrypted = pdfium.raw.FPDF_GetSecurityHandlerRevision(document) != _NOT_ENCRYPTED
    if data.startswith(b"%PDF-") and not is_encrypted:
        return b""
    output = BytesIO()
    document.save(output, flags=pdfium.raw.FPDF_REMOVE_SECURITY)
    return output.getvalue()


def _extract_text(document: pdfium.PdfDocument) -> bytes:
    """Return each page's text under a page heading. Empty if no page has text, as in a scan."""
    output = bytearray()
    has_text = False
    for index in range(len(document)):
        with closing(document[index]) as page, closing(page.get_textpage()) as text_page:
            # PDFium joins a word that is hyphenated across lines, with U+0002 for the hyphen.
            text = text_page.get_text_bounded().replace("\x02", "-").replace("\r\n", "\n").strip()
        has_text = has_text or bool(text)
        output += format_page(index + 1, len(document), text).encode()
        if len(output) > MAX_TEXT_BYTES:
            raise MediaError(f"the PDF has over {MAX_TEXT_BYTES:,} bytes of text. Split it")
    return bytes(output) if has_text else b""
