"""Selects the best route for a call from its candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.providers.route import Route

WARM_SWITCH_THRESHOLD_SECONDS = 30
"""The time that a switch from a warm cache must save, in addition to the time to rewrite it."""
COLD_SWITCH_THRESHOLD_SECONDS = 2
"""The time that a switch must save with no cache to lose. It prevents flapping."""


@dataclass(frozen=True, slots=True)
class RouteCandidate:
    route: Route
    preference: int
    """Lower is better. With `routing: spread`, all models rank the same."""
    backlog: float
    """The seconds that the route needs to serve its current runs and this one.

    It includes their remaining expected usage and this run's cold prefix. If only the next call
    counted, a warm route would always win.
    """

    @property
    def has_capacity(self) -> bool:
        return self.backlog <= 0


def select_candidate(
    candidates: Sequence[RouteCandidate],
    current: RouteCandidate | None,
    switch_threshold_seconds: float,
) -> RouteCandidate:
    """Return the best candidate, or `current` unless switching saves more than the threshold."""
    best = min(candidates, key=_get_sort_key)
    if current is None or max(current.backlog, 0) - max(best.backlog, 0) > switch_threshold_seconds:
        return best
    return current


def _get_sort_key(candidate: RouteCandidate) -> tuple[bool, int, float]:
    preference = candidate.preference if candidate.has_capacity else 0
    return not candidate.has_capacity, preference, candidate.backlog
