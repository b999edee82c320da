"""Decodes text by its byte order mark, else its declared charset, else UTF-8. No detection."""

import codecs
import re
from typing import NamedTuple

from app.media.errors import MediaError
from app.media.signatures import BINARY_BYTES

# UTF-32 comes first, as its little-endian mark starts with that of UTF-16.
_ENCODING_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_TEXT_MEDIA_TYPE = re.compile(r"text/|[^;]*(json|xml|yaml|csv|javascript|urlencoded)", re.I)
_REPLACEMENT_WARNING = (
    "[The text has no charset, and some bytes are not UTF-8, so its encoding may be another. "
    "They are shown as \ufffd.]\n"
)
_FILE_BYTES_PER_TOLERATED_ERROR = 1000
_SAMPLE_CHARACTERS = 4096
# Random bytes are 10% control characters, and UTF-16 decoded as UTF-8 is up to 50%.
_MAX_CONTROL_RATIO = 0.05
# Text formats use these as separators: SOH in Hive and FIX, and FS, GS, RS and US.
_NON_TEXT_BYTES = BINARY_BYTES.translate(None, b"\x01\x1c\x1d\x1e\x1f")


class DecodedText(NamedTuple):
    text: str
    encoding: str
    bom: bytes
    warning: str = ""
    """Set if bytes were replaced and nothing declared the encoding."""

    def encode(self, text: str) -> bytes:
        """Encode `text` with the original encoding and byte order mark."""
        return self.bom + text.encode(self.encoding)


def is_labelled_as_text(data: bytes, media_type: str, charset: str | None) -> bool:
    has_bom = data.startswith(tuple(_ENCODING_BY_BOM))
    return bool(has_bom or charset or _TEXT_MEDIA_TYPE.match(media_type))


def decode_text(
    data: bytes,
    charset: str | None = None,
    *,
    max_errors: int = 0,
    may_be_truncated: bool = False,
) -> DecodedText:
    """Raises `MediaError` for binary data, and for text in another encoding.

    Up to `max_errors` undecodable sequences become U+FFFD. With `may_be_truncated`, so does an
    incomplete last character.
    """
    bom = next((bom for bom in _ENCODING_BY_BOM if data.startswith(bom)), b"")
    declared = _ENCODING_BY_BOM.get(bom) or _resolve_charset(charset)
    encoding = declared or "utf-8"
    payload = data[len(bom) :]
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    text = decoder.decode(payload, final=not may_be_truncated)
    # The file may contain U+FFFD itself.
    error_count = text.count("\ufffd")
    if error_count:
        error_count -= payload.decode(encoding, "ignore").count("\ufffd")
    if error_count > max_errors or _is_binary(text):
        raise MediaError(_describe_failure(declared, charset))
    warning = _REPLACEMENT_WARNING if error_count and not declared else ""
    return DecodedText(text + decoder.decode(b"", final=True), encoding, bom, warning)


def decode_file(data: bytes) -> DecodedText:
    """Decode a file with no declared charset. Rare invalid bytes are replaced, as in a log."""
    return decode_text(data, max_errors=len(data) // _FILE_BYTES_PER_TOLERATED_ERROR)


def _resolve_charset(charset: str | None) -> str | None:
    """Return Python's codec for `charset`, resolved as browsers do, or None if it is unknown."""
    if not charset or not charset.isascii():
        return None
    if charset.lower() == "utf-8":
        return "utf-8"
    import webencodings

    try:
        python_name = codecs.lookup(charset).name
    except LookupError, ValueError:
        python_name = ""
    encoding = webencodings.lookup(charset) or webencodings.lookup(python_name)
    if encoding is None or encoding.name in ("replacement", "x-user-defined"):
        # Browsers lack these. Python's other codecs, such as punycode, are not charsets.
        return python_name if re.fullmatch(r"cp\d+|utf-32-[lb]e", python_name) else None
    return str(encoding.codec_info.name)


def _is_binary(text: str) -> bool:
    sample = text[:_SAMPLE_CHARACTERS]
    encoded = sample.encode(errors="replace")
    control_count = len(encoded) - len(encoded.translate(None, _NON_TEXT_BYTES))
    is_mostly_control = control_count > 0 and control_count * 2 >= len(sample)
    return is_mostly_control or control_count > max(2, len(sample) * _MAX_CONTROL_RATIO)


def _describe_failure(declared: str | None, charset: str | None) -> str:
    if declared:
        return f"it is not valid text in its declared encoding, {declared.upper()}"
    label = f"the unknown charset {charset[:40]!r}" if charset else "no charset"
    return (
        f"it is not UTF-8 text, and has no byte order mark and {label}. It is binary, or text in "
        "another encoding (such as Windows-1252 or UTF-16) that must be saved as UTF-8"
    )
