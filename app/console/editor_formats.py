"""Converts prompts and agents to and from editor text, in the format of `warmloop apply`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

from app.agents.definition_files import JsonCompatibleLoader, require_agent_mapping
from app.agents.schemas import AgentSpec
from app.console.client import ApiResponseError, Json
from app.console.forms import normalize_newlines
from app.core.sanitize import clean_json

_MAX_NODES = 50_000


@dataclass(frozen=True)
class EditorFormat:
    noun: str
    description: str
    parse: Callable[[str], Json]
    serialize: Callable[[Json], str]
    example: str
    save_note: str
    """Describes the effect of saving a new version."""

    def build_body(self, text: str, stored: Json | None) -> Json:
        # A textarea cannot contain a CR, so the loss of a stored CR does not count as an edit.
        if stored and text == normalize_newlines(self.serialize(stored)):
            return stored
        return self.parse(text)


class _YamlLoader(JsonCompatibleLoader):
    """Rejects aliases and long documents, which could exhaust the memory of a shared server."""

    _node_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._node_count += 1
        if self._node_count > _MAX_NODES:
            raise ValueError(f"past {_MAX_NODES:,} keys and values, save it with `warmloop apply`")
        if self.check_event(yaml.AliasEvent):
            raise ValueError("aliases such as *name cannot be used here")
        if self.peek_event().tag:  # type: ignore[no-untyped-call]
            raise ValueError("tags such as !!binary cannot be used here")
        return super().compose_node(parent, index)


class _YamlDumper(yaml.SafeDumper):
    yaml_implicit_resolvers = (
        JsonCompatibleLoader.yaml_implicit_resolvers
    )  # Quotes ambiguous scalars.


def _parse_agent(text: str) -> Json:
    try:
        return require_agent_mapping(clean_json(yaml.load(text, _YamlLoader)))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ApiResponseError(422, f"Line {line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ApiResponseError(422, f"This YAML cannot be used: {error}.") from None


def _serialize_agent(spec: Json) -> str:
    """Serialize `spec` as YAML without defaults, and with each tool's `type` and `name` first."""
    fields = AgentSpec.load_stored(spec).model_dump(mode="json", exclude_defaults=True)
    if tools := fields.get("tools"):
        leading_keys = ("type", "name")
        fields["tools"] = [
            {key: tool[key] for key in leading_keys if key in tool} | tool for tool in tools
        ]
    return yaml.dump(fields, Dumper=_YamlDumper, sort_keys=False, allow_unicode=True, width=100)


PROMPT = EditorFormat(
    "prompt",
    description="System prompts. A version never changes, so its cache stays warm.",
    parse=lambda text: {"text": text},
    serialize=lambda spec: spec["text"],
    example="",
    save_note="Each agent keeps the version that it pinned until you update it.",
)
AGENT = EditorFormat(
    "agent",
    description="Each is a versioned choice of prompt, models and tools.",
    parse=_parse_agent,
    serialize=_serialize_agent,
    example="prompt: assistant\nmodels: [claude-sonnet-5-5]\ntools:\n  - type: clock\n",
    save_note="New sessions use it from now on.",
)
