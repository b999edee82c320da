"""Format results as Markdown tables, and insert them into the manual."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bench.results import Comparison, TargetResult
from bench.systems import COMPARED_SYSTEMS, SYSTEMS, WARMLOOP
from bench.workloads import BENCHMARKS, format_sizes

_COLUMNS = [SYSTEMS[name].title for name in COMPARED_SYSTEMS]


def format_tables(comparisons: Iterable[Comparison]) -> dict[str, str]:
    """Return the tables, keyed by their marker names in the manual."""
    order = list(BENCHMARKS)
    ordered = sorted(
        comparisons,
        key=lambda comparison: (order.index(comparison.benchmark), _format_label(comparison)),
    )
    with_peers = [
        comparison for comparison in ordered if BENCHMARKS[comparison.benchmark].has_peers
    ]
    separate_names = [name for name, benchmark in BENCHMARKS.items() if benchmark.has_own_table]
    without_peers = [
        comparison
        for comparison in ordered
        if comparison not in with_peers and comparison.benchmark not in separate_names
    ]
    return {
        "peers": _format_table(with_peers, _COLUMNS),
        "alone": _format_table(without_peers, _COLUMNS[:1]),
        **{
            name: _format_grids(
                [comparison for comparison in ordered if comparison.benchmark == name]
            )
            for name in separate_names
        },
        "setup": _format_setup(ordered),
    }


def insert_tables(page: str, tables: dict[str, str]) -> str:
    """Put each table between `<!-- bench NAME -->` and `<!-- /bench -->`."""
    for name, table in tables.items():
        match = re.search(rf"<!-- bench {name} -->(.*?)<!-- /bench -->", page, re.DOTALL)
        if not match:
            raise ValueError(f"it has no <!-- bench {name} --> followed by <!-- /bench -->")
        page = f"{page[: match.start(1)]}\n\n{table}\n\n{page[match.end(1) :]}"
    return page


def format_number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 2) + 0:.3g}"


def _format_table(comparisons: Sequence[Comparison], columns: Sequence[str]) -> str:
    rows = [row for comparison in comparisons for row in _build_rows(comparison, columns)]
    separator_row = ["-", "-", *["-:"] * (len(columns) + 1), "-"]
    return (
        _format_markdown_table(
            [["Name", "Figure", *columns, "Limit", "Target"], separator_row, *rows]
        )
        if rows
        else ""
    )


def _format_grids(comparisons: Sequence[Comparison]) -> str:
    """Format metrics that are named `row: column` as one grid per comparison."""

    def format_grid(comparison: Comparison) -> str:
        cells: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for metric in comparison.results[WARMLOOP].figures:
            row, _, column = metric.name.rpartition(": ")
            cells[row][column] = format_number(metric.value)
        if cells:
            first_row = next(iter(cells.values()))
            columns = list(first_row)
        else:
            columns = [comparison.results[WARMLOOP].error or ""]
        rows = ([row, *values.values()] for row, values in cells.items())
        return _format_markdown_table(
            [[f"`{_format_label(comparison)}`", *columns], ["-", *["-:"] * len(columns)], *rows]
        )

    return "\n\n".join(map(format_grid, comparisons))


def _build_rows(comparison: Comparison, columns: Sequence[str]) -> Iterator[list[str]]:
    systems = [name for name in SYSTEMS if name in comparison.results]
    names = dict.fromkeys(
        metric.name for system in systems for metric in comparison.results[system].figures
    )
    label = f"`{_format_label(comparison)}`"
    for variation in dict.fromkeys(SYSTEMS[name].variation for name in systems):
        system_by_title = {
            SYSTEMS[system].title: system
            for system in systems
            if SYSTEMS[system].variation == variation
        }
        for name in names or ["none"]:
            cells = [
                _format_cell(comparison, system_by_title.get(column), name) for column in columns
            ]
            if variation:
                yield [label, f"{name}, peer {variation}", *cells, "", ""]
            else:
                warmloop_metric = comparison.get_metric(WARMLOOP, name)
                target_text = "; ".join(
                    map(_format_target_result, comparison.evaluate_targets(name))
                )
                yield [
                    label,
                    name,
                    *cells,
                    format_number(warmloop_metric.limit if warmloop_metric else None),
                    target_text,
                ]
            label = ""


def _format_cell(comparison: Comparison, system: str | None, name: str) -> str:
    if system is None:
        return ""
    metric = comparison.get_metric(system, name)
    return comparison.results[system].error or format_number(metric.value if metric else None)


def _format_target_result(target_result: TargetResult) -> str:
    target = target_result.target
    relation = {"<": "under", "<=": "at most", ">=": "at least"}[target.relation]
    basis = f" ({target.basis})" if target.basis else ""
    outcome = "met" if target_result.is_met else "**missed**"
    return f"{relation} {format_number(target.value)}{basis}: {outcome}"


def _format_label(comparison: Comparison) -> str:
    default_sizes = BENCHMARKS[comparison.benchmark].sizes
    changed = {
        size: value for size, value in comparison.sizes.items() if default_sizes.get(size) != value
    }
    return f"{comparison.benchmark}:{format_sizes(changed)}" if changed else comparison.benchmark


def _format_setup(comparisons: Sequence[Comparison]) -> str:
    results = [result for comparison in comparisons for result in comparison.results.values()]

    def join_unique(values: Iterable[str]) -> str:
        return ", ".join(sorted(set(values)))

    return (
        f"Measured on {join_unique(result.sitting[:10] for result in results)}, "
        f"on {join_unique(result.machine for result in results)},\n"
        f"with {join_unique(f'`{result.version}`' for result in results)}."
    )


def _format_markdown_table(rows: Iterable[Sequence[str]]) -> str:
    def escape_cell(cell: str) -> str:
        return " ".join(cell.split()).replace("|", r"\|")

    return "\n".join(f"|{'|'.join(map(escape_cell, row))}|" for row in rows)
