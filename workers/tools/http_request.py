"""Builds an HTTP tool's request from its input. No input property is silently omitted."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json
from yarl import URL

from app.tools.specs.http import HttpTool
from app.tools.templates import PLACEHOLDER, expand_header, expand_url, list_parameters


@dataclass(frozen=True)
class HttpRequest:
    url: URL
    headers: dict[str, str]
    """Headers with the input substituted. They are kept on a cross-origin redirect."""
    private_headers: dict[str, str]
    """Templates of the headers that may hold credentials, to fill with `values` and secrets."""
    values: dict[str, Any]
    body: bytes | None


def build_request(
    tool: HttpTool, input: Mapping[str, Any], caller: Mapping[str, str | None]
) -> HttpRequest:
    """Raise `ValueError`, with a message for the model, if part of `input` cannot be sent."""
    values = dict.fromkeys(tool.input_schema.get("properties", ())) | {**input, **caller}
    url = expand_url(tool.url, tool.query, values)
    headers, private_headers = _split_headers(tool.headers, values, caller)
    templates = [tool.url, *tool.query.values(), *tool.headers.values()]
    used_names = _find_names(templates)
    remaining = {name: value for name, value in input.items() if name not in used_names}
    has_body = tool.method not in ("GET", "DELETE")
    content_type = next(
        (value for name, value in headers.items() if name.lower() == "content-type"), None
    )

    body = None
    body_names: set[str] = set()
    if (body_name := tool.body_property) and body_name in input:
        body, body_names = _encode_body(input[body_name], content_type), {body_name}
    elif has_body and not body_name:
        properties = input if tool.body == "all" else remaining
        body, body_names = to_json(properties), set(properties)
    outside_body = {name: value for name, value in input.items() if name not in body_names}
    _check_nothing_is_omitted(tool.method, templates, values, outside_body)
    if body is not None and "content-type" not in map(str.lower, tool.headers):
        headers["Content-Type"] = "application/json"
    unsent = {name: value for name, value in remaining.items() if name not in body_names}
    url = _add_parameters(url, unsent, [*url.query, *tool.query])
    return HttpRequest(url, headers, private_headers, values, body)


def _find_names(templates: Iterable[str]) -> set[str]:
    return {name for template in templates for name in PLACEHOLDER.findall(template)}


def _is_complete(template: str, values: Mapping[str, Any]) -> bool:
    return all(values[name] is not None for name in _find_names([template]) & values.keys())


def _split_headers(
    templates: Mapping[str, str], values: Mapping[str, Any], caller: Mapping[str, str | None]
) -> tuple[dict[str, str], dict[str, str]]:
    """Split into public and private headers. One with only input, like `If-Match`, is public."""
    headers, private_headers = {}, {}
    for name, template in templates.items():
        if not _is_complete(template, values):
            continue
        filled = expand_header(name, template, values, {})
        names = _find_names([template])
        holds_only_input = names <= values.keys() - caller.keys() and "secret." not in template
        if holds_only_input and (names or name.lower() == "content-type"):
            headers[name] = filled
        else:
            private_headers[name] = template
    return headers, private_headers


def _encode_body(value: Any, content_type: str | None) -> bytes:
    if isinstance(value, str) and content_type and "json" not in content_type.lower():
        return value.encode()
    return to_json(value)


def _check_nothing_is_omitted(
    method: str,
    templates: list[str],
    values: Mapping[str, Any],
    input: Mapping[str, Any],
) -> None:
    """Omitting a filter parameter would make the request match more than the model intended."""
    sent_names = _find_names(template for template in templates if _is_complete(template, values))
    omitted_names = _find_names(templates) - sent_names
    for name, value in input.items():
        if value == [] and method != "GET":
            raise ValueError(f"{name} is an empty list, which a query parameter cannot express")
        if value is not None and name in omitted_names:
            related_names = _find_names(
                template for template in templates if f"{{{name}}}" in template
            )
            missing = min(other for other in related_names & values.keys() if values[other] is None)
            raise ValueError(f"{name} can only be sent together with {missing}")


def _add_parameters(url: URL, properties: Mapping[str, Any], reserved_names: list[str]) -> URL:
    """The input cannot override a parameter that the tool sets, such as the user's id."""
    reserved = [_normalize_parameter(name) for name in reserved_names]
    pairs = []
    for name, value in properties.items():
        if value is None:
            continue
        key = _normalize_parameter(name)
        if any(key.startswith(other) or other.startswith(key) for other in reserved):
            raise ValueError(
                f"the input cannot have {name[:100]!r}, a parameter that the tool sets"
            )
        pairs += list_parameters(name, value)
    return url.extend_query(pairs)


def _normalize_parameter(name: str) -> str:
    """Common frameworks read `User`, `user[]` and `user[id]` as `user`, and `a.b` as `a_b`."""
    parts = re.findall(r"[^\[\]]+", name.strip().casefold())
    return "".join(f"{re.sub(r'[ .]', '_', part)}[" for part in parts)
