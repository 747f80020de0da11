"""Which connections a front end takes on, and what each of them holds."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from whisper_live.audio import to_seconds
from whisper_live.engine.client import Reservation
from whisper_live.errors import BusyError, OptionError
from whisper_live.runtime.link import Link
from whisper_live.runtime.memory import return_freed_memory
from whisper_live.runtime.process import POLL_S
from whisper_live.server.access.keys import read_keys
from whisper_live.server.coordinator import Admit, Granted, Leave
from whisper_live.server.metrics import Metrics
from whisper_live.server.service.driver import OnShutdown, Shared, Stream
from whisper_live.server.service.engines import Engines
from whisper_live.server.settings import Key, ServerSettings
from whisper_live.session.events import Notice
from whisper_live.session.options import SessionOptions, supported_options

logger = logging.getLogger(__name__)

MAX_PENDING_CONNECTIONS = 1024
"""The most connections that may wait for the model to load, or have yet to say what they want."""
IDLE_S = 5.0
"""Once no connection has been open for this long, the memory that earlier ones freed goes back to the system."""
_KEY_REMOVED = "The API key has been removed"


class Admissions:
    """A front end's admitted connections. Newcomers wait until `open`, and are refused after `drain`."""

    def __init__(self, settings: ServerSettings, metrics: Metrics, coordinator: Link, engines: Engines) -> None:
        self.keys = read_keys(settings) if settings.keys is None else settings.keys
        self._settings = settings
        self._metrics = metrics
        self._coordinator = coordinator
        self._engines = engines
        self._shared: Shared | None = None
        self._started = asyncio.Event()
        self._draining = False
        self._admitted: set[Admission] = set()
        self._pending = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        metrics.connections_active.set_function(lambda: sum(bool(each.reservations) for each in self._admitted))

    @property
    def is_open(self) -> bool:
        return self._started.is_set() and not self._draining and not self._engines.failure

    def open(self, shared: Shared) -> None:
        self._shared = shared
        self._started.set()

    async def drain(self) -> None:
        """Refuse newcomers, have each session complete what it has received, and wait at most `drain_s` for them."""
        self._draining = True
        self._started.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_s):
                while self._admitted:
                    for admission in self._admitted:
                        for stream in admission.streams:
                            stream.interrupt()
                    await asyncio.sleep(POLL_S)

    def close(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()

    @contextmanager
    def pending(self) -> Iterator[None]:
        """Count a connection for as long as it has not said what it wants."""
        if self._pending >= MAX_PENDING_CONNECTIONS:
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
        with self.pending():
            await self._started.wait()
        if not self.is_open or self._shared is None:
            raise BusyError("The server is shutting down", "shutdown")
        if key and not (key := next((each for each in self.keys if each == key), None)):
            raise OptionError(_KEY_REMOVED)
        self._admitted.add(admission := Admission(self._settings, self._shared, self._coordinator, key))
        try:
            await admission.count_streams(streams)
            admission.reservations[model] = await self._engines.reserve(model, streams if live else 0)
            self._metrics.connections.inc()
            yield admission
        finally:
            self._admitted.remove(admission)
            admission.close()
            if self._idle_timer:
                self._idle_timer.cancel()
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_S, self._return_memory_if_idle)

    def set_keys(self, keys: tuple[Key, ...]) -> None:
        """Replace the keys, and end the sessions of those that are gone or have a new secret."""
        self.keys = keys
        for admission in self._admitted:
            if admission.key and admission.key not in keys:
                admission.revoke()

    def _return_memory_if_idle(self) -> None:
        if not self._admitted:
            return_freed_memory()


class Admission:
    """A connection's place on the server. Only its key's limit can refuse a stream that is opened under it."""

    def __init__(self, settings: ServerSettings, shared: Shared, coordinator: Link, key: Key | None) -> None:
        self.key = key
        self.reservations: dict[str | None, Reservation] = {}
        """By the name of the model that was asked for. Streams that ask for the same one share a reservation."""
        self.streams: dict[Stream, Reservation] = {}
        self._settings = settings
        self._shared = shared
        self._reserving = asyncio.Lock()
        self._coordinator = coordinator
        self._id = next(coordinator.ids)
        self._counted_streams = 0
        self._revoked = False

    async def count_streams(self, streams: int) -> None:
        """Count this connection, with so many streams, against the limits of the server and of its key."""
        name, limit = (self.key.name, self.key.max_streams) if self.key else (None, None)
        await self._coordinator.ask(Admit(streams, name, limit, id=self._id), Granted)
        self._counted_streams = streams

    def close(self) -> None:
        for reservation in self.reservations.values():
            reservation.close()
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
        reservation = await self._reserve(model)
        if self._revoked:
            raise OptionError(_KEY_REMOVED)
        opened = reservation.opened
        options, notices = supported_options(self._with_defaults(options), reservation.family, opened.model)
        stream = Stream(options, reservation, self._shared, on_shutdown, self.key.name if self.key else None)
        for notice in [Notice(opened.warning), *notices] if opened.warning else notices:
            stream.notify(notice)
        self.streams[stream] = reservation
        reservation.make_room_for(sum(held is reservation and each.options.live for each, held in self.streams.items()))
        try:
            yield stream
        finally:
            del self.streams[stream]
            stream.close()
            received_s = to_seconds(stream.received_samples - options.start_sample)
            logger.info("A session ended after %.1f s of audio", received_s)

    def _with_defaults(self, options: SessionOptions) -> SessionOptions:
        languages = self._settings.language
        if options.languages or ((options.language_per_turn or options.detect_language) and len(languages) == 1):
            languages = options.languages
        return replace(options, latency=options.latency or self._settings.latency, languages=languages)

    async def _reserve(self, model: str | None) -> Reservation:
        async with self._reserving:
            if len(self.streams) >= self._counted_streams:
                await self.count_streams(len(self.streams) + 1)
            if model not in self.reservations:
                before = dict(self.reservations)
                self.reservations[model] = await next(iter(before.values())).client.open(model, 0, admitted=True)
                for name, reservation in before.items():
                    if reservation not in self.streams.values():
                        self.reservations.pop(name).close()
            return self.reservations[model]
