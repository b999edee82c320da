"""The results file, which stores the latest result for each benchmark, size and system."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from bench.metrics import Metric, Target
from bench.systems import SYSTEMS, WARMLOOP


@dataclass
class Result:
    benchmark: str
    sizes: dict[str, int | float]
    system: str
    version: str
    machine: str
    sitting: str
    """The start time of the command that measured this result."""
    seconds: float = 0
    figures: list[Metric] = field(default_factory=list)
    error: str | None = None

    def get_metric(self, name: str) -> Metric | None:
        return next((metric for metric in self.figures if metric.name == name), None)


class TargetResult(NamedTuple):
    target: Target
    is_met: bool


@dataclass
class Comparison:
    """The results of each system for one benchmark and set of sizes."""

    benchmark: str
    sizes: dict[str, int | float]
    results: dict[str, Result] = field(default_factory=dict)

    def evaluate_targets(self, name: str) -> list[TargetResult]:
        """Evaluate Warmloop's metric `name`. Skip targets relative to a peer with no value."""
        if not (metric := self.get_metric(WARMLOOP, name)):
            return []
        return [
            TargetResult(target, target.is_met_by(metric.value))
            for target in self._list_targets(metric)
        ]

    def get_metric(self, system: str, name: str) -> Metric | None:
        return self.results[system].get_metric(name) if system in self.results else None

    @property
    def passed(self) -> bool:
        """Whether all targets are met. A peer's error counts only if a target depends on it."""
        if not (warmloop_result := self.results.get(WARMLOOP)):
            return not any(result.error for result in self.results.values())
        required_systems = {
            WARMLOOP,
            *(peer for metric in warmloop_result.figures for peer in metric.shares),
        }
        if any(self.results[name].error for name in required_systems & self.results.keys()):
            return False
        return all(
            target_result.is_met
            for metric in warmloop_result.figures
            for target_result in self.evaluate_targets(metric.name)
        )

    def _list_targets(self, metric: Metric) -> Iterator[Target]:
        if metric.target:
            yield metric.target
        for peer, ratio in metric.shares.items():
            if peer_metric := self.get_metric(peer, metric.name):
                display_ratio = (
                    ratio if round(ratio, 2) == ratio else Fraction(ratio).limit_denominator()
                )
                basis = f"{display_ratio} of {SYSTEMS[peer].title}"
                if self.results[peer].sitting != self.results[WARMLOOP].sitting:
                    basis += ", from another invocation"
                yield Target("<=", ratio * peer_metric.value, basis)


_RESULTS_ADAPTER = TypeAdapter(list[Result])


class ResultsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.comparisons: list[Comparison] = []
        if path.exists():
            for result in _RESULTS_ADAPTER.validate_json(path.read_bytes()):
                self.get_or_create_comparison(result.benchmark, result.sizes).results[
                    result.system
                ] = result

    def get_or_create_comparison(self, benchmark: str, sizes: dict[str, int | float]) -> Comparison:
        for comparison in self.comparisons:
            if (comparison.benchmark, comparison.sizes) == (benchmark, sizes):
                return comparison
        self.comparisons.append(Comparison(benchmark, sizes))
        return self.comparisons[-1]

    def save(self, result: Result) -> None:
        self.get_or_create_comparison(result.benchmark, result.sizes).results[result.system] = (
            result
        )
        all_results = [
            stored_result
            for comparison in self.comparisons
            for stored_result in comparison.results.values()
        ]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = self.path.with_suffix(".draft")
        temporary_path.write_bytes(
            _RESULTS_ADAPTER.dump_json(all_results, indent=1, exclude_defaults=True) + b"\n"
        )
        temporary_path.replace(self.path)
