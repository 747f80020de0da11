"""What all connections of one front end share, whatever their protocol: admission, the engines, and shutdown."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from whisper_live.audio import to_seconds
from whisper_live.audio.vad import Vad
from whisper_live.engine.client import FROZEN_S, EngineClient, Lease, Vocabularies
from whisper_live.engine.core import Engine
from whisper_live.engine.messages import Catalog
from whisper_live.enrich.speakers.analyser import Analyser
from whisper_live.enrich.translators import Translator, load_translator
from whisper_live.errors import AudioError, BusyError, DeviceLostError, ModelError, OptionError
from whisper_live.runtime.cores import usable_cores
from whisper_live.runtime.link import Link, LocalLink, closed_error
from whisper_live.runtime.memory import return_freed_memory
from whisper_live.runtime.metrics import Collect, Collected, Family
from whisper_live.runtime.shared_memory import SharedAudio
from whisper_live.server.access.keys import read_keys
from whisper_live.server.broadcast.broadcasts import Broadcasts
from whisper_live.server.broadcast.translation import BroadcastTranslator
from whisper_live.server.coordinator import (
    Admit,
    Coordinator,
    CountRequest,
    Crowded,
    Drain,
    Granted,
    Leave,
    Publish,
    SetKeys,
    ToFrontEnd,
)
from whisper_live.server.hooks import call_hook
from whisper_live.server.metrics import Metrics, combine
from whisper_live.server.service.driver import OnShutdown, Shared, Stream
from whisper_live.server.service.vad import VadBatcher
from whisper_live.server.settings import Key, ServerSettings
from whisper_live.session.events import Notice
from whisper_live.session.options import SessionOptions, supported_options

logger = logging.getLogger(__name__)

MAX_PENDING_CONNECTIONS = 1024
_HOOK_THREADS = 32
_WATCH_INTERVAL_S = 0.1
_DELAY_SMOOTHING_S = 2.0
_DELAY_PER_STRETCH_S = 0.02
_MAX_STRETCH = 8.0
IDLE_S = 5.0
"""Once no connection has been open for this long, the memory that earlier ones freed goes back to the system."""
_KEY_REMOVED = "The API key has been removed"

T = TypeVar("T")


class Service:
    """Call `start`, admit connections, and at the end call `drain` and `close`, all on one event loop.

    By default it runs its own engine and coordinator. A front-end process is given links to those of the server.
    """

    def __init__(
        self,
        settings: ServerSettings,
        coordinator: Link | None = None,
        engines: Sequence[Link] = (),
        audio: SharedAudio | None = None,
    ) -> None:
        self.settings = settings
        self.keys = read_keys(settings) if settings.keys is None else settings.keys
        self.metrics = Metrics()
        self.models = Catalog(0, settings.model or "", settings.offered_models(settings.model or ""))
        """The names of the models and, after `start`, what the default one can do."""
        self.vad: Vad
        """Set by `start`."""
        self.translator: Translator | None = None
        self.speakers = Analyser(settings.speaker_model, settings.segmentation_model, usable_cores())
        self.on_crowded: Callable[[str | None], None] = lambda key_name: None
        """Looks for dead peers among the clients of this key, or among all."""
        self._coordinator = coordinator
        vocabularies = Vocabularies()
        self._engines = [
            EngineClient(link, vocabularies, settings.full_window, self.metrics, audio) for link in engines
        ]
        self._own_engine: Engine | None = None
        self._hook_threads = ThreadPoolExecutor(_HOOK_THREADS, thread_name_prefix="hook")
        self._started = asyncio.Event()
        self._draining = False
        self._admissions: set[Admission] = set()
        self._pending = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        self.broadcast_translator: BroadcastTranslator | None = None
        self.broadcasts = Broadcasts(self._publish, settings.cache_path)
        self._subscribers: list[Callable[[dict[str, Any]], None]] = [self.broadcasts.apply]
        self._shared: Shared | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self.metrics.measure_process("front_end" if engines else "server")
        self.metrics.connections_active.set_function(lambda: sum(bool(each.leases) for each in self._admissions))
        if coordinator:
            coordinator.on_message = self._handle

    @property
    def ready(self) -> bool:
        """Whether a balancer should send newcomers here."""
        return self._is_serving and any(not (each.is_frozen or each.model_is_stalled) for each in self._engines)

    @property
    def _is_serving(self) -> bool:
        return self._started.is_set() and not self._draining and not self.failure

    @property
    def failure(self) -> DeviceLostError | None:
        """Once there is one, the process must exit."""
        if self._own_engine:
            return self._own_engine.failure
        return closed_error() if any(engine.link.closed for engine in self._engines) else None

    async def start(self) -> None:
        """Wait until the default model is loaded. Connections that arrive meanwhile wait for this."""
        self._connect()
        if self.settings.speaker_model:
            self.speakers.load()
        if self._own_engine:
            await self._own_engine.start()
        self.vad = await asyncio.to_thread(Vad, usable_cores())
        settings = self.settings
        self.translator = await asyncio.to_thread(
            load_translator, settings.translation_model, settings.translation_url, settings.translation_api_key
        )
        if self.translator:
            self.broadcast_translator = BroadcastTranslator(self.broadcasts, self.translator, self._publish)
            self._subscribers.append(self.broadcast_translator.apply)
        for engine in self._engines:
            self.models = await engine.describe()
        hook = self.settings.hooks.audio_preprocessor
        self._shared = Shared(VadBatcher(self.vad), self.metrics, partial(self.run_hook, hook) if hook else None)
        self._tasks.append(asyncio.create_task(self._watch_event_loop(self._shared)))
        self._started.set()

    async def drain(self) -> None:
        """Refuse newcomers, have each session complete what it has received, and wait at most `drain_s` for them."""
        await self._drain_sessions()
        self.broadcasts.close()  # Not on the parent's order to drain: another front end's speaker may still have text.

    async def _drain_sessions(self) -> None:
        self._draining = True
        self._started.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.drain_s):
                while self._admissions:
                    for admission in self._admissions:
                        for stream in admission.streams:
                            stream.interrupt()
                    await asyncio.sleep(0.05)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._shared:
            self._shared.vad.close()
        self._hook_threads.shutdown(wait=False)
        self.speakers.close()
        if self.translator:
            await self.translator.close()
        if self._own_engine:
            await self._own_engine.close()

    @contextmanager
    def pending_connection(self) -> Iterator[None]:
        """Count a connection for as long as it has not said what it wants."""
        if self._pending >= MAX_PENDING_CONNECTIONS:
            self.metrics.rejected.labels("pending").inc()
            raise BusyError(f"The limit of {MAX_PENDING_CONNECTIONS} pending connections is reached", "pending")
        self._pending += 1
        try:
            yield
        finally:
            self._pending -= 1

    @asynccontextmanager
    async def admit(
        self, model: str | None = None, streams: int = 1, live: bool = True, key: Key | None = None
    ) -> AsyncIterator["Admission"]:
        """Give a connection its place, or raise BusyError. `streams` is how many it means to open at once."""
        with self.pending_connection():
            await self._started.wait()
        if not self._is_serving or self._shared is None:
            self.metrics.rejected.labels("shutdown").inc()
            raise BusyError("The server is shutting down", "shutdown")
        coordinator = self._connect()
        if key and not (key := next((each for each in self.keys if each == key), None)):
            raise OptionError(_KEY_REMOVED)
        self._admissions.add(admission := Admission(self.settings, self._shared, coordinator, key))
        try:
            try:
                await admission.reserve(streams)
                admission.leases[model] = await self._lease(model, streams if live else 0)
            except BusyError as error:
                self.metrics.rejected.labels(error.reason).inc()
                raise
            self.metrics.connections.inc()
            yield admission
        finally:
            self._admissions.remove(admission)
            admission.close()
            if self._idle_timer:
                self._idle_timer.cancel()
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_S, self._return_memory_if_idle)

    def set_keys(self, keys: tuple[Key, ...]) -> None:
        """Replace the keys, and end the sessions of those that are gone or have a new secret."""
        self.keys = keys
        for admission in self._admissions:
            if admission.key and admission.key not in keys:
                admission.revoke()

    async def allow_request(self, address: str) -> bool:
        """Count a request against the whole server's `rate_limit_rpm`. Returns False if it is over the limit."""
        try:
            if self.settings.rate_limit_rpm:
                await self._connect().ask(CountRequest(address), Granted)
        except BusyError:
            return False
        return True

    async def run_hook(self, hook: Callable[..., T], *arguments: Any) -> T:
        """Run the operator's code in threads that nothing else uses, so that a slow hook delays only its own client."""
        return await asyncio.get_running_loop().run_in_executor(self._hook_threads, call_hook, hook, *arguments)

    async def collect_metrics(self) -> list[Family]:
        """The metrics of the whole server."""
        families = (await self._connect().ask(Collect(), Collected)).families
        for engine in self._engines:
            with suppress(DeviceLostError, TimeoutError):
                if not engine.is_frozen:
                    families += await asyncio.wait_for(engine.collect(), FROZEN_S)
        return combine(families)

    def _return_memory_if_idle(self) -> None:
        if not self._admissions:
            return_freed_memory()

    def _publish(self, content: dict[str, Any]) -> None:
        self._connect().send(Publish(content))

    def _connect(self) -> Link:
        """The link to the coordinator. A service on its own creates the coordinator and its engine on first use."""
        if self._coordinator is None:
            self._coordinator, far_end = LocalLink.pair()
            self._coordinator.on_message = self._handle
            Coordinator(self.settings).attach(far_end)
            self._own_engine = engine = Engine(self.settings)
            near_end, far_end = LocalLink.pair()
            engine.attach(far_end)
            vocabularies = Vocabularies(engine.host.vocabularies.__getitem__)
            self._engines = [EngineClient(near_end, vocabularies, self.settings.full_window, self.metrics)]
        return self._coordinator

    async def _lease(self, model: str | None, live_streams: int) -> Lease:
        """Ask the engine on which we have the fewest connections first, but one whose model has stalled last."""
        if not (engines := [engine for engine in self._engines if not engine.is_frozen]):
            raise BusyError("The server's engine does not answer", "frozen")
        *others, last = sorted(engines, key=lambda each: (each.model_is_stalled, each.lease_count, random.random()))
        for engine in others:
            with suppress(BusyError):
                return await engine.open(model, live_streams)
        return await last.open(model, live_streams)

    def _handle(self, message: ToFrontEnd) -> None:
        async def drain(id: int) -> None:
            await self._drain_sessions()
            self._connect().send(Granted(id))

        match message:
            case Collect():
                self._connect().send(Collected(message.id, self.metrics.collect()))
            case Publish():
                for subscriber in self._subscribers:
                    subscriber(message.content)
            case SetKeys():
                self.set_keys(message.keys)
            case Crowded():
                self.on_crowded(message.key_name)
            case Drain():
                self._tasks.append(asyncio.create_task(drain(message.id)))

    async def _watch_event_loop(self, shared: Shared) -> None:
        delay_s = 0.0
        while True:
            due_s = time.monotonic() + _WATCH_INTERVAL_S
            await asyncio.sleep(_WATCH_INTERVAL_S)
            late_s = min(1.0, max(0.0, time.monotonic() - due_s))
            delay_s += _WATCH_INTERVAL_S / _DELAY_SMOOTHING_S * (late_s - delay_s)
            shared.partial_stretch = min(_MAX_STRETCH, max(1.0, delay_s / _DELAY_PER_STRETCH_S))
            self.metrics.loop_delay.set(delay_s)


