"""Reads definition files: `NAME.md` defines a prompt and `NAME.yaml` an agent."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from app.agents.schemas import AgentSpec, PromptSpec
from app.core.errors import StartupError
from app.core.sanitize import clean_json
from app.core.schemas import Slug, format_validation_errors

_KINDS_BY_SUFFIX = {".md": "prompt", ".yaml": "agent", ".yml": "agent"}


@dataclass(frozen=True)
class DefinitionFile:
    path: Path
    kind: str
    id: str
    body: dict[str, Any]

    @property
    def route(self) -> str:
        return f"/v1/{self.kind}s/{self.id}"


class JsonCompatibleLoader(yaml.SafeLoader):
    """Resolves scalars like JSON, so `no`, `12:30` and `2027-01-02` in a schema remain strings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        duplicates = [key for key, count in Counter(keys).items() if count > 1]
        if duplicates and duplicates[0]:
            line_number = node.start_mark.line + 1
            raise ValueError(f"'{duplicates[0]}' is given twice, at line {line_number} or after")
        return super().construct_mapping(node, deep)


JsonCompatibleLoader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9_]*)",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    JsonCompatibleLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None
    )


def read_directory(directory: Path, *, recursive: bool) -> list[DefinitionFile]:
    """Read and validate all definitions. Prompts sort first, because agents pin them."""
    documents: dict[tuple[bool, str], DefinitionFile] = {}
    for path in sorted(directory.glob("**/*" if recursive else "*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(directory).parts)
        kind = _KINDS_BY_SUFFIX.get(path.suffix.lower())
        if kind and path.is_file() and not is_hidden and path.stem.upper() != "README":
            document = _read_definition(path, kind)
            existing = documents.setdefault((kind == "agent", path.stem), document)
            if existing != document:
                raise StartupError(f"{existing.path} and {path} are both the {kind} '{path.stem}'.")
    if not documents:
        raise StartupError(f"{directory} has no .md or .yaml files.")
    return [documents[key] for key in sorted(documents)]


def require_agent_mapping(document: object) -> dict[str, Any]:
    """Return the parsed YAML `document` of an agent. Raise `ValueError` unless it is a mapping."""
    if not isinstance(document, dict):
        raise ValueError("an agent is a mapping, with at least `prompt` and `models`")
    return document


def _read_definition(path: Path, kind: str) -> DefinitionFile:
    try:
        TypeAdapter(Slug).validate_python(path.stem)
    except ValidationError:
        raise StartupError(f"{path}: name it with letters, digits, '.', '_' and '-'.") from None
    try:
        # Newlines are normalized, so different line endings do not create a new version.
        text = path.read_text(encoding="utf-8-sig")
        if kind == "prompt":
            body = {"text": text.strip()}
        else:
            body = require_agent_mapping(yaml.load(text, JsonCompatibleLoader))
        spec_type = PromptSpec if kind == "prompt" else AgentSpec
        spec_type.model_validate(clean_json(body))
    except UnicodeDecodeError:
        raise StartupError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except ValidationError as error:
        raise StartupError(f"{path}: {format_validation_errors(error.errors())}") from None
    except (yaml.YAMLError, ValueError, OSError) as error:
        cause = str(error).replace('in "<unicode string>",', "at")
        raise StartupError(f"{path}: {cause}") from None
    return DefinitionFile(path, kind, path.stem, body)
