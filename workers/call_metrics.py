"""Records a provider call in this worker's metrics."""

from app.billing.models import CostRecord
from app.telemetry.metrics import calls, cost_usd, tokens

_STEP_RANGES = {1: "1", 2: "2", 5: "3-5", 20: "6-20", 2**31: "21+"}


def record_call_metrics(record: CostRecord, model: str, *, is_answered: bool) -> None:
    """`model` must come from the price table, which bounds the label's cardinality."""
    route = (record.account_id, model, record.purpose)
    calls.labels(*route, "answered" if is_answered else record.outcome).inc()
    cost_usd.labels(*route).inc(float(record.cost_usd))
    step = _get_step_range(record.step) if record.step and record.purpose == "step" else "none"
    for kind in ("input", "cache_read", "cache_write", "output"):
        tokens.labels(model, kind, step).inc(getattr(record, f"{kind}_tokens"))


def _get_step_range(step: int) -> str:
    return next(name for max_step, name in _STEP_RANGES.items() if step <= max_step)
