"""Searches a workspace's text files and PDFs. The result lists the files that were skipped."""

import asyncio
import time
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from app.files.lines import split_lines
from app.files.workspace import Workspace
from app.media.errors import MediaError
from app.media.normalize import extract_pdf_text
from app.media.pages import EMPTY_PAGE_NOTE, PAGE_HEADING
from app.media.signatures import detect_type
from app.media.text import decode_file

LARGE_FILE_BYTES = 1_000_000

_MAX_LARGE_FILES_BYTES = 50_000_000
_MAX_PDF_SECONDS = 30
_MAX_MATCHES = 200
_MAX_PATHS_PER_NOTE = 10
_EXCERPT_CHARACTERS = 300
_SKIPPED = "Not searched"
_PARTIAL = "Searched in part"


async def search_files(workspace: Workspace, sizes: dict[str, int], query: str) -> str:
    """Search the files in `sizes`, which maps each path to its size in bytes."""
    search = _Search(workspace.tenant_id, query)
    async for files in workspace.stream_contents(search.select_files(sizes)):
        for path, content in await asyncio.to_thread(search.scan_text_files, files):
            await search.scan_pdf(path, content)
        if search.is_full:
            break
    return search.format_result()


def find_matches(text: str, query: str) -> Iterator[tuple[int, str]]:
    """Yield the number and an excerpt of each line that contains `query`, ignoring case."""
    query = _fold_text(query)
    if query not in _fold_text(text):
        return
    lines = split_lines(text)
    for index, line in enumerate(lines.texts):
        # A match may span two segments. Folding composes up to three characters into one.
        overlap = lines.texts[index + 1][: 3 * len(query)] if index in lines.continued else ""
        position = _fold_text(line + overlap).find(query)
        if position >= 0 and not (overlap and position >= len(_fold_text(line))):
            yield index + 1, _extract_excerpt(line + overlap, position)


def _fold_text(text: str) -> str:
    folded = unicodedata.normalize("NFC", text).casefold()
    return folded.replace("\u00a0", " ").replace("\u202f", " ")


def _extract_excerpt(line: str, folded_position: int) -> str:
    if len(line) <= _EXCERPT_CHARACTERS:
        return line
    # Folding changes lengths: "ß" becomes "ss".
    position = bisect_left(
        range(len(line)), folded_position, key=lambda n: len(_fold_text(line[:n]))
    )
    start = max(min(position - _EXCERPT_CHARACTERS // 3, len(line) - _EXCERPT_CHARACTERS), 0)
    return line[start : start + _EXCERPT_CHARACTERS]


@dataclass
class _Search:
    tenant_id: str
    query: str
    matches: list[tuple[str, int, str]] = field(default_factory=list)
    paths_by_note: dict[tuple[str, str], list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )
    pdf_seconds: float = 0

    @property
    def is_full(self) -> bool:
        return len(self.matches) > _MAX_MATCHES

    def select_files(self, sizes: dict[str, int]) -> dict[str, int]:
        selected = {}
        large_bytes = 0
        for path, size in sizes.items():
            if size > LARGE_FILE_BYTES:
                large_bytes += size
            if size <= LARGE_FILE_BYTES or large_bytes <= _MAX_LARGE_FILES_BYTES:
                selected[path] = size
            else:
                cause = f"one search reads {_MAX_LARGE_FILES_BYTES:,} bytes of large files"
                self.paths_by_note[_SKIPPED, f"{cause}. Narrow `pattern`"].append(path)
        return selected

    def scan_text_files(self, files: dict[str, bytes]) -> list[tuple[str, bytes]]:
        """Scan the text files and return the PDFs, which only a decoder process may parse."""
        pdfs = []
        for path, content in files.items():
            file_type = detect_type(content)
            if file_type is None:
                self._scan_text_file(path, content)
            elif file_type.kind == "pdf":
                pdfs.append((path, content))
            else:
                self.paths_by_note[_SKIPPED, f"it is {file_type.description}"].append(path)
        return pdfs

    async def scan_pdf(self, path: str, content: bytes) -> None:
        if self.is_full:
            return
        if self.pdf_seconds > _MAX_PDF_SECONDS:
            cause = f"one search reads PDFs for {_MAX_PDF_SECONDS} seconds. Narrow `pattern`"
            self.paths_by_note[_SKIPPED, cause].append(path)
            return
        started_at = time.monotonic()
        try:
            text = await extract_pdf_text(content, self.tenant_id)
        except MediaError as error:
            self.paths_by_note[_SKIPPED, str(error)].append(path)
        else:
            await asyncio.to_thread(self._scan_pdf_text, path, text)
        self.pdf_seconds += time.monotonic() - started_at

    def format_result(self) -> str:
        sorted_matches = sorted(self.matches)[:_MAX_MATCHES]
        lines = [f"{path}:{number}: {excerpt}" for path, number, excerpt in sorted_matches]
        if self.is_full:
            lines.append("(and more: narrow the search)")
        elif not lines:
            lines.append(f"No line matches{' in what was searched' if self.paths_by_note else ''}.")
        for (extent, cause), paths in sorted(self.paths_by_note.items(), key=lambda note: note[1]):
            names = ", ".join(paths[:_MAX_PATHS_PER_NOTE])
            if len(paths) > _MAX_PATHS_PER_NOTE:
                names += f" and {len(paths) - _MAX_PATHS_PER_NOTE:,} more"
            lines.append(f"({extent}: {names}. Cause: {cause}.)")
        return "\n".join(lines)

    def _scan_text_file(self, path: str, content: bytes) -> None:
        try:
            decoded = decode_file(content)
        except MediaError as error:
            self.paths_by_note[_SKIPPED, str(error)].append(path)
            return
        if decoded.warning:
            cause = "some bytes are not UTF-8, so its encoding may be another"
            self.paths_by_note[_PARTIAL, cause].append(path)
        self.matches += [(path, *match) for match in self._find_remaining(decoded.text)]

    def _scan_pdf_text(self, path: str, text: str) -> None:
        if EMPTY_PAGE_NOTE in text:
            self.paths_by_note[_PARTIAL, "some pages have no text, and may be scans"].append(path)
        if not (matches := self._find_remaining(text)):
            return
        headings = map(PAGE_HEADING.fullmatch, split_lines(text).texts)
        page_starts = [number for number, heading in enumerate(headings, 1) if heading]
        for number, excerpt in matches:
            page = bisect_left(page_starts, number + 1)
            self.matches.append((path, number, f"(page {page}) {excerpt}"))

    def _find_remaining(self, text: str) -> list[tuple[int, str]]:
        return list(islice(find_matches(text, self.query), _MAX_MATCHES + 1 - len(self.matches)))
