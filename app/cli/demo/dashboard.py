"""Render the demo's live dashboard and final report."""

from collections import Counter
from collections.abc import Sequence

import click
from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from app.cli.client import Json
from app.cli.demo.load_generator import LoadGenerator, Run
from app.cli.output import format_dollars, format_table
from app.core.formatting import format_count, format_percent
from app.simulator.client import Bill

_BAR_WIDTH = 22


def render_dashboard(load_generator: LoadGenerator) -> Group:
    remaining_seconds = load_generator.duration_seconds - load_generator.elapsed_seconds
    gauges = Table.grid(padding=(0, 2))
    gauges.add_row(
        "time",
        ProgressBar(
            load_generator.duration_seconds,
            load_generator.elapsed_seconds,
            _BAR_WIDTH,
            complete_style="blue",
        ),
        f"{remaining_seconds:.0f} s left"
        if remaining_seconds > 0
        else "waiting for the last runs to finish",
    )
    for pool in load_generator.pools:
        bucket = next(entry for entry in pool["buckets"] if entry["bucket"] == "input_tokens")
        if bucket["limit"]:
            level = max(bucket["level"], 0)
            gauges.add_row(
                pool["models"][0],
                ProgressBar(bucket["limit"], level, _BAR_WIDTH, complete_style="green"),
                f"{level:,} input tokens free, {pool['queued_calls']} queued",
            )
    return Group(
        "",
        gauges,
        "",
        Text.from_ansi(
            _format_tenant_table(_summarize_tenants(load_generator), is_live=True), no_wrap=True
        ),
    )


def build_report(load_generator: LoadGenerator, bill: Bill, console_url: str) -> Json:
    return {
        "seconds": round(load_generator.elapsed_seconds, 1),
        "limits": load_generator.scenario.limits,
        "tenants": _summarize_tenants(load_generator),
        "totals": _summarize_runs(load_generator.runs),
        "rate_limit_errors": bill.refusals,
        "console": console_url,
    }


def print_report(report: Json) -> None:
    totals = report["totals"]
    click.echo()
    click.echo(_format_tenant_table(report["tenants"], is_live=False))
    click.echo(f"""
{format_count(totals["completed"], "run")} made {format_count(totals["calls"], "call")} in \
{report["seconds"]:.0f} s, on a quota of {report["limits"]["input_tokens"]:,} input tokens a minute.
They sent {totals["sent_tokens"]:,} input tokens. The cache supplied \
{format_percent(totals["cached_share"])}, which used no quota.
Calls were scheduled by tenant weight, and {report["rate_limit_errors"]} got a 429.
The {format_dollars(totals["cost_usd"])} is simulated: nothing was spent.

Charts: {report["console"]}/usage?period=1h&include_simulated=true
Each run's timeline: {report["console"]}/runs""")


def _summarize_tenants(load_generator: LoadGenerator) -> list[Json]:
    tokens_by_tenant = Counter[str]()
    for run in load_generator.runs:
        tokens_by_tenant[run.tenant] += run.tokens_at_deadline
    return [
        {"id": tenant.id, "weight": tenant.weight, "users": tenant.users}
        | {"quota_share": tokens_by_tenant[tenant.id] / (tokens_by_tenant.total() or 1)}
        | _summarize_runs([run for run in load_generator.runs if run.tenant == tenant.id])
        for tenant in load_generator.scenario.tenants
    ]


def _summarize_runs(runs: Sequence[Run]) -> Json:
    statuses = Counter(run.status for run in runs)
    tokens = sum((run.tokens for run in runs), Counter[str]())
    rate_limited_tokens = sum(run.rate_limited_tokens for run in runs)
    sent_tokens = rate_limited_tokens + tokens["cache_read_tokens"]
    return {
        **{status: statuses[status] for status in ("running", "stalled", "completed", "failed")},
        "calls": sum(run.calls for run in runs),
        "stalled_seconds": round(sum(run.waited_seconds for run in runs), 3),
        "sent_tokens": sent_tokens,
        "drawn_tokens": rate_limited_tokens,
        "cached_share": tokens["cache_read_tokens"] / (sent_tokens or 1),
        "cost_usd": round(sum(run.cost_usd for run in runs), 6),
    }


def _format_tenant_table(tenants: list[Json], *, is_live: bool) -> str:
    fields = ("weight", "running", "stalled") if is_live else ("weight", "users")
    headings = (*fields, "runs", "quota", "wait/call", "cached", "cost")
    rows = (
        (
            tenant["id"],
            *(tenant[field] for field in fields),
            tenant["completed"],
            format_percent(tenant["quota_share"]),
            f"{tenant['stalled_seconds'] / (tenant['calls'] or 1):.1f} s",
            format_percent(tenant["cached_share"]),
            f"${tenant['cost_usd']:.2f}",
        )
        for tenant in tenants
    )
    return format_table({"tenant": "<"} | dict.fromkeys(headings, ">"), rows)
