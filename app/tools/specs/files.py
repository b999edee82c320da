"""The built-in tools on a user's workspace."""

from typing import Any, Literal, NamedTuple

from app.files.lines import MAX_PAGE_LINES
from app.files.search import LARGE_FILE_BYTES
from app.tools.specs.base import Effect, Tool, ToolFunction, build_object_schema

_PATH_DESCRIPTION = "As in the listing, such as notes/plan.md"
_PATTERN_DESCRIPTION = "Such as *.md or notes/*. A * also matches slashes."


class FilesTool(Tool):
    """Glob, search, read, create and edit in the workspace of the run's user.

    The workspace's listing becomes the session's context.
    """

    type: Literal["files"]
    read_only: bool = False

    def list_functions(self) -> list[ToolFunction]:
        return [
            ToolFunction(self, name, action.description, action.schema, action.effect)
            for name, action in _ACTIONS.items()
            if action.effect == "read" or not self.read_only
        ]


class _Action(NamedTuple):
    effect: Effect
    description: str
    schema: dict[str, Any]


# Descriptions and schemas are in the cached prefix of open sessions, so they must not change.
_ACTIONS = {
    "glob_files": _Action(
        "read",
        "List the user's files that match a pattern.",
        build_object_schema({"pattern": _PATTERN_DESCRIPTION}),
    ),
    "search_files": _Action(
        "read",
        f"Find the lines that hold a text, in files of up to {LARGE_FILE_BYTES:,} bytes.",
        build_object_schema(
            {"text": "Matched literally, in any case."},
            {"pattern": {"type": "string", "description": _PATTERN_DESCRIPTION}},
        ),
    ),
    "read_file": _Action(
        "read",
        f"Read an image, a PDF, or up to {MAX_PAGE_LINES:,} lines of text.",
        build_object_schema(
            {"path": _PATH_DESCRIPTION}, {"from_line": {"type": "integer", "minimum": 1}}
        ),
    ),
    "create_file": _Action(
        "idempotent",
        "Create a text file. It never overwrites one.",
        build_object_schema({"path": _PATH_DESCRIPTION, "text": "The whole content."}),
    ),
    "edit_file": _Action(
        "once",
        "Replace one passage of a text file.",
        build_object_schema(
            {
                "path": _PATH_DESCRIPTION,
                "old_text": "It must occur exactly once.",
                "new_text": "Its replacement.",
            }
        ),
    ),
}
