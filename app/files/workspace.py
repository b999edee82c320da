"""One user's files. A path is only a key in Postgres, never a filesystem path."""

import unicodedata
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from app.core import clock
from app.core.db import Database
from app.core.errors import ContentTooLarge, NotFound, UnprocessableContent
from app.tenants.tombstones import Subject, UserErased, is_erased_since

MAX_FILE_BYTES = 10_000_000
MAX_FILES = 100_000
MAX_WORKSPACE_BYTES = 1_000_000_000

_MAX_PATH_BYTES = 1000
_MAX_LISTING_BYTES = 30_000
_MAX_LISTED_DIRECTORIES = 20
_BATCH_BYTES = 2_000_000
_BATCH_FILES = 1000
_OWNER_FILTER = "tenant_id = %(tenant)s::text AND user_id = %(user)s::text"

_PUT = f"""
INSERT INTO files (tenant_id, user_id, path, size, content)
SELECT %(tenant)s::text, %(user)s::text, %(path)s::text, %(size)s::int, %(content)s
FROM files WHERE {_OWNER_FILTER} AND path <> %(path)s::text
HAVING count(*) < {MAX_FILES} AND coalesce(sum(size), 0) + %(size)s::int <= {MAX_WORKSPACE_BYTES}
ON CONFLICT (tenant_id, user_id, path) DO UPDATE
SET size = excluded.size, content = excluded.content, updated_at = now()
WHERE %(replacing)s::bytea IS NULL OR files.content IN (%(replacing)s::bytea, excluded.content)
RETURNING path, size, updated_at
"""

_UNDO_PUT = (
    f"DELETE FROM files WHERE {_OWNER_FILTER} AND path = %(path)s AND updated_at = %(updated_at)s"
)

_CONTENT_DIFFERS = f"""
SELECT 1 FROM files WHERE {_OWNER_FILTER} AND path = %(path)s AND content <> %(replacing)s
"""

_SELECT_CONTENTS = f"""
SELECT path, content FROM files
WHERE {_OWNER_FILTER} AND path = ANY(%(paths)s)
"""


def normalize_path(text: str) -> str:
    """Convert a path, pattern or path prefix to the stored form."""
    return unicodedata.normalize("NFC", text.replace("\\", "/")).removeprefix("./").lstrip("/")


def validate_path(path: str) -> str:
    """Return the stored, OS-independent form of `path`. Raises `UnprocessableContent`."""
    path = normalize_path(path)
    has_control = any(unicodedata.category(character) == "Cc" for character in path)
    if {"", ".", ".."} & {*path.split("/")} or has_control or len(path.encode()) > _MAX_PATH_BYTES:
        raise UnprocessableContent(
            "invalid_path",
            f"A path is up to {_MAX_PATH_BYTES:,} bytes of names between slashes, with no "
            "empty name, '.', '..' or control character.",
        )
    return path


@dataclass(frozen=True)
class Workspace:
    db: Database
    tenant_id: str
    user_id: str
    opened_at: datetime = field(default_factory=clock.now)
    """A write is undone if the user has been erased since this time."""

    async def read(self, path: str) -> bytes:
        sql = f"SELECT content FROM files WHERE {_OWNER_FILTER} AND path = %(path)s"
        rows = await self._fetch(sql, path=validate_path(path))
        if not rows:
            raise NotFound("file", path)
        return bytes(rows[0]["content"])

    async def write(self, path: str, content: bytes, replacing: bytes | None = None) -> Any:
        """Return the file's row, or None if `replacing` is set and differs from its content."""
        if len(content) > MAX_FILE_BYTES:
            raise ContentTooLarge(
                "file_too_large", f"A file can be up to {MAX_FILE_BYTES:,} bytes."
            )
        fields = {"path": validate_path(path), "size": len(content), "content": content}
        if rows := await self._fetch(_PUT, replacing=replacing, **fields):
            await self._undo_if_erased(rows[0])
            return rows[0]
        if replacing is not None and await self._fetch(
            _CONTENT_DIFFERS, replacing=replacing, **fields
        ):
            return None
        limits = f"{MAX_FILES:,} files and {MAX_WORKSPACE_BYTES:,} bytes"
        raise ContentTooLarge("workspace_full", f"A workspace holds up to {limits}. Delete some.")

    async def delete(self, path: str) -> None:
        sql = f"DELETE FROM files WHERE {_OWNER_FILTER} AND path = %(path)s RETURNING 1"
        if not await self._fetch(sql, path=validate_path(path)):
            raise NotFound("file", path)

    async def get_sizes(self) -> dict[str, int]:
        """Return each file's size by path, sorted by path."""
        sql = f"SELECT json_object_agg(path, size) AS sizes FROM files WHERE {_OWNER_FILTER}"
        (files,) = await self._fetch(sql)
        return dict(sorted((files["sizes"] or {}).items()))

    async def stream_contents(self, sizes: dict[str, int]) -> AsyncIterator[dict[str, bytes]]:
        """Yield the contents of the files in `sizes`, in batches that bound memory use."""
        paths = list(sizes)
        batch = []
        remaining_bytes = _BATCH_BYTES
        for path in paths:
            batch.append(path)
            remaining_bytes -= sizes[path]
            if remaining_bytes < 0 or len(batch) == _BATCH_FILES or path == paths[-1]:
                files = await self._fetch(_SELECT_CONTENTS, paths=batch)
                yield dict(sorted((file["path"], file["content"]) for file in files))
                batch = []
                remaining_bytes = _BATCH_BYTES

    async def build_listing(self) -> str:
        """List only paths, so that editing a file does not change the cached listing."""
        paths = sorted(await self.get_sizes(), key=lambda path: path.count("/"))
        listed_paths = []
        remaining_bytes = _MAX_LISTING_BYTES
        for path in paths:
            remaining_bytes -= len(path.encode()) + 1
            if remaining_bytes < 0:
                break
            listed_paths.append(path)
        lines = ["The user's files, as of now:", *(sorted(listed_paths) or ["(none)"])]
        if omitted_paths := paths[len(listed_paths) :]:
            directory_counts = Counter(
                "".join(path.partition("/")[:2]) for path in omitted_paths if "/" in path
            )
            largest = sorted(
                name[:100] for name, _ in directory_counts.most_common(_MAX_LISTED_DIRECTORIES)
            )
            location = f" in {', '.join(largest)}" if largest else ""
            lines.append(f"(and more{location}: find them with a pattern)")
        return "\n".join(lines)

    async def _undo_if_erased(self, file: Any) -> None:
        if await is_erased_since(self.db, Subject(self.tenant_id, self.user_id), self.opened_at):
            await self._fetch(_UNDO_PUT, **file)
            raise UserErased

    async def _fetch(self, sql: str, **params: object) -> list[Any]:
        return await self.db.fetch(sql, {"tenant": self.tenant_id, "user": self.user_id, **params})