class Admission:
    """A connection's place on the server. Only its key's limit can refuse a stream that is opened under it."""

    def __init__(self, settings: ServerSettings, shared: Shared, coordinator: Link, key: Key | None) -> None:
        self.key = key
        self.leases: dict[str | None, Lease] = {}
        """By the name of the model that was asked for. Streams that ask for the same one share a lease."""
        self.streams: dict[Stream, Lease] = {}
        self._settings = settings
        self._shared = shared
        self._leasing = asyncio.Lock()
        self._coordinator = coordinator
        self._id = next(coordinator.ids)
        self._reserved_streams = 0
        self._revoked = False

    async def reserve(self, streams: int) -> None:
        """Count this connection, with so many streams, against the limits of the server and of its key."""
        name, limit = (self.key.name, self.key.max_streams) if self.key else (None, None)
        await self._coordinator.ask(Admit(streams, name, limit, id=self._id), Granted)
        self._reserved_streams = streams

    def close(self) -> None:
        for lease in self.leases.values():
            lease.close()
        self._coordinator.send(Leave(self._id))

    def revoke(self) -> None:
        self._revoked = True
        for stream in self.streams:
            stream.fail(OptionError(_KEY_REMOVED))

    @asynccontextmanager
    async def open_stream(
        self, options: SessionOptions, model: str | None = None, on_shutdown: OnShutdown = OnShutdown.FLUSH
    ) -> AsyncIterator[Stream]:
        """Run a session. Its first events are warnings about whatever cannot be done as it asked."""
        try:
            lease = await self._lease(model)
            if self._revoked:
                raise OptionError(_KEY_REMOVED)
            options = self._with_defaults(options)
            opened = lease.opened
            options, notices = supported_options(options, opened.capabilities, opened.model, lease.vocabulary)
            stream = Stream(options, lease, self._shared, on_shutdown, self.key.name if self.key else None)
            for notice in [Notice(lease.opened.warning), *notices] if lease.opened.warning else notices:
                stream.notify(notice)
            self.streams[stream] = lease
            lease.make_room_for(sum(held is lease and each.options.live for each, held in self.streams.items()))
            try:
                yield stream
            finally:
                del self.streams[stream]
                stream.close()
                received_s = to_seconds(stream.received_samples - options.start_sample)
                logger.info("A session ended after %.1f s of audio", received_s)
        except (AudioError, ModelError) as error:
            self._shared.metrics.errors.labels("audio" if isinstance(error, AudioError) else "transcription").inc()
            raise

    def _with_defaults(self, options: SessionOptions) -> SessionOptions:
        languages = self._settings.language
        if options.languages or ((options.language_per_turn or options.detect_language) and len(languages) == 1):
            languages = options.languages
        return replace(options, latency=options.latency or self._settings.latency, languages=languages)

    async def _lease(self, model: str | None) -> Lease:
        async with self._leasing:
            if len(self.streams) >= self._reserved_streams:
                await self.reserve(len(self.streams) + 1)
            if model not in self.leases:
                before = dict(self.leases)
                self.leases[model] = await next(iter(before.values())).client.open(model, 0, admitted=True)
                for name, lease in before.items():
                    if lease not in self.streams.values():
                        self.leases.pop(name).close()
            return self.leases[model]
