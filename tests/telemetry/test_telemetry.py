"""The metrics, traces and logs of one run with a stall and a tool call."""

import json
from dataclasses import dataclass

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from app.cli.dev.ports import HOST, find_free_port
from app.simulator.client import Fault, Limits, Reply, tool_use
from tests.auth.end_users.support import create_backend_client, request_status
from tests.harness import MODEL, Stack, wait_until
from tests.harness.tools import ToolServer

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
METRICS_KEY = "only-for-metrics"


@dataclass
class TelemetryStack:
    stack: Stack
    tenant_env: object
    run: object
    tool: object
    collector: object
    worker_url: str


@pytest.fixture(scope="module")
def telemetry(databases, tmp_path_factory):
    with ToolServer() as collector_server:
        collector = collector_server.add(path="/v1/traces", body=b"")
        port = find_free_port()
        settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector_server.url,
            "OTEL_BSP_SCHEDULE_DELAY": 100,
            "metrics_key": METRICS_KEY,
            "worker_host": HOST,
            "worker_port": port,
            "log_level": "DEBUG",
        }
        with Stack(tmp_path_factory.mktemp("telemetry"), databases=databases, **settings) as stack:
            tool = stack.tools.add("lookup", "Private result")
            tenant_env = stack.create_tenant_env(
                tools=[tool.tool()], system="Private prompt. " * 400
            )
            tenant_env.model.set_limits(Limits(input_tokens_per_minute=900_000))
            use = Reply(content=[tool_use("lookup", {"q": "Private argument"})])
            tenant_env.model.script(Fault.rate_limit("input_tokens", 0.3), use, "Private answer")
            parent = {"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"}
            run = tenant_env.api.run(tenant_env.agent, "Private question", headers=parent)
            yield TelemetryStack(stack, tenant_env, run, tool, collector, f"http://{HOST}:{port}")


def scrape_metrics(url, key=METRICS_KEY):
    """Return a function that sums the samples of a name that have the given labels."""
    response = httpx2.get(
        f"{url}/metrics", headers={"Authorization": f"Bearer {key}"}, trust_env=False
    )
    families = text_string_to_metric_families(response.raise_for_status().text)
    samples = [sample for family in families for sample in family.samples]
    assert all(sample.name.startswith("warmloop_") for sample in samples)

    def sum_samples(name, **labels):
        named = (s for s in samples if s.name == f"warmloop_{name}")
        return sum(s.value for s in named if labels.items() <= s.labels.items())

    return sum_samples


def test_api_exposes_deployment_wide_metrics(telemetry):
    url, run = telemetry.stack.apis[0].url, telemetry.run
    wait_until(lambda: scrape_metrics(url)("runs_finished_total", status="completed"))

    sum_samples = scrape_metrics(url, telemetry.stack.admin.key)

    assert (
        sum_samples("calls_total", outcome="answered"),
        sum_samples("calls_total", outcome="rate_limit"),
    ) == (2, 1)
    assert sum_samples("cost_usd_total", model=MODEL) == pytest.approx(run.cost_usd)
    assert (
        sum_samples("tokens_total", kind="cache_read", step="2") == run.usage.cache_read_tokens > 0
    )
    assert sum_samples("tokens_total", kind="output") == run.usage.output_tokens
    assert sum_samples("stalls_total", reason="rate_limit", bucket="input_tokens") == 1
    assert sum_samples("stall_seconds_total") > 0.25
    assert sum_samples("first_text_seconds_bucket", le="0.25") == 0
    assert (
        sum_samples("first_text_seconds_bucket", le="+Inf")
        == sum_samples("first_text_seconds_count")
        == 1
    )
    assert sum_samples("bucket_limit", bucket="input_tokens") == 900_000
    assert (sum_samples("workers"), sum_samples("slots"), sum_samples("runs")) == (1, 1000, 0)


def test_worker_exposes_its_metrics_and_reports_consuming(telemetry):
    sum_samples = scrape_metrics(telemetry.worker_url)
    health = httpx2.get(f"{telemetry.worker_url}/healthz", trust_env=False)

    assert (sum_samples("worker_calls_total"), sum_samples("worker_slots"), health.status_code) == (
        3,
        1000,
        200,
    )
    assert sum_samples("worker_process_resident_memory_bytes") > 0
    wait_until(
        lambda: [w.consuming for w in telemetry.stack.admin.get("/v1/admin/workers").data] == [True]
    )


def test_metrics_key_authorizes_only_metrics(telemetry):
    assert request_status(telemetry.stack.create_client(METRICS_KEY)) == (401, "invalid_key")
    for url in (telemetry.stack.apis[0].url, telemetry.worker_url):
        with pytest.raises(httpx2.HTTPStatusError):
            scrape_metrics(url, telemetry.tenant_env.api.key)


def list_spans(collector):
    exports = (ExportTraceServiceRequest.FromString(call.body) for call in collector.calls)
    return [
        s for e in exports for r in e.resource_spans for scope in r.scope_spans for s in scope.spans
    ]


def test_one_trace_spans_request_celery_task_calls_and_tools(telemetry):
    def get_complete_trace():
        spans = [s for s in list_spans(telemetry.collector) if s.trace_id.hex() == TRACE_ID]
        if len(spans) != 8:
            return None
        return sorted(spans, key=lambda span: span.start_time_unix_nano)

    spans = wait_until(get_complete_trace)

    names = {span.span_id: span.name for span in spans}
    agent, chat = f"invoke_agent {telemetry.tenant_env.agent}", f"chat {MODEL}"
    assert [(names.get(span.parent_span_id), span.name) for span in spans] == [
        (None, "POST /v1/runs"),
        ("POST /v1/runs", "send warmloop"),
        ("send warmloop", "process warmloop"),
        ("process warmloop", agent),
        *[(agent, chat), (agent, chat), (agent, "execute_tool lookup"), (agent, chat)],
    ]
    rejected, last = ({a.key: a.value for a in spans[n].attributes} for n in (4, 7))
    assert rejected["error.type"].string_value == "rate_limit"
    read = last["gen_ai.usage.cache_read.input_tokens"].int_value
    assert (
        last["gen_ai.usage.input_tokens"].int_value > read == telemetry.run.usage.cache_read_tokens
    )
    assert telemetry.tool.calls[0].headers["traceparent"].split("-")[1:3] == [
        TRACE_ID,
        spans[6].span_id.hex(),
    ]


def test_spans_and_logs_contain_no_content_or_secrets(telemetry):
    backend = create_backend_client(telemetry.tenant_env)
    run = telemetry.run
    token = backend.post(f"/v1/runs/{run.id}/token").token
    backend.with_key(None).open_events(run, params={"token": token}).read()
    backend.put("/v1/files/Private.txt?user=ada", text="Private")
    wait_until(
        lambda: any(
            span.name.startswith("PUT /v1/files") for span in list_spans(telemetry.collector)
        )
    )

    logs = "".join(service.output for service in (*telemetry.stack.apis, *telemetry.stack.workers))
    exported = logs.encode() + b"".join(call.body for call in telemetry.collector.calls)

    assert [
        s
        for s in ("Private", token, backend.key, telemetry.tenant_env.model.key)
        if s.encode() in exported
    ] == []
    (completion_log,) = (
        line for line in map(json.loads, logs.splitlines()) if line["message"] == "run completed"
    )
    assert (completion_log["run_id"], completion_log["tenant_id"], completion_log["level"]) == (
        run.id,
        run.tenant_id,
        "INFO",
    )
