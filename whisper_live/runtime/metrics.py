"""Prometheus metrics, and the form in which they travel between processes."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from whisper_live.runtime.link import Answer, Question

_SECONDS = 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32
"""The default buckets of a histogram."""


class MetricFamily(NamedTuple):
    """The current values of one metric."""

    name: str
    documentation: str
    type: str
    samples: list[tuple[str, dict[str, str], float]]


class Collect(Question):
    """Answered by Collected."""


class Collected(Answer):
    families: list[MetricFamily]


class Registry:
    """A set of metrics of its own, so that one process can hold several servers."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"whisperlive_{name}", meaning, labels, registry=self.registry)

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"whisperlive_{name}", meaning, labels, registry=self.registry)

    def histogram(self, name: str, meaning: str, *labels: str, buckets: Iterable[float] = _SECONDS) -> Histogram:
        return Histogram(f"whisperlive_{name}", meaning, labels, registry=self.registry, buckets=tuple(buckets))

    def measure_process(self, role: str) -> None:
        """Add this process's CPU time and memory. One registry in each process does, and is read on the event loop."""
        ProcessCollector(registry=self.registry)
        cpu = self.gauge("cpu_seconds", "CPU time of the running processes", "process", "thread")
        cpu.labels(role, "event_loop").set_function(time.thread_time)
        cpu.labels(role, "others").set_function(lambda: time.process_time() - time.thread_time())

    def collect(self) -> list[MetricFamily]:
        return [
            MetricFamily(each.name, each.documentation, each.type, [(s.name, s.labels, s.value) for s in each.samples])
            for each in self.registry.collect()
        ]
