"""Stores images and PDFs once per session. Messages reference them by digest."""

import hashlib
import re
from collections.abc import Mapping, Sequence

from app.core.db import Database

# The message kinds whose JSON Warmloop serializes. The patterns cannot match inside a string, where
# quotes are escaped.
KINDS_WITH_MEDIA = ("input", "results")

_INLINE_SOURCE = re.compile(
    rb'"source":\{"type":"base64",("media_type":"[^"]+"),"data":"([^"]+)"\}'
)
_STORED_SOURCE = re.compile(
    rb'"source":\{"type":"stored",("media_type":"[^"]+"),"digest":"(\w+)"\}'
)

_SELECT_MEDIA = (
    "SELECT digest, data FROM media WHERE session_pk = %(session)s AND digest = ANY(%(digests)s)"
)


def extract_media(content: bytes, media: dict[str, bytes]) -> bytes:
    """Return `content` with its base64 data replaced by digests, and add the data to `media`."""

    def build_stored_source(match: re.Match[bytes]) -> bytes:
        digest = hashlib.sha256(match[2]).hexdigest()
        media[digest] = match[2]
        return b'"source":{"type":"stored",%b,"digest":"%b"}' % (match[1], digest.encode())

    return _INLINE_SOURCE.sub(build_stored_source, content)


async def restore_files(db: Database, session_pk: int, contents: Sequence[bytes]) -> list[bytes]:
    """Return `contents` with each digest replaced by its base64 data."""
    digests = [
        digest.decode() for content in contents for _, digest in _STORED_SOURCE.findall(content)
    ]
    if not digests:
        return list(contents)
    rows = await db.fetch(_SELECT_MEDIA, {"session": session_pk, "digests": digests})
    files = {row["digest"]: row.pop("data").encode() for row in rows}
    return [inline_media(content, files) for content in contents]


def inline_media(content: bytes, media: Mapping[str, bytes]) -> bytes:
    def build_inline_source(match: re.Match[bytes]) -> bytes:
        return b'"source":{"type":"base64",%b,"data":"%b"}' % (match[1], media[match[2].decode()])

    return _STORED_SOURCE.sub(build_inline_source, content)
