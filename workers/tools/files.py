"""Executes the built-in tools on a user's workspace."""

import asyncio
import json
from typing import Any

from app.core.errors import ApiError, NotFound
from app.files.editing import AmbiguousEditError, edit_content
from app.files.lines import read_page
from app.files.patterns import filter_paths, find_similar_paths, fold_path
from app.files.search import search_files
from app.files.workspace import Workspace, normalize_path
from app.media.errors import MediaError
from app.media.normalize import extract_pdf_text, normalize_file
from app.media.signatures import detect_type
from app.media.text import decode_file
from app.tools.attachments import build_file_result
from app.tools.result import ToolResult, build_error_result
from workers.tools.invocation import Invocation

_MAX_RESULT_BYTES = 100_000
_MAX_PATHS = 1000
_MAX_SIMILAR_PATHS = 10
_MAX_EDIT_ATTEMPTS = 40  # A reply's edits run concurrently, and one succeeds per round.


async def _find_sizes(workspace: Workspace, pattern: str) -> dict[str, int]:
    sizes = await workspace.get_sizes()
    return {path: sizes[path] for path in await asyncio.to_thread(filter_paths, sizes, pattern)}


async def _load_file(workspace: Workspace, path: str) -> tuple[str, bytes]:
    """Return the stored path and content. A unique visually identical path also matches."""
    try:
        return path, await workspace.read(path)
    except NotFound:
        path = normalize_path(path)
        similar = await asyncio.to_thread(find_similar_paths, await workspace.get_sizes(), path)
        if not similar:
            raise
    same_case = [candidate for candidate in similar if fold_path(candidate) == fold_path(path)]
    if len(same_case) == 1:
        return same_case[0], await workspace.read(same_case[0])
    # JSON escapes let the model distinguish visually identical paths.
    listed = ", ".join(map(json.dumps, similar[:_MAX_SIMILAR_PATHS]))
    raise NotFound("file", path, f"Similar paths: {listed}")


async def _glob_files(workspace: Workspace, input: dict[str, Any]) -> ToolResult:
    paths = list(await _find_sizes(workspace, input["pattern"]))
    if len(paths) > _MAX_PATHS:
        paths[_MAX_PATHS:] = [f"({len(paths):,} in all: narrow the pattern)"]
    return ToolResult(output="\n".join(paths) or "No file matches.")


async def _search_files(workspace: Workspace, input: dict[str, Any]) -> ToolResult:
    if sizes := await _find_sizes(workspace, input.get("pattern") or "*"):
        return ToolResult(output=await search_files(workspace, sizes, input["text"]))
    return ToolResult(output="No file matches the pattern.")


async def _read_file(workspace: Workspace, input: dict[str, Any]) -> ToolResult:
    _, content = await _load_file(workspace, input["path"])
    from_line, file_type = int(input.get("from_line", 1)), detect_type(content)
    if file_type is None:
        decoded = await asyncio.to_thread(decode_file, content)
        note, text = decoded.warning, decoded.text
    elif file_type.kind == "pdf" and from_line > 1:
        note, text = "", await extract_pdf_text(content, workspace.tenant_id)
    else:
        file = await normalize_file(content, file_type, workspace.tenant_id)
        if not file.is_text:
            return build_file_result(file)
        note, text = f"{file.note}\n", file.data.decode()
    return ToolResult(output=note + await asyncio.to_thread(read_page, text, from_line))


async def _create_file(workspace: Workspace, input: dict[str, Any]) -> ToolResult:
    if await workspace.write(input["path"], input["text"].encode(), replacing=b""):
        return ToolResult(output="Created.")
    return build_error_result("The file exists already. Edit it, or choose another path.")


async def _edit_file(workspace: Workspace, input: dict[str, Any]) -> ToolResult:
    for _ in range(_MAX_EDIT_ATTEMPTS):
        path, content = await _load_file(workspace, input["path"])
        edited = await asyncio.to_thread(
            edit_content, content, input["old_text"], input["new_text"]
        )
        if await workspace.write(path, edited, replacing=content):
            return ToolResult(output="Edited.")
    return build_error_result("The file keeps changing. Read it again.")


_HANDLERS = {
    "glob_files": _glob_files,
    "search_files": _search_files,
    "read_file": _read_file,
    "create_file": _create_file,
    "edit_file": _edit_file,
}


async def call_files_tool(invocation: Invocation) -> ToolResult:
    run = invocation.run
    if run.user_id is None:
        return build_error_result("There are no files, because this run has no `user`.")
    workspace = Workspace(invocation.backend.db, run.tenant_id, run.user_id, run.created_at)
    try:
        result = await _HANDLERS[invocation.function.name](workspace, invocation.input)
    except ApiError as error:
        return build_error_result(error.message)
    except AmbiguousEditError as error:
        return build_error_result(str(error))
    except MediaError as error:
        return build_error_result(f"The file cannot be used: {error}.")
    return result.truncate(_MAX_RESULT_BYTES)
