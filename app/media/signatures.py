"""Detects a file's type from its first bytes. Declared types and extensions are often wrong."""

import re
from typing import Literal, NamedTuple

_HEADER_BYTES = 1024


class FileType(NamedTuple):
    kind: Literal["image", "pdf", "unsupported"]
    description: str


_PDF = FileType("pdf", "a PDF")
_PDF_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-\d")
# A signature after other output, such as a script's warning. The line break distinguishes it from
# a mention in text.
_PDF_AFTER_PREFIX = re.compile(rb"%PDF-\d\.\d[ \t]*[\r\n]+%[^\r\n]{0,3}[\x80-\xff]")

# The "binary data bytes" of the WHATWG MIME Sniffing standard.
BINARY_BYTES = bytes([*range(0x09), 0x0B, *range(0x0E, 0x1B), *range(0x1C, 0x20)])
_BINARY_BYTE = re.compile(b"[%b]" % re.escape(BINARY_BYTES))

_IMAGE = re.compile(
    rb"\x89PNG | \xff\xd8\xff | GIF8[79]a | RIFF....WEBP | BM.{12}.\0\0\0 | II[*+]\0 | MM\0[*+]"
    rb"| ....ftypavi[fs] | \0\0\0\x0cjP | \0\0\x01\0[^\0]\0",
    re.DOTALL | re.VERBOSE,
)
_UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": "an Office file in a legacy or encrypted format (such as XLS or DOC)",
    rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)": "a HEIC image",
    rb"ID3[\x02-\x04]|\xff[\xfb\xf3\xf2]|OggS|fLaC|RIFF....WAVE|....ftypM4A": "audio",
    rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI ": "video or audio",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "a compressed archive",
    rb".{257}ustar": "a tar archive",
    rb"PAR1": "a Parquet file",
    rb"SQLite format 3\0": "an SQLite database",
}
_ZIP_MEMBERS = {
    b"xl/workbook.": "an Excel workbook (XLSX)",
    b"word/document.xml": "a Word document (DOCX)",
    b"ppt/presentation.xml": "a PowerPoint presentation (PPTX)",
    b"mimetypeapplication/vnd.oasis.opendocument": "an OpenDocument file",
}
_ZIP_DIRECTORY_BYTES = 200_000


def detect_type(data: bytes) -> FileType | None:
    """Return None for text, and for binary data with no known signature."""
    header = data[:_HEADER_BYTES]
    if _PDF_START.match(header):
        return _PDF
    # Text may start with the same letters as a signature.
    if _BINARY_BYTE.search(header) and (file_type := _match_signature(data, header)):
        return file_type
    return _PDF if _PDF_AFTER_PREFIX.search(header) else None


def _match_signature(data: bytes, header: bytes) -> FileType | None:
    if _IMAGE.match(header):
        return FileType("image", "an image")
    if header.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        # The directory is at the end, but a truncated file has only its first members' names.
        names = data[:_ZIP_DIRECTORY_BYTES] + data[-_ZIP_DIRECTORY_BYTES:]
        matches = (description for name, description in _ZIP_MEMBERS.items() if name in names)
        return FileType("unsupported", next(matches, "a ZIP archive"))
    for pattern, description in _UNSUPPORTED.items():
        if re.match(pattern, header, re.DOTALL):
            return FileType("unsupported", description)
    return None
