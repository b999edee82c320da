"""Summarizes a run's timeline in sentences that explain its latency and cost."""

from collections import defaultdict

from app.console.client import Json
from app.core.formatting import (
    describe_miss_cause,
    describe_stall,
    format_count,
    format_duration,
    format_identifier,
    format_percent,
    format_usd,
)

_MIN_REPORTED_FRACTION = 0.1
"""Cache losses and savings below this fraction of the run's cost are not reported."""

_SPAN_DESCRIPTIONS = {
    "queue": "queued",
    "stall": "stalled, waiting",
    "model": "in the model",
    "tool": "in tools, waiting",
    "person": "with a person, waiting",
    "other": "between steps",
}
_COST_DESCRIPTIONS = {
    "input": "fresh input",
    "cache_read": "reading the cache",
    "cache_write": "writing to the cache",
    "output": "output",
}


def explain_latency(timeline: Json) -> str:
    total_ms = timeline["duration_ms"]
    kind, spent_ms = max(timeline["totals_ms"].items(), key=lambda total: total[1])
    if not spent_ms:
        return "It has only just been created."
    fraction = spent_ms / total_ms
    activity = _SPAN_DESCRIPTIONS[kind]
    sentence = (
        f"{format_percent(fraction)} of the time, {format_duration(spent_ms)}, was spent {activity}"
    )
    spans = [span for span in timeline["spans"] if span["kind"] == kind]
    if not spans:
        return f"{sentence}."
    if kind == "model":
        output_tokens = sum(call["output_tokens"] for call in timeline["calls"])
        output_clause = (
            f", which wrote {format_count(output_tokens, 'token')}" if output_tokens else ""
        )
        return f"{sentence}{output_clause} in {format_count(len(spans), 'call')}."
    durations = [(format_span_name(span), span["duration_ms"]) for span in spans]
    if kind == "tool":  # A tool's span includes its wait for a person's input.
        waits = (span for span in timeline["spans"] if span["kind"] == "person")
        durations += [(wait["details"]["tool"], -wait["duration_ms"]) for wait in waits]
    qualifier = " mostly" if len(dict(durations)) > 1 else ""
    return f"{sentence}{qualifier} for {_find_largest_sum(durations)[0]}."


def format_span_name(span: Json) -> str:
    label, details = span["label"], span["details"]
    match span["kind"]:
        case "queue":
            return "a worker" if label == "worker" else describe_stall(label, None)
        case "stall":
            return describe_stall(label, details["bucket"])
        case "model":
            description = (
                f"step {span['step']}" if details["purpose"] == "step" else details["purpose"]
            )
            return f"{description}, {format_identifier(details['outcome'])}"
        case "person":
            return f"the {label} of {details['tool']}"
    return str(label)


def explain_cost(run: Json, timeline: Json) -> str:
    calls = timeline["calls"]
    total_usd = run["cost_usd"]
    own_usd = sum(timeline["costs_usd"].values())
    if not total_usd:
        return "Nothing has been billed for it."
    parts = [(_COST_DESCRIPTIONS[kind], cost) for kind, cost in timeline["costs_usd"].items()]
    description, cost = _find_largest_sum([*parts, ("sub-agents", total_usd - own_usd)])
    sentences = [
        f"{format_percent(min(cost / total_usd, 1))} of the cost, "
        f"{format_usd(cost)}, was for {description}."
    ]

    losses = [(call["miss_cause"], call["lost_usd"]) for call in calls if call["miss_cause"]]
    lost_usd = sum(loss for _, loss in losses)
    saved_usd = sum(call["saved_usd"] for call in calls)
    if lost_usd >= _MIN_REPORTED_FRACTION * total_usd:
        main_cause, _ = _find_largest_sum(losses)
        sentences.append(
            f"Cache misses added {format_usd(lost_usd)}, "
            f"mostly from {describe_miss_cause(main_cause)}."
        )
    if saved_usd >= _MIN_REPORTED_FRACTION * total_usd:
        sentences.append(f"With no cache it would have cost {format_usd(total_usd + saved_usd)}.")
    return " ".join(sentences)


def _find_largest_sum(amounts: list[tuple[str, float]]) -> tuple[str, float]:
    """Return the name whose `amounts` have the largest sum, and that sum."""
    sums: defaultdict[str, float] = defaultdict(float)
    for name, amount in amounts:
        sums[name] += amount
    return max(sums.items(), key=lambda item: item[1])
