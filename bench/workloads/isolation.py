"""Measure the effect of one tenant's load on a memory-limited worker and on other tenants."""

import asyncio
import base64
import time
from collections.abc import Callable
from typing import Any

from app.simulator.client import Limits, Reply, Settings, filler, tool_use
from bench.context import AgentUnderTest, BenchmarkContext, build_question, require_completed
from bench.metrics import Metric, Target
from bench.system import Turn
from bench.warmloop import Warmloop
from tests.harness import TenantEnv
from tests.media.samples import build_pdf

_WORKER_MEMORY_LIMIT = 2 * 1024**3  # The Helm chart's limit.
_BYTES_PER_TOKEN = 3
_CLIENT_COUNT = 8
_PROBE_INTERVAL_SECONDS = 0.25
_LEASE_CHECK_SECONDS = 3  # Long enough for the worker to release the deleted runs.


async def backlog(
    bench_context: BenchmarkContext[Warmloop],
    *,
    runs: int = 3000,
    kilobytes: int = 300,
    factor: int = 10,
) -> list[Metric]:
    """Runs that wait for quota, and then `factor` times as many."""
    quiet, noisy = await _create_tenants(bench_context)
    _exhaust_quota(noisy)
    baseline = bench_context.system.get_worker_peak_bytes()
    metrics = []
    for label, count in (("", runs), (f", {factor} times the runs", runs * (factor - 1))):
        await _submit_runs(bench_context, noisy, count, _build_text(kilobytes))
        durations = await _measure_run_durations(quiet, 5)
        added_megabytes = (bench_context.system.get_worker_peak_bytes() - baseline) / 1e6
        metrics += [
            Metric(f"worker MB added{label}", added_megabytes, 0, Target("<=", 400)),
            Metric(f"quiet run, worst s{label}", max(durations), 0, Target("<=", 1)),
        ]
    return metrics


async def neighbour(
    bench_context: BenchmarkContext[Warmloop],
    *,
    runs: int = 1100,
    pdf_runs: int = 40,
    pdf_megabytes: int = 20,
) -> list[Metric]:
    """A quiet tenant's one-call runs, while another tenant generates each type of load."""

    def use_slow_tool(tenant_env: TenantEnv) -> None:
        tool = bench_context.tools.add(delay=45)
        tenant_env.put_agent(tenant_env.agent, tools=[tool.tool(timeout_seconds=60)])
        tenant_env.model.script(Reply(content=[tool_use(tool.name)], times=runs))

    def use_instant_tool(tenant_env: TenantEnv) -> None:
        tenant_env.put_agent(tenant_env.agent, tools=[bench_context.tools.add().tool()])
        tenant_env.model.configure(Settings(instant=True, tool_calls=4))

    pdf = base64.b64encode(build_pdf("A report", padding_bytes=pdf_megabytes * 10**6)).decode()
    source = {"type": "base64", "media_type": "application/pdf", "data": pdf}
    loads: dict[str, tuple[Callable[[TenantEnv], object], int, Any]] = {
        "45 s tools": (use_slow_tool, runs, "Hello"),
        "instant tool loops": (use_instant_tool, runs, "Hello"),
        "300 KB runs with no quota": (_exhaust_quota, runs, _build_text(300)),
        "large PDFs": (lambda _: None, pdf_runs, [{"type": "document", "source": source}]),
    }
    metrics = []
    for name, (prepare, count, run_input) in loads.items():
        quiet, noisy = await _create_tenants(bench_context)
        prepare(noisy)
        submit_task = asyncio.create_task(_submit_runs(bench_context, noisy, count, run_input))
        durations = []
        while not submit_task.done():
            durations += await _measure_run_durations(quiet, 1)
        await submit_task
        durations += await _measure_run_durations(quiet, 10)
        metrics.append(Metric(f"worst s beside {name}", max(durations), 0, Target("<=", 1)))
        bench_context.system.stack.sql("DELETE FROM runs WHERE tenant_id = %s", [noisy.tenant])
        await asyncio.sleep(_LEASE_CHECK_SECONDS)
    peak_bytes = bench_context.system.get_worker_peak_bytes()
    memory_target = Target("<", _WORKER_MEMORY_LIMIT / 1e6, "the cap")
    return [*metrics, Metric("worker MB at most", peak_bytes / 1e6, target=memory_target)]


async def _create_tenants(
    bench_context: BenchmarkContext[Warmloop],
) -> tuple[AgentUnderTest, TenantEnv]:
    """Create a quiet and a noisy tenant on the same service, each with its own account."""
    bench_context.system.limit_worker_memory(_WORKER_MEMORY_LIMIT)
    quiet = await bench_context.create_agent(calls=1)
    require_completed([await quiet.run(Turn(build_question("first")))])
    noisy = bench_context.system.stack.create_tenant_env()
    noisy.admin.put_tenant(noisy.tenant, max_unfinished_runs=1_000_000)
    noisy.model.configure(Settings(instant=True))
    noisy.api.run(noisy.agent)
    return quiet, noisy


def _exhaust_quota(tenant_env: TenantEnv) -> None:
    tenant_env.model.set_limits(Limits(requests_per_minute=2, fill=0.5))
    tenant_env.api.run(tenant_env.agent)


def _build_text(kilobytes: int) -> str:
    return filler(kilobytes * 1000 // _BYTES_PER_TOKEN * 2)[: kilobytes * 1000]


async def _submit_runs(
    bench_context: BenchmarkContext[Warmloop], tenant_env: TenantEnv, count: int, run_input: Any
) -> None:
    body = {"agent": tenant_env.agent, "input": run_input, "timeout_seconds": 86_400}
    await bench_context.system.submit_copies(body, tenant_env.api.key, count, _CLIENT_COUNT)


async def _measure_run_durations(quiet: AgentUnderTest, duration_seconds: float) -> list[float]:
    """Start runs sequentially for `duration_seconds`, and return the duration of each."""
    durations = []
    deadline = time.monotonic() + duration_seconds
    while time.monotonic() < deadline:
        run = await quiet.run(Turn(build_question(str(time.time()))))
        require_completed([run])
        durations.append(run.seconds)
        await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
    return durations
