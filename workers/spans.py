"""Tracing spans for runs, model calls and tool calls, per the OpenTelemetry GenAI conventions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from opentelemetry.trace import Span, SpanKind

from app.billing.models import CostRecord
from app.providers.reply import Reply
from app.providers.route import Route
from app.runs.state import RunState, ToolCallState
from app.telemetry import traces

_PROVIDERS = {"anthropic": "anthropic", "bedrock": "aws.bedrock"}


@contextmanager
def start_run_span(run: RunState) -> Iterator[None]:
    """The span lasts as long as this worker's lease on `run`."""
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": run.agent,
        "gen_ai.agent.version": str(run.agent_version),
        "gen_ai.conversation.id": run.session_id,
        "warmloop.run.id": run.id,
        "warmloop.tenant.id": run.tenant_id,
    }
    name = f"invoke_agent {run.agent}"
    with traces.start_dequeue_span(run.traceparent), traces.start_span(name, attributes) as span:
        yield
        span.set_attribute("warmloop.run.status", run.status)
        if run.error:
            traces.mark_failed(span, run.error.code)


@contextmanager
def start_call_span(route: Route, record: CostRecord, reply: Reply) -> Iterator[None]:
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS[route.account.kind],
        "gen_ai.request.model": route.model,
        "warmloop.account.id": route.account.id,
        "warmloop.call.purpose": record.purpose,
        "warmloop.step": record.step,
    }
    with traces.start_span(f"chat {route.model}", attributes, SpanKind.CLIENT) as span:
        try:
            yield
        finally:
            if span.is_recording():
                _set_reply_attributes(span, record, reply)


def start_tool_span(tool_call: ToolCallState) -> AbstractContextManager[Span]:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool_call.name,
        "gen_ai.tool.call.id": tool_call.id,
    }
    return traces.start_span(f"execute_tool {tool_call.name}", attributes)


def _set_reply_attributes(span: Span, record: CostRecord, reply: Reply) -> None:
    tokens = record.tokens
    span.set_attributes(
        {
            "gen_ai.usage.input_tokens": tokens.prompt,  # Here, cached tokens count as input.
            "gen_ai.usage.cache_read.input_tokens": tokens.cache_read,
            "gen_ai.usage.cache_creation.input_tokens": tokens.cache_write,
            "gen_ai.usage.output_tokens": tokens.output,
            "warmloop.cost_usd": float(record.cost_usd),
        }
    )
    if not reply.is_complete:
        traces.mark_failed(span, record.outcome)
        return
    span.set_attribute("gen_ai.response.id", reply.id or "")
    span.set_attribute("gen_ai.response.model", reply.model or record.model)
    span.set_attribute("gen_ai.response.finish_reasons", [record.outcome])
