"""Render the manual's chart, which compares Warmloop with the tuned peers."""

import re
from collections.abc import Iterable

import pygal
from pygal.style import Style

from bench.report import format_number
from bench.results import Comparison
from bench.systems import SYSTEMS, WARMLOOP
from bench.workloads import BENCHMARKS

# Lower is better for all of these metrics.
_CHARTED_METRICS = (
    ("long", "tokens drawn"),
    ("workspace", "tokens drawn"),
    ("burst", "tokens drawn"),
    ("coffee", "input cost"),
    ("squeeze", "429s"),
    ("long", "CPU ms a call"),
    ("terse", "CPU ms a call"),
    ("stream", "CPU ms a call"),
    ("crowd", "seconds"),
    ("latency", "ms to first text, p50"),
)
_COLOURS = {WARMLOOP: "#e8590c", "agno": "#3b82d6", "aegra": "#8b949e"}
_TEXT_COLOUR = "#7a828c"  # Equally legible on light and dark backgrounds.
_CSS = ".text-overlay text.value { text-anchor: start } .axis .guides .line { stroke: none }"
_STYLE = Style(
    background="transparent",
    plot_background="transparent",
    foreground=_TEXT_COLOUR,
    foreground_strong=_TEXT_COLOUR,
    foreground_subtle=_TEXT_COLOUR,
    opacity=1,
    colors=list(_COLOURS.values()),
    value_colors=[_TEXT_COLOUR] * len(_COLOURS),
    font_family="sans-serif",
    title_font_size=15,
    label_font_size=14,
    legend_font_size=14,
    value_font_size=13,
)


def render_chart(comparisons: Iterable[Comparison]) -> str | None:
    """Return the SVG, or None if no charted metric was measured at its default sizes."""
    default_comparisons = {
        entry.benchmark: entry
        for entry in comparisons
        if entry.sizes == BENCHMARKS[entry.benchmark].sizes
    }
    # Bars are drawn from the bottom up.
    rows = [
        (default_comparisons[name], metric_name)
        for name, metric_name in reversed(_CHARTED_METRICS)
        if name in default_comparisons
    ]
    if not rows:
        return None
    bar_chart = pygal.HorizontalBar(
        title="Less is better. Each group has its own scale. The provider is simulated.",
        x_labels=[f"{comparison.benchmark}: {metric_name}" for comparison, metric_name in rows],
        style=_STYLE,
        width=820,
        height=90 + 64 * len(rows),
        range=(0, 1.15),
        show_x_labels=False,
        css=["file://style.css", "file://graph.css", f"inline:{_CSS}"],
        print_values=True,
        print_values_position="top",
        legend_at_bottom=True,
        legend_at_bottom_columns=len(_COLOURS),
        truncate_label=-1,
        explicit_size=True,
        no_prefix=True,
        js=[],
    )
    for system in _COLOURS:
        bar_chart.add(
            SYSTEMS[system].title,
            [_build_bar(comparison, system, metric_name) for comparison, metric_name in rows],
        )
    # Remove the date comment and the script, which embedding pages do not execute.
    return re.sub(r"<!--.*?-->|<script.*?</script>", "", bar_chart.render(True), flags=re.DOTALL)


def _build_bar(comparison: Comparison, system: str, name: str) -> dict[str, object]:
    if not (metric := comparison.get_metric(system, name)):
        reason = "unfinished" if system in comparison.results else "not run"
        return {"value": 0, "formatter": lambda _: reason}
    metrics = [comparison.get_metric(other, name) for other in _COLOURS]
    max_value = max(other_metric.value for other_metric in metrics if other_metric)
    return {
        "value": metric.value / (max_value or 1),
        "formatter": lambda _: format_number(metric.value),
    }
