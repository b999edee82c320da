"""Token estimates, as ratios to the counts that the provider reported."""

import statistics
from typing import Any, NamedTuple

from pydantic_core import to_json

from app.core.sanitize import build_text_block
from app.providers.prompt_overhead import estimate_overhead
from app.providers.token_estimates import ContentSize, TokenEstimator

MIN_MEDIAN = 0.85
MAX_MEDIAN = 1.15


class Accuracy(NamedTuple):
    request_count: int
    median: float
    p10: float
    p90: float


def summarize_ratios(ratios: list[float]) -> Accuracy:
    deciles = statistics.quantiles(ratios, n=10, method="inclusive")
    return Accuracy(len(ratios), *(round(deciles[index], 2) for index in (4, 0, 8)))


def estimate_as_service(request: dict[str, Any]) -> int:
    """Return the service's estimate before any calibration from usage. `request` must be valid."""
    tools = request.get("tools") or []
    output_format = (request.get("output_config") or {}).get("format") or {}
    sizes = [estimate_overhead(request["model"], tools, output_format.get("schema"))]
    if loaded_tools := [tool for tool in tools if not tool.get("defer_loading")]:
        sizes.append(ContentSize(text_bytes=len(to_json(loaded_tools))))
    for content in (
        request.get("system"),
        *(message["content"] for message in request["messages"]),
    ):
        if content:
            blocks = [build_text_block(content)] if isinstance(content, str) else content
            sizes.append(ContentSize.from_content(to_json(blocks)))
    return TokenEstimator().estimate_tokens(ContentSize().plus(*sizes))
