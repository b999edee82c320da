"""Exposes the formatting functions to the console's templates and scripts."""

from collections.abc import Callable
from typing import Any

from app.core.formatting import (
    STALL_DESCRIPTIONS,
    describe_miss_cause,
    describe_stall,
    format_compact_number,
    format_count,
    format_duration,
    format_identifier,
    format_json,
    format_number,
    format_percent,
    format_relative_time,
    format_usd,
    format_utc_time,
    get_elapsed_milliseconds,
)
from app.providers.rate_limits import BUCKETS


def build_stall_descriptions() -> dict[str, dict[str, str]]:
    """Return every stall description by reason and bucket, for `turn.js`."""
    return {
        reason: {bucket or "": describe_stall(reason, bucket) for bucket in (*BUCKETS, None)}
        for reason in STALL_DESCRIPTIONS
    }


FILTERS: dict[str, Callable[..., Any]] = {
    "usd": format_usd,
    "number": format_number,
    "compact": format_compact_number,
    "count": format_count,
    "percent": format_percent,
    "duration": format_duration,
    "elapsed": get_elapsed_milliseconds,
    "moment": format_utc_time,
    "relative": format_relative_time,
    "words": format_identifier,
    "cause": describe_miss_cause,
    "pretty": format_json,
}
