"""The engine's Prometheus metrics, and those of its client."""

from whisper_live.recognition.requests import Priority
from whisper_live.recognition.rules import Rule, Rules
from whisper_live.runtime.metrics import Registry


class PassMetrics(Registry):
    """What an engine's client counts."""

    def __init__(self) -> None:
        super().__init__()
        self.window_seconds = self.counter("window_seconds", "Audio and padding encoded", "model", "priority")
        self.passes = self.counter("passes", "Passes of the model, by how they ended", "priority", "outcome")
        for priority in Priority:
            self.passes.labels(priority.name.lower(), "failed")  # From 0, so that the first one is an increase.
        fired = self.counter("rules_fired", "Checks, retries and filters that took effect", "rule")
        counters = {rule: fired.labels(rule) for rule in Rule}
        self.rules = Rules(count=lambda rule: counters[rule].inc())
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

        self.cache_hits = self.counter("cache_hits", "Pages of the encoder's past that were used again", "model")
        self.cache_misses = self.counter("cache_misses", "Pages of live windows that had to be encoded", "model")
        self.cache_evictions = self.counter("cache_evictions", "Pages that were taken back to make room", "model")
        self.cache_used = self.gauge("cache_used_pages", "Pages that hold a stream's past", "model")
        self.cache_size = self.gauge("cache_size_pages", "Pages that the cache may hold", "model")

        self.models_loaded = self.gauge("models_loaded", "Loaded copies of models")
        self.contexts = self.gauge("contexts", "Execution contexts of all loaded models")
        self.contexts_in_use = self.gauge("contexts_in_use", "Contexts that are leased")
        self.context_wait = self.gauge("context_wait_seconds", "How long jobs have waited for a context, in all")
