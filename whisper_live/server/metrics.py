"""A front end's Prometheus metrics, and how those of all processes are combined for /metrics."""

from collections.abc import Callable, Iterable
from statistics import fmean
from types import SimpleNamespace
from typing import cast

from prometheus_client import CollectorRegistry, Metric, generate_latest

from whisper_live import __version__
from whisper_live.engine.metrics import PassMetrics
from whisper_live.runtime.metrics import MetricFamily
from whisper_live.server.settings import Key

PRODUCT = "whisper-live-server"
"""The name by which /health, /metrics and the log identify this server."""
_NOT_SUMMED: dict[str, Callable[[list[float]], float]] = {
    "whisperlive_build_info": max,
    "whisperlive_capacity_used": fmean,
    "whisperlive_load": max,
    "whisperlive_load_level": max,
    "whisperlive_event_loop_delay_seconds": max,
    "process_start_time_seconds": min,
}


class Metrics(PassMetrics):
    def __init__(self) -> None:
        super().__init__()
        self.gauge("build_info", "Always 1", "product", "version").labels(PRODUCT, __version__).set(1)
        self.connections = self.counter("connections", "Connections admitted")
        self.connections_active = self.gauge("connections_active", "Open connections")
        self.rejected = self.counter("connections_rejected", "Connections refused", "reason")
        self.audio_seconds = self.counter("audio_processed_seconds", "Audio received")
        self.key_audio_seconds = self.counter("key_audio_seconds", "Audio received, by the name of the API key", "key")
        self.segments = self.counter("segments_emitted", "Partial and completed segments", "completed")
        self.rest_requests = self.counter("rest_requests", "Requests to the HTTP API", "endpoint", "status")
        self.errors = self.counter("errors", "Sessions ended by an error", "type")
        for kind in "audio", "transcription", "hook", "internal":
            self.errors.labels(kind)  # Prometheus sees no increase in a series that begins at 1.
        self.loop_delay = self.gauge("event_loop_delay_seconds", "How late the busiest front end runs its timers")


def combine(families: Iterable[MetricFamily]) -> list[MetricFamily]:
    """Merge the families that have one name, as if a single process had counted them."""
    found: dict[str, tuple[MetricFamily, dict[tuple[str, tuple[tuple[str, str], ...]], list[float]]]] = {}
    for family in families:
        _, samples = found.setdefault(family.name, (family, {}))
        for name, labels, value in family.samples:
            samples.setdefault((name, tuple(sorted(labels.items()))), []).append(value)

    def total(name: str, values: list[float]) -> float:
        return min(values) if name.endswith("_created") else _NOT_SUMMED.get(name, sum)(values)

    return [
        family._replace(
            samples=[(name, dict(labels), total(name, values)) for (name, labels), values in samples.items()]
        )
        for family, samples in found.values()
    ]


def visible_to(reader: Key | None, families: list[MetricFamily]) -> list[MetricFamily]:
    """Leave out the samples that name another API key, unless the reader's key may see them all."""
    if reader and reader.sees_all_keys:
        return families
    visible = (None, reader and reader.name)
    return [
        family._replace(samples=[sample for sample in family.samples if sample[1].get("key") in visible])
        for family in families
    ]


def exposition(families: Iterable[MetricFamily]) -> bytes:
    """Prometheus's text format."""
    metrics = []
    for family in families:
        metrics.append(Metric(family.name, family.documentation, family.type))
        for sample in family.samples:
            metrics[-1].add_sample(*sample)
    return generate_latest(cast(CollectorRegistry, SimpleNamespace(collect=lambda: metrics)))
