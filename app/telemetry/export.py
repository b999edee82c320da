"""Exports spans over OTLP/HTTP. The SDK reads the standard `OTEL_*` variables."""

import os

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


class _UrlRedactingProcessor(SpanProcessor):
    """Queries contain tokens and search terms, and paths contain file names. The route is kept."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        for name in {"url.query", "url.path"} & set(span.attributes or ()):
            span.set_attribute(name, "REDACTED")


def build_tracer_provider(service_name: str) -> TracerProvider:
    name = os.environ.get("OTEL_SERVICE_NAME") or service_name
    provider = TracerProvider(resource=Resource.create({SERVICE_NAME: name}))
    provider.add_span_processor(_UrlRedactingProcessor())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
