"""The metrics that a benchmark reports, and their targets."""

import operator
from dataclasses import dataclass, field
from typing import Literal

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}


@dataclass(frozen=True)
class Target:
    relation: Literal["<", "<=", ">="]
    value: float
    basis: str = ""
    """How `value` was derived."""

    def is_met_by(self, value: float) -> bool:
        return _RELATIONS[self.relation](value, self.value)


@dataclass(frozen=True)
class Metric:
    """A measured value. Targets apply only to Warmloop, not to peers."""

    name: str
    value: float
    limit: float | None = None
    """The theoretical best value for the workload."""
    target: Target | None = None
    shares: dict[str, float] = field(default_factory=dict)
    """Relative targets: by system, the maximum ratio of `value` to that system's value."""
    series: list[tuple[float, float]] = field(default_factory=list)
    """The value over time, as (seconds, value) pairs."""
