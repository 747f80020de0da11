"""What all connections share, whatever their protocol: the models, admission and shutdown."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from whisper_live.audio import to_seconds
from whisper_live.audio.vad import Vad
from whisper_live.engine.scheduler import Observer
from whisper_live.errors import AudioError, DeviceLostError, ModelError, WhisperLiveError
from whisper_live.server.driver import OnShutdown, Shared, Stream
from whisper_live.server.host import ModelHost
from whisper_live.server.load import SAMPLE_INTERVAL_S, LoadMonitor
from whisper_live.server.metrics import Metrics
from whisper_live.server.settings import ServerSettings
from whisper_live.server.vad import VadBatcher
from whisper_live.session.events import Notice
from whisper_live.session.fit import fit
from whisper_live.session.options import SessionOptions
from whisper_live.whisper.recognizer import Priority

logger = logging.getLogger(__name__)

MAX_PENDING_CONNECTIONS = 1024


class BusyError(WhisperLiveError):
    """A newcomer is refused for now, and may try again here or at another replica."""


class Service(Observer):
    """Call `start`, open streams, and at the end call `drain` and `close`, all on one event loop."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.metrics = metrics = Metrics()
        self.models = ModelHost(settings, self)
        self.failure: DeviceLostError | None = None
        """Once set, the process must exit."""
        self._load = LoadMonitor()
        self._started = asyncio.Event()
        self._draining = False
        self._streams: set[Stream] = set()
        self._admitted = self._pending = 0
        self._shared: Shared | None = None
        self._sampling: asyncio.Task[None] | None = None
        metrics.connections_active.set_function(lambda: self._admitted)
        metrics.load.set_function(lambda: self.load)
        metrics.load_level.set_function(lambda: self._load.level)
        metrics.models_loaded.set_function(lambda: len(self.models.loaded()))
        metrics.contexts.set_function(lambda: sum(pool.size for pool in self.models.loaded()))
        metrics.contexts_in_use.set_function(lambda: sum(pool.in_use for pool in self.models.loaded()))
        metrics.context_wait.set_function(lambda: sum(pool.waited_s for pool in self.models.loaded()))

    @property
    def ready(self) -> bool:
        return self._started.is_set() and not self._draining and not self.failure

    @property
    def load(self) -> float:
        """Above 1, newcomers are refused."""
        return self._load.final_lag_s / self.settings.max_lag

    async def start(self) -> None:
        """Load the default model. Streams that are opened meanwhile wait for this."""
        capabilities = await self.models.start()
        vad = VadBatcher(await asyncio.to_thread(Vad))
        self._shared = Shared(vad, self._load, self.metrics, self.settings.hooks.audio_preprocessor)
        self._sampling = asyncio.create_task(self._sample_load())
        self._started.set()
        sharing = "shared" if self.settings.single_model else "one copy for each connection"
        logger.info(
            "Backend %s on %s, model %s (%s)", capabilities.backend, capabilities.device, self.models.default, sharing
        )

    async def drain(self) -> None:
        """Refuse newcomers, have each session complete what it has heard, and wait for them for `drain_s`."""
        self._draining = True
        self._started.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.drain_s):
                while self._admitted:
                    for stream in self._streams:
                        stream.interrupt()
                    await asyncio.sleep(0.05)

    async def close(self) -> None:
        if self._sampling:
            self._sampling.cancel()
        if self._shared:
            self._shared.vad.close()
        await self.models.close()

    @contextmanager
    def pending_connection(self) -> Iterator[None]:
        """Count a connection for as long as it has not said what it wants."""
        if self._pending >= MAX_PENDING_CONNECTIONS:
            raise self._refusal("pending", f"The limit of {MAX_PENDING_CONNECTIONS} pending connections is reached")
        self._pending += 1
        try:
            yield
        finally:
            self._pending -= 1

    @asynccontextmanager
    async def open_stream(
        self, options: SessionOptions, model: str | None = None, on_shutdown: OnShutdown = OnShutdown.FLUSH
    ) -> AsyncIterator[Stream]:
        """Admit a session, or raise BusyError. What cannot be done as asked comes as its first events."""
        with self.pending_connection():
            await self._started.wait()
        shared = self._admit()
        self._admitted += 1
        self.metrics.connections.inc()
        try:
            async with self.models.lease(model) as lease:
                options = replace(options, latency=options.latency or self.settings.latency)
                options, notices = fit(options, lease.recognizer.capabilities, lease.name)
                stream = Stream(options, lease.recognizer, lease.name, shared, on_shutdown)
                for notice in [Notice(lease.warning), *notices] if lease.warning else notices:
                    stream.notify(notice)
                self._streams.add(stream)
                try:
                    yield stream
                finally:
                    self._streams.remove(stream)
                    stream.close()
                    heard_s = to_seconds(stream.received_samples - options.start_sample)
                    logger.info("A session ended after %.1f s of audio; %d go on", heard_s, len(self._streams))
        except (AudioError, ModelError) as error:
            self.metrics.errors.labels("audio" if isinstance(error, AudioError) else "transcription").inc()
            raise
        finally:
            self._admitted -= 1

    def batch(self, size: int) -> None:
        self.metrics.batch_size.observe(size)

    def finished(self, priority: Priority, waited_s: float, ran_s: float) -> None:
        self.metrics.transcription_latency.observe(ran_s)
        self.metrics.queue_wait.labels(priority.name.lower()).observe(waited_s)
        self.metrics.lag.labels(priority.name.lower()).observe(waited_s + ran_s)

    def device_lost(self, error: DeviceLostError) -> None:
        self.failure = error

    def _admit(self) -> Shared:
        if not self.ready or self._shared is None:
            raise self._refusal("shutdown", "The server is shutting down")
        if self._admitted >= (limit := self.settings.max_clients or self._admitted + 1):
            raise self._refusal("full", f"The limit of {limit} clients is reached")
        if self.load > 1:
            raise self._refusal("overloaded", "The server has all the speech that it can keep up with")
        return self._shared

    def _refusal(self, reason: str, message: str) -> BusyError:
        self.metrics.rejected.labels(reason).inc()
        return BusyError(message)

    async def _sample_load(self) -> None:
        while True:
            await asyncio.sleep(SAMPLE_INTERVAL_S)
            self._load.sample((entry for stream in self._streams for entry in stream.unanswered()), time.monotonic())
