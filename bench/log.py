"""Compute metrics from the simulator's call log, independently of the system under test."""

from collections.abc import Iterable
from decimal import Decimal

from app.simulator.catalog import Price
from app.simulator.client import Call


def count_rate_limited_tokens(call: Call) -> int:
    """Return the input tokens of `call` that count against the rate limit."""
    return call.input_tokens + call.cache_write_tokens


def count_prompt_tokens(call: Call) -> int:
    return count_rate_limited_tokens(call) + call.cache_read_tokens


class CallLog:
    def __init__(self, calls: Iterable[Call]) -> None:
        self.calls = sorted(calls, key=lambda call: call.started_at)
        self.rejected_calls = [call for call in self.calls if call.status == 429]
        self.successful_calls = [call for call in self.calls if call.usage]
        # The calls that ended a run.
        self.final_calls = [
            call for call in self.successful_calls if call.stop_reason == "end_turn"
        ]

    def filter_by_end_time(self, start: float, end: float) -> CallLog:
        return CallLog(call for call in self.calls if start <= (call.ended_at or 0) < end)

    @property
    def rate_limited_tokens(self) -> int:
        return sum(map(count_rate_limited_tokens, self.successful_calls))

    @property
    def first_prompt_tokens(self) -> int:
        """The prompt tokens of a run's first call."""
        return min(
            count_prompt_tokens(call) for call in self.successful_calls if call.output_tokens
        )

    @property
    def final_context_tokens(self) -> int:
        """The rate-limited tokens if each run sent every token once and shared no prefix."""
        return sum(map(count_prompt_tokens, self.final_calls))

    def get_min_rate_limited_tokens(self, shared_tokens: int, cache_count: int = 1) -> int:
        """Return `final_context_tokens` if `shared_tokens` were written only once per cache."""
        return self.final_context_tokens - shared_tokens * (len(self.final_calls) - cache_count)

    def get_input_cost(self, price: Price) -> float:
        """Return the input cost, in tokens at the base input price."""
        total = sum(
            call.input_tokens * price.input
            + call.cache_write_5m_tokens * price.write_5m
            + call.cache_write_1h_tokens * price.write_1h
            + call.cache_read_tokens * price.read
            for call in self.successful_calls
        )
        return float(Decimal(total) / price.input)
