"""The engine's Prometheus metrics, and the form in which metrics travel between processes."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from whisper_live.whisper.recognizer import Priority

_SECONDS = 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32


class Family(NamedTuple):
    """The current values of one metric."""

    name: str
    documentation: str
    type: str
    samples: list[tuple[str, dict[str, str], float]]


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

    def collect(self) -> list[Family]:
        return [
            Family(each.name, each.documentation, each.type, [(s.name, s.labels, s.value) for s in each.samples])
            for each in self.registry.collect()
        ]


class PassMetrics(Registry):
    """What an engine's client counts."""

    def __init__(self) -> None:
        super().__init__()
        self.window_seconds = self.counter("window_seconds", "Audio and padding encoded", "model", "priority")
        self.passes = self.counter("passes", "Passes of the model, by how they ended", "priority", "outcome")
        for priority in Priority:
            self.passes.labels(priority.name.lower(), "failed")  # From 0, so that the first one is an increase.
        self.transcription_latency = self.histogram("transcription_latency_seconds", "The model's time for one pass")
        self.queue_wait = self.histogram("queue_wait_seconds", "The wait for the model", "priority")
        self.lag = self.histogram("lag_seconds", "From asking for a pass to having its text", "priority")


class EngineMetrics(Registry):
    def __init__(self) -> None:
        super().__init__()
        self.busy_seconds = self.counter("busy_seconds", "Time during which a context had work, summed over contexts")
        self.batch_size = self.histogram("batch_size", "Passes in one model call", buckets=(2**n for n in range(8)))

        self.load = self.gauge("load", "The lag of finals over --max_lag. Above 1, newcomers are told to wait")
        self.capacity_used = self.gauge("capacity_used", "The busiest model's share of its capacity. At 1 it is full")
        self.load_level = self.gauge(
            "load_level", "How much accuracy the busiest model gives up for load, from 0 (none)"
        )
        self.stream_capacity = self.gauge("stream_capacity", "Live streams that the default model is expected to hold")

        self.models_loaded = self.gauge("models_loaded", "Loaded copies of models")
        self.contexts = self.gauge("contexts", "Execution contexts of all loaded models")
        self.contexts_in_use = self.gauge("contexts_in_use", "Contexts that are leased")
        self.context_wait = self.gauge("context_wait_seconds", "Time spent waiting for a context of the loaded models")
