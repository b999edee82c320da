"""Run benchmarks, each system on its own deployment. Exits with 1 if a target is missed."""

import argparse
import asyncio
import os
import platform
import resource
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
import psutil
import uvloop

from app.cli.dev.errors import DevError
from app.simulator.client import launch
from bench.chart import render_chart
from bench.context import BenchmarkContext, IncompleteRunsError
from bench.report import format_tables, insert_tables
from bench.results import Comparison, Result, ResultsFile
from bench.systems import SYSTEMS
from bench.workloads import BENCHMARKS, format_sizes
from tests.harness import ToolServer

_ROOT = Path(__file__).parents[1]
_PAGE = _ROOT / "docs" / "benchmarks.md"
_TIMEOUT_SECONDS = 3600


def main(command_line: Sequence[str] | None = None) -> int:
    parser = _build_parser()
    arguments = parser.parse_args(command_line)
    results = ResultsFile(arguments.results)
    if arguments.report or arguments.publish:
        if arguments.benchmarks or arguments.systems:
            parser.error("--report and --publish cannot be combined with benchmarks or --systems")
        comparisons = results.comparisons
        if not comparisons:
            parser.error(f"there are no results in {results.path}")
    else:
        comparisons = _run_benchmarks(arguments.benchmarks, arguments.systems, results)
        if not comparisons:
            parser.error("none of the selected systems supports the selected benchmarks")

    print("\n\n".join(filter(None, format_tables(comparisons).values())))
    output_path = _PAGE if arguments.publish else results.path
    if arguments.publish:
        try:
            output_path.write_text(
                insert_tables(output_path.read_text(), format_tables(comparisons))
            )
        except ValueError as error:
            parser.error(f"cannot fill {output_path}: {error}")
    if svg := render_chart(results.comparisons):
        output_path.with_suffix(".svg").write_text(svg)
    return 0 if all(comparison.passed for comparison in comparisons) else 1


def _run_benchmarks(
    benchmarks: Sequence[tuple[str, dict[str, float]]], systems: Sequence[str], results: ResultsFile
) -> list[Comparison]:
    _raise_open_file_limit()
    invocation_time = datetime.now(UTC).isoformat(timespec="seconds")
    measured = []

    async def measure_concurrently(group: Sequence[Result]) -> None:
        await asyncio.gather(*(_measure_system(result, results) for result in group))

    for name, sizes in benchmarks or map(_parse_benchmark, BENCHMARKS):
        benchmark = BENCHMARKS[name]
        pending_results = [
            Result(
                name, sizes, system, SYSTEMS[system].version, _describe_machine(), invocation_time
            )
            for system in benchmark.systems
            if not systems or system in systems
        ]
        groups = (
            [pending_results]
            if benchmark.is_concurrent
            else [[result] for result in pending_results]
        )
        for group in groups:
            uvloop.run(measure_concurrently(group))
        if pending_results:
            measured.append(results.get_or_create_comparison(name, sizes))
    return measured


async def _measure_system(result: Result, results: ResultsFile) -> None:
    benchmark = BENCHMARKS[result.benchmark]
    started_at = time.monotonic()
    try:
        with launch() as provider, ToolServer() as tools:
            async with (
                SYSTEMS[result.system].start(benchmark.workers) as system,
                asyncio.timeout(_TIMEOUT_SECONDS),
            ):
                bench_context = BenchmarkContext(system, provider, tools)
                result.figures = await benchmark.measure(bench_context, **result.sizes)
    except IncompleteRunsError as error:
        result.error = str(error)
    except (DevError, TimeoutError, aiohttp.ClientError) as error:
        result.error = "failed"
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
    result.seconds = round(time.monotonic() - started_at, 1)
    results.save(result)
    outcome = f"{result.error}, after" if result.error else "took"
    print(f"{result.benchmark} on {result.system}: {outcome} {result.seconds} s", file=sys.stderr)


def _describe_machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    hardware = f"{os.cpu_count()} {platform.machine()} cores and {memory:.0f} GiB"
    return f"{hardware} ({platform.system()}, Python {platform.python_version()})"


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join(
            f"{name:10} {benchmark.summary}\n{'':10} {format_sizes(benchmark.sizes)}\n"
            f"{'':10} on {','.join(benchmark.systems)}"
            for name, benchmark in BENCHMARKS.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "benchmarks",
        nargs="*",
        type=_parse_benchmark,
        metavar="NAME[:SIZE=N,...]",
        help="such as burst, or tier:seconds=60,sessions=70; by default, all",
    )
    parser.add_argument(
        "--systems",
        type=_parse_systems,
        default=[],
        metavar="A,B",
        help="by default, all that support the benchmark",
    )
    parser.add_argument(
        "--results",
        type=Path,
        default=_ROOT / "dist" / "benchmarks.json",
        metavar="FILE",
        help="the JSON file to add results to, with the chart beside it (dist/benchmarks.json)",
    )
    parser.add_argument("--report", action="store_true", help="only print the stored results")
    parser.add_argument(
        "--publish", action="store_true", help="as --report, and put it in docs/benchmarks.md"
    )
    return parser


def _parse_benchmark(text: str) -> tuple[str, dict[str, float]]:
    name, _, changes = text.partition(":")
    if name not in BENCHMARKS:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(BENCHMARKS)}")
    sizes = BENCHMARKS[name].sizes
    for change in filter(None, changes.split(",")):
        size, _, value = change.partition("=")
        if size not in sizes:
            raise argparse.ArgumentTypeError(f"the sizes of {name} are {format_sizes(sizes)}")
        sizes[size] = type(sizes[size])(value)
    return name, sizes


def _parse_systems(text: str) -> list[str]:
    names = text.split(",")
    if not set(names) <= SYSTEMS.keys():
        raise argparse.ArgumentTypeError(f"choose from {', '.join(SYSTEMS)}")
    return names


def _raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    desired_limit = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, desired_limit), hard))


if __name__ == "__main__":
    sys.exit(main())
