"""Translates the regular expressions in schemas, and limits their compiled size."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jsonschema_rs

_MAX_MIB = 32
# The library does not report a pattern's compiled size, but rejects one that exceeds a limit.
_SIZE_LIMITS = (2**13, 2**16, 2**19, 2**21, 2**23)

_ESCAPE = r"\\(?:[pPux]\{\w[\w=]*\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|k<\w+>|.)"
_REPEAT = r"\{\d+(?:,\d*)?\}"
_TOKEN = re.compile(rf"{_ESCAPE}|{_REPEAT}|\[(?:\\.|[^\]\\])*+\]?|\{{", re.DOTALL)
_CLASS_ATOM = rf"{_ESCAPE}|[^\\]"
_CLASS_ITEM = re.compile(rf"({_CLASS_ATOM})(?:-({_CLASS_ATOM}))?", re.DOTALL)
_SHORTHAND = re.compile(r"\\(?:[dDsSwW]|[pP]\{.*)")
_IDENTITY_ESCAPE = re.compile(r"\\[eghijklmoquxyCEFGHIJKLMNOQRTUVXY<>]")
_LARGE_PART = re.compile(rf"{_REPEAT}|(?<=\\[pP])\{{[\w=]+\}}")


def translate_pattern(pattern: str) -> str:
    r"""Rewrite the lenient syntax of ECMAScript's Annex B, which the regex engine rejects.

    `[\w-.]` becomes `[\w\-.]`, `{id}` becomes `\{id}` and `\e` becomes `e`.
    """
    return _TOKEN.sub(lambda match: _translate_token(match[0]), pattern)


def _translate_token(token: str) -> str:
    if token == "{":
        return r"\{"
    if token == r"\Z":  # From Python or Java, where it is the end of the text.
        return "$"
    if token.startswith("[") and token.endswith("]"):
        start = 2 if token.startswith("[^") else 1
        return f"{token[:start]}{_CLASS_ITEM.sub(_translate_class_item, token[start:-1])}]"
    return token[1] if _IDENTITY_ESCAPE.fullmatch(token) else token


def _translate_class_item(match: re.Match[str]) -> str:
    atoms = [
        atom[1] if _IDENTITY_ESCAPE.fullmatch(atom) else atom
        for atom in filter(None, match.groups())
    ]
    if len(atoms) == 2 and any(map(_SHORTHAND.fullmatch, atoms)):
        return r"\-".join(r"\-" if atom == "-" else atom for atom in atoms)
    return "-".join(atoms)


def has_valid_syntax(pattern: str) -> bool:
    """Compile `pattern` without its long repeats and Unicode classes, which are slow to compile."""
    reduced = _LARGE_PART.sub(lambda match: "{1}" if match[0][1].isdigit() else "{Zs}", pattern)
    try:
        jsonschema_rs.validator_for({"pattern": reduced})
    except ValueError:
        return False
    return True


def check_patterns(document: Any) -> None:
    """Raise `ValueError` if the patterns of all schemas in `document` exceed `_MAX_MIB` compiled.

    A short pattern such as `.{1,5000}` compiles to megabytes.
    """
    total_size = 0
    for pattern in _find_patterns(document):
        total_size += _estimate_compiled_size(pattern)
        if total_size > _MAX_MIB * 2**20:
            raise ValueError(
                f"the schemas' patterns compile to over {_MAX_MIB} MiB. "
                "Use maxLength instead of a long repeat such as {1,5000}"
            )


@lru_cache(maxsize=4096)
def _estimate_compiled_size(pattern: str) -> int:
    pattern = translate_pattern(pattern)
    if not has_valid_syntax(pattern):
        return _SIZE_LIMITS[1]
    for size in _SIZE_LIMITS:
        with suppress(ValueError):
            options = jsonschema_rs.FancyRegexOptions(size_limit=size)
            jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options)
            break
    return size


def _find_patterns(node: Any, is_in_schema: bool = False) -> Iterator[str]:
    if isinstance(node, list):
        for child in node:
            yield from _find_patterns(child, is_in_schema)
    elif isinstance(node, dict):
        for key, child in node.items():
            if is_in_schema and key == "pattern" and isinstance(child, str):
                yield child
            elif is_in_schema and key == "patternProperties" and isinstance(child, dict):
                yield from child
            yield from _find_patterns(
                child, is_in_schema or key in ("input_schema", "output_schema")
            )
