"""Matches paths against model input: glob patterns, and names with lookalike characters."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable

from app.core.errors import UnprocessableContent
from app.files.workspace import normalize_path

_MAX_PATTERN_CHARACTERS = 2000
_MAX_ALTERNATIVES = 128
_MAX_EXPANDED_CHARACTERS = 20_000

_INNERMOST_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_LOOKALIKE_TRANSLATION = {
    **dict.fromkeys([0x2018, 0x2019, 0x02BC], "'"),
    **dict.fromkeys([0x201C, 0x201D], '"'),
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    # Invisible: the soft hyphen, and zero-width, direction and variation marks.
    **dict.fromkeys([0xAD, *range(0x200B, 0x2010), *range(0x202A, 0x202F), 0xFE0F, 0xFEFF], ""),
    **dict.fromkeys(range(0x2066, 0x206A), ""),
}


def fold_path(path: str) -> str:
    """Replace lookalike characters. NFKC maps U+202F, in macOS screenshot names, to a space."""
    if path.isascii():
        return path
    return unicodedata.normalize("NFKC", path).translate(_LOOKALIKE_TRANSLATION)


def find_similar_paths(paths: Iterable[str], path: str) -> list[str]:
    """Return the `paths` that differ from `path` only in case or in lookalike characters."""
    expected = _fold_path_and_case(path)
    return [candidate for candidate in paths if _fold_path_and_case(candidate) == expected]


def filter_paths(paths: Iterable[str], pattern: str) -> list[str]:
    """`*` also matches slashes, `**/` is any number of directories, and `{a,b}` is either."""
    if len(pattern) > _MAX_PATTERN_CHARACTERS:
        raise UnprocessableContent(
            "invalid_path", f"`pattern` has over {_MAX_PATTERN_CHARACTERS:,} characters."
        )
    pattern = _fold_path_and_case(normalize_path(pattern))
    if pattern.endswith("/"):
        pattern += "*"
    alternatives = {pattern, *_expand_pattern(pattern)}
    # Brackets may also be part of a name, as in `app/[id]/page.tsx`.
    alternatives |= {glob.replace("[", "[[]") for glob in alternatives}
    # The result of `translate` cannot backtrack without bound.
    regex = re.compile("|".join(map(fnmatch.translate, alternatives)))
    return [path for path in paths if regex.match(_fold_path_and_case(path))]


def _fold_path_and_case(path: str) -> str:
    return fold_path(path).lower()


def _expand_pattern(pattern: str) -> set[str]:
    """Expand `{a,b}` and `**/` in `pattern` into plain globs."""
    expanded = set()
    pending = [pattern]
    for _ in range(2 * _MAX_ALTERNATIVES):
        current = pending.pop()
        if braces := _INNERMOST_BRACES.search(current):
            prefix, suffix = current[: braces.start()], current[braces.end() :]
            pending += [prefix + option.strip() + suffix for option in braces[1].split(",")]
        elif "**/" in current:
            prefix, _, suffix = current.partition("**/")
            pending += [prefix + suffix, prefix.rstrip("*") + "*/" + suffix]
        else:
            expanded.add(current)
        if sum(map(len, expanded)) > _MAX_EXPANDED_CHARACTERS:
            break
        if not pending:
            return expanded
    message = "`pattern` has too many alternatives. Use fewer `{a,b}` and `**/`."
    raise UnprocessableContent("invalid_path", message)
