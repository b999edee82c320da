"""One worker's moving averages of an agent's quota usage."""

from dataclasses import dataclass, field

from app.billing.tokens import TokenCounts
from app.providers.bucket_costs import QuotaUsage


@dataclass
class MovingAverage:
    """The arithmetic mean of the first 20 values, then an exponential moving average."""

    value: float
    count: int = 0

    def add(self, value: float) -> None:
        self.count += 1
        self.value += (value - self.value) / min(self.count, 20)


@dataclass
class AgentStats:
    calls: MovingAverage = field(default_factory=lambda: MovingAverage(3))
    later_input: MovingAverage = field(default_factory=lambda: MovingAverage(2000))
    output: MovingAverage = field(default_factory=lambda: MovingAverage(500))
    call_seconds: MovingAverage = field(default_factory=lambda: MovingAverage(2))
    last_call_times: dict[tuple[str, str], float] = field(default_factory=dict)
    """The time of the last call on each route, which indicates whether the prefix is warm there."""

    def record_call(self, step: int, tokens: TokenCounts, duration_seconds: float) -> None:
        self.output.add(tokens.output)
        self.call_seconds.add(duration_seconds)
        if step > 1:
            self.later_input.add(tokens.rate_limited_input)

    def estimate_remaining_calls(self, step: int) -> float:
        """Estimate the calls after `step`. A run longer than average is expected to continue."""
        return max(self.calls.value - step, (step - self.calls.value) / 2)

    def estimate_usage(self, call_count: float) -> QuotaUsage:
        return {
            "requests": call_count,
            "input_tokens": call_count * self.later_input.value,
            "output_tokens": call_count * self.output.value,
        }
