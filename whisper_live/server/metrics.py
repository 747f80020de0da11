"""What /metrics shows."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32


class Metrics:
    """One server's own registry, so that a process can hold several."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"whisperlive_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"whisperlive_{name}", meaning, registry=registry)

        def histogram(name: str, meaning: str, *labels: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
            return Histogram(f"whisperlive_{name}", meaning, labels, registry=registry, buckets=buckets)

        self.connections = counter("connections", "Sessions admitted")
        self.connections_active = gauge("connections_active", "Open sessions")
        self.rejected = counter("connections_rejected", "Connections refused", "reason")
        self.audio_seconds = counter("audio_processed_seconds", "Audio received")
        self.segments = counter("segments_emitted", "Partial and completed segments", "completed")
        self.rest_requests = counter("rest_requests", "Requests to the HTTP API", "endpoint", "status")
        self.errors = counter("errors", "Sessions ended by an error", "type")

        self.transcription_latency = histogram("transcription_latency_seconds", "The model's time for one pass")
        self.queue_wait = histogram("queue_wait_seconds", "The wait for the model", "priority")
        self.lag = histogram("lag_seconds", "From asking for a pass to having its text", "priority")
        self.batch_size = histogram("batch_size", "Passes in one model call", buckets=(1, 2, 4, 8, 16, 32, 64, 128))
        self.load = gauge("load", "The lag of finals over --max_lag. Above 1, newcomers are told to wait")
        self.load_level = gauge("load_level", "How much accuracy is given up for load, from 0 (none)")

        self.models_loaded = gauge("models_loaded", "Loaded copies of models")
        self.contexts = gauge("contexts", "Execution contexts of all loaded models")
        self.contexts_in_use = gauge("contexts_in_use", "Contexts that are leased")
        self.context_wait = gauge("context_wait_seconds", "Time spent waiting for a context of the loaded models")
