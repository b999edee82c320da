"""Repairs response heads that browsers and curl accept, but aiohttp's parser rejects.

aiohttp reports such a response as an error with no status, although the request may have succeeded.
It has no option for lenient parsing, so the repair is made in its protocol class.
"""

import re
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler

MAX_HEADER_BYTES = 32_768
MAX_HEADER_COUNT = 256
_MAX_HEAD_BYTES = 300 * 1024  # As in curl.

_HEAD_END = re.compile(rb"\n\r?\n")
_INTERIM_STATUS = re.compile(rb"\s*HTTP/\S+ 1(?!01)\d\d")
_HEADER_NAME = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_CONTENT_CODINGS = {b"x-gzip": b"gzip"} | {
    name: name for name in (b"gzip", b"deflate", b"br", b"zstd")
}


def repair_head(head: bytes) -> tuple[bytes, bool]:
    """Return a strictly valid head, and whether the original states its body's length twice."""
    unfolded = head.lstrip().replace(b"\r\n", b"\n").replace(b"\n ", b" ").replace(b"\n\t", b" ")
    status_line, *lines = unfolded.split(b"\n")
    lengths: list[bytes] = []
    transfer_codings: list[bytes] = []
    content_codings: list[bytes] = []
    framing = {
        b"content-length": lengths,
        b"transfer-encoding": transfer_codings,
        b"content-encoding": content_codings,
    }
    headers = []
    for line in lines:
        name, colon, value = line.partition(b":")
        name = name.rstrip()
        if (values := framing.get(name.lower())) is not None:
            values += [item.strip() for item in value.lower().split(b",")]
        elif colon and _HEADER_NAME.fullmatch(name) and _should_keep_header(name, value):
            headers.append(name + b":" + value)
    if b"chunked" in transfer_codings:
        headers.append(b"Transfer-Encoding: chunked")
    else:  # Conflicting lengths remain an error.
        headers += [b"Content-Length: " + length for length in dict.fromkeys(lengths)]
    codings = [_CONTENT_CODINGS.get(coding) for coding in content_codings + transfer_codings]
    if known_codings := list(filter(None, codings)):
        headers.append(b"Content-Encoding: " + known_codings[-1])
    is_ambiguous = len(lengths) + bool(transfer_codings) > 1
    return b"\r\n".join([status_line, *headers, b"", b""]), is_ambiguous


def _should_keep_header(name: bytes, value: bytes) -> bool:
    """Drop cookies and oversized headers. No cookie is stored, and a response may set hundreds."""
    return name.lower() != b"set-cookie" and len(name) + len(value) < MAX_HEADER_BYTES


class _RepairingHandler(ResponseHandler):
    """Parses the head separately, so that the status is available even if the body is malformed."""

    _head: bytearray | None = None

    def set_response_params(self, **params: Any) -> None:
        self._head = bytearray()
        super().set_response_params(**params)

    def data_received(self, data: bytes) -> None:
        if self._head is None:
            super().data_received(data)
            return
        search_start = max(len(self._head) - 2, 0)
        self._head += data
        while end := _HEAD_END.search(self._head, search_start, _MAX_HEAD_BYTES):
            head = bytes(self._head[: end.end()])
            del self._head[: end.end()]
            search_start = 0
            if not _INTERIM_STATUS.match(head):
                body = bytes(self._head)
                self._head = None
                self._parse_response(head, body)
                return
        if len(self._head) > _MAX_HEAD_BYTES:
            self.abort()

    def _parse_response(self, head: bytes, body: bytes) -> None:
        repaired, is_ambiguous = repair_head(head)
        if is_ambiguous:  # Otherwise leftover bytes could be read as another tenant's response.
            self.force_close()
        super().data_received(repaired)
        if body:
            super().data_received(body)


class RepairingConnector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        handler_type: type[ResponseHandler] = _RepairingHandler
        self._factory = partial(handler_type, loop=self._loop)
