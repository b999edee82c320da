"""Read a directory of recordings: JSON Lines files, optionally gzip-compressed."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

MAX_LINE_CHARACTERS = 256 * 1024 * 1024  # The provider's limit on a request is half of this.
_SUFFIXES = (".jsonl", ".jsonl.gz")


class Recording(BaseModel):
    source: str
    beta: str | None = None
    request: dict[str, Any]
    status: int
    body: str

    @property
    def is_streamed(self) -> bool:
        return not self.body.lstrip().startswith("{")


class RecordingError(Exception):
    """A directory, file or line cannot be read. The message includes its location."""


def list_recording_files(directory: Path) -> list[Path]:
    paths = [path for path in directory.rglob("*") if path.name.endswith(_SUFFIXES)]
    if not paths:
        raise RecordingError(f"{directory} contains no .jsonl or .jsonl.gz files.")
    return sorted(paths)


def read_recordings(path: Path) -> Iterator[Recording | RecordingError]:
    """Yield errors instead of raising, so that one invalid line does not hide the other results."""
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = iter(partial(file.readline, MAX_LINE_CHARACTERS), "")
            for line_number, line in enumerate(lines, start=1):
                location = f"{path}:{line_number}"
                if len(line) == MAX_LINE_CHARACTERS:
                    yield RecordingError(f"{location}: over {MAX_LINE_CHARACTERS:,} characters")
                    return
                if line.strip():
                    yield _parse_line(line, location)
    except (OSError, EOFError, zlib.error) as error:
        yield RecordingError(f"{path}: {error}")


def _parse_line(line: str, location: str) -> Recording | RecordingError:
    try:
        return Recording.model_validate_json(line.encode())
    except UnicodeEncodeError:
        return RecordingError(f"{location}: not valid UTF-8")
    except ValidationError as error:
        first_error = error.errors()[0]
        return RecordingError(
            ": ".join([location, *map(str, first_error["loc"]), first_error["msg"]])
        )
