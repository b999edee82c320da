"""Renders charts as inline SVG without style or script, so the stylesheet's themes apply."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil, floor, log10
from typing import Any, Literal

import pygal  # type: ignore[import-untyped]
from markupsafe import Markup
from pygal.style import Style  # type: ignore[import-untyped]

from app.core import formatting

Unit = Literal["usd", "tokens", "share"]

_MAX_LABELS = 8
_MAX_TICKS = 4
_MIN_BARS = 7
_TOOLTIP_FORMATTERS = {
    "usd": formatting.format_usd,
    "tokens": formatting.format_number,
    "share": formatting.format_percent,
}
_AXIS_FORMATTERS: dict[Unit, Callable[[float], str]] = {
    "usd": lambda value: f"${formatting.format_compact_number(value)}",
    "tokens": formatting.format_compact_number,
    "share": formatting.format_percent,
}


def render_bar_chart(
    title: str, labels: Sequence[str], series: Mapping[str, Sequence[float]], unit: Unit
) -> Markup:
    """Render stacked bars. Series n has the class `color-n`, which its legend entry must match."""
    # Pad with empty columns, so that one or two bars are not too wide.
    padding_count = _MIN_BARS - len(labels)
    max_height = max(map(sum, zip(*series.values(), strict=True)), default=0)
    chart = pygal.StackedBar(
        width=490,
        height=210,
        margin=4,
        margin_top=10,
        margin_right=22,
        style=Style(label_font_size=11, major_label_font_size=11),
        css=[],
        js=[],
        disable_xml_declaration=True,
        show_legend=False,
        x_labels=[*labels, *[""] * padding_count],
        x_labels_major_every=ceil(len(labels) / _MAX_LABELS),
        show_minor_x_labels=False,
        truncate_label=-1,
        y_labels=_compute_ticks(1 if unit == "share" else max_height),
        value_formatter=_AXIS_FORMATTERS[unit],
    )
    for name, values in series.items():
        points = [
            {
                "value": value or None,
                "tooltip": f"{name}, {label}: {_TOOLTIP_FORMATTERS[unit](value)}",
            }
            for label, value in zip(labels, values, strict=True)
        ]
        chart.add(name, [*points, *[None] * padding_count])
    chart.add_xml_filter(lambda svg: _strip_svg(svg, title))
    return Markup(chart.render())  # pygal's serializer has escaped every name.


def _compute_ticks(max_height: float) -> list[float]:
    """Return round tick values that cover `max_height`, which pygal's default ticks do not."""
    max_height = max_height or 1
    power = 10.0 ** floor(log10(max_height / _MAX_TICKS))
    step = next(
        factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power * _MAX_TICKS >= max_height
    )
    return [tick * step for tick in range(ceil(max_height / step) + 1)]


def _strip_svg(svg: Any, title: str) -> Any:
    """Remove the elements that only pygal's style and script use, and label `svg` with `title`."""
    svg.remove(svg.find("title"))
    for selector in ("defs", "desc", "g[@style]"):
        for parent in svg.findall(f".//{selector}/.."):
            for child in parent.findall(selector):
                parent.remove(child)
    svg.attrib.update({"role": "img", "aria-label": title})
    return svg
