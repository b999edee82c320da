"""Prometheus text exposition, and authorization of metrics requests."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from app.core.settings import Settings


@dataclass(frozen=True)
class _PrefixedCollector:
    prefix: str
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        for family in self.families:
            prefixed = Metric(self.prefix + family.name, family.documentation, family.type)
            prefixed.samples = [
                sample._replace(name=self.prefix + sample.name) for sample in family.samples
            ]
            yield prefixed


def render_metrics(prefix: str, families: Iterable[Metric]) -> bytes:
    return generate_latest(_PrefixedCollector(prefix, families))


def build_gauge(name: str, description: str, values: Mapping[Any, float], *labels: str) -> Metric:
    family = GaugeMetricFamily(name, description, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


def is_metrics_credential(credential: str, settings: Settings) -> bool:
    keys = (key.get_secret_value() for key in (settings.admin_key, settings.metrics_key) if key)
    encoded_credential = credential.encode(errors="replace")
    return any(secrets.compare_digest(encoded_credential, key.encode()) for key in keys)
