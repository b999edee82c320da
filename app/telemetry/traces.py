"""OpenTelemetry spans in the GenAI conventions. Disabled unless an OTLP endpoint is set.

A run's row stores its trace context, so the trace continues in the worker that claims the run,
whether through a Celery message or the sweep.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_NOOP_SPAN = nullcontext(INVALID_SPAN)
_CELERY_ATTRIBUTES = {"messaging.system": "celery", "messaging.destination.name": "warmloop"}

_is_enabled = False
_tracer = trace.get_tracer("warmloop")
_propagator = TraceContextTextMapPropagator()


def configure(service_name: str) -> None:
    global _is_enabled
    _is_enabled = any(map(os.environ.get, _ENDPOINT_VARIABLES))
    if _is_enabled:
        from app.telemetry.export import build_tracer_provider  # It is slow to import.

        trace.set_tracer_provider(build_tracer_provider(service_name))


def start_span(
    name: str,
    attributes: Mapping[str, Any],
    kind: SpanKind = SpanKind.INTERNAL,
    parent: Context | None = None,
) -> AbstractContextManager[Span]:
    return _start_recorded_span(name, attributes, kind, parent) if _is_enabled else _NOOP_SPAN


@contextmanager
def _start_recorded_span(
    name: str, attributes: Mapping[str, Any], kind: SpanKind, parent: Context | None
) -> Iterator[Span]:
    non_null_attributes = {key: value for key, value in attributes.items() if value is not None}
    # Exception messages may contain content, and some exceptions only signal a suspension.
    with _tracer.start_as_current_span(
        name,
        parent,
        kind,
        non_null_attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        yield current


def mark_failed(span: Span, code: str) -> None:
    span.set_attribute("error.type", code)
    span.set_status(StatusCode.ERROR)


def start_enqueue_span(run_id: str) -> AbstractContextManager[Span]:
    attributes = {"messaging.operation.type": "send", "warmloop.run.id": run_id}
    return start_span("send warmloop", _CELERY_ATTRIBUTES | attributes, SpanKind.PRODUCER)


def start_dequeue_span(traceparent: str | None) -> AbstractContextManager[Span]:
    parent = _propagator.extract({"traceparent": traceparent}) if traceparent else None
    attributes = {"messaging.operation.type": "process"}
    return start_span(
        "process warmloop", _CELERY_ATTRIBUTES | attributes, SpanKind.CONSUMER, parent
    )


def get_trace_headers() -> dict[str, str]:
    """Return the W3C trace context headers of the current span."""
    carrier: dict[str, str] = {}
    if _is_enabled:
        _propagator.inject(carrier)
    return carrier
