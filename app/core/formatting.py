"""Display formatting of numbers, times and stalls. The CLI imports it, so it has few imports."""

import json
import re
from datetime import UTC, datetime
from typing import Any

_MISS_CAUSE_DESCRIPTIONS = {
    "first_use": "first use of a prefix",
    "version_changed": "a new agent version",
    "expired": "an expired cache",
    "route_moved": "a move to another route",
    "compacted": "compaction",
    "under_minimum": "a prompt too short to cache",
    "not_marked": "content with no cache marker",
    "unexplained": "an unexplained miss",
}
STALL_DESCRIPTIONS = {
    "queued": "its turn",
    "rate_limit": "the provider's rate limit",
    "ramp_limit": "the limit on how fast usage may grow",
    "overloaded": "the overloaded provider",
    "provider_error": "another attempt after a failed call",
    "account_unavailable": "another account",
    "cache_warming": "another call to warm the cache",
    "provider_slow": "a reply that made no progress",
    "budget_hold": "other calls' holds on the budget",
    "session_busy": "the session's earlier run",
}
# Bidirectional controls and invisible characters. `turn.js` has the same list.
_INVISIBLE_CHARACTER = re.compile(
    r"[\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)


def format_usd(amount: float) -> str:
    if amount < 0:
        return f"\N{MINUS SIGN}{format_usd(-amount)}"
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 1 else f"${amount:,.2f}"


def format_number(value: float) -> str:
    return f"{value:,.0f}"


def format_compact_number(value: float) -> str:
    """Format `value` with three significant digits and a suffix, such as 12.3K."""
    value = float(f"{value:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:f}".rstrip("0").rstrip(".")


def format_count(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def format_percent(ratio: float) -> str:
    """Format `ratio` as a percentage that is never rounded to 0% or 100%."""
    if 0 < ratio < 0.01:
        return "<1%"
    return "99%" if 0.99 < ratio < 1 else f"{ratio:.0%}"


def format_duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s"


def get_elapsed_milliseconds(start: str, end: str | None = None) -> float:
    """Return the milliseconds from `start` to `end`, which defaults to the current time."""
    end_time = datetime.fromisoformat(end) if end else datetime.now(UTC)
    return (end_time - datetime.fromisoformat(start)).total_seconds() * 1000


def format_utc_time(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def format_relative_time(timestamp: str) -> str:
    seconds = get_elapsed_milliseconds(timestamp) / 1000
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min"), (5, "")):
        if abs(seconds) >= size:
            span = f"{abs(seconds) / size:.0f} {unit}" if unit else f"{abs(seconds):.0f} s"
            return f"{span} ago" if seconds > 0 else f"in {span}"
    return "just now"


def format_identifier(name: str) -> str:
    return name.replace("_", " ")


def describe_miss_cause(name: str) -> str:
    return _MISS_CAUSE_DESCRIPTIONS.get(name) or format_identifier(name)


def describe_stall(reason: str, bucket: str | None) -> str:
    """Describe what a stalled run is waiting for."""
    description = STALL_DESCRIPTIONS.get(reason) or format_identifier(reason)
    if bucket is None:
        return description
    name = f"the {bucket.removesuffix('s').replace('_', '-')} bucket"
    return name if reason == "queued" else f"{name}, under {description}"


def format_json(value: Any) -> str:
    """Format `value` as JSON with invisible characters escaped, so that an approver sees them."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return _INVISIBLE_CHARACTER.sub(lambda match: json.dumps(match[0]).strip('"'), text)
