"""This process's metrics. No label value comes from a tenant or from the provider."""

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
_LATENCY_BUCKETS_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)


def _create_counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(name, description, labels, registry=REGISTRY)


calls = _create_counter(
    "calls", "Requests to the provider.", "account", "model", "purpose", "outcome"
)
cost_usd = _create_counter(
    "cost_usd", "Cost of provider requests in USD.", "account", "model", "purpose"
)
tokens = _create_counter(
    "tokens", "Tokens of provider requests, by run step.", "model", "kind", "step"
)
stalls = _create_counter("stalls", "Stalls reported to clients.", "reason", "bucket")
stall_seconds = _create_counter("stall_seconds", "Duration of finished stalls.", "reason", "bucket")
runs_finished = _create_counter("runs_finished", "Runs that have ended.", "status", "code")
first_text_seconds = Histogram(
    "first_text_seconds",
    "Time from accepting a run to its first text.",
    buckets=_LATENCY_BUCKETS_SECONDS,
    registry=REGISTRY,
)
