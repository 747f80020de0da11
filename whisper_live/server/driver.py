"""The one driver that runs a session, for every protocol."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from whisper_live.audio import SAMPLE_RATE, Samples, to_samples, to_seconds
from whisper_live.audio.vad import VadStream
from whisper_live.decoding.recognizer import Pending, Priority, Recognizer, Request
from whisper_live.errors import ModelError
from whisper_live.server.load import LoadMonitor
from whisper_live.server.metrics import Metrics
from whisper_live.server.vad import VadBatcher
from whisper_live.streaming.events import Event, Final, Notice, Partial, Progress
from whisper_live.streaming.options import SessionOptions
from whisper_live.streaming.session import Session

MAX_UNREAD_EVENTS = 256
"""Past this, a client that does not read is not read from."""
_PIECE_SAMPLES = to_samples(2)
"""A long frame is scored in pieces, so that other sessions' audio gets in between."""
_PAUSE_WAIT_S = 3.0


class OnShutdown(Enum):
    FLUSH = auto()
    """Complete what has been heard."""
    RESUME = auto()
    """The same, but rather than cut into a word, leave the last utterance for the client to send again."""
    FINISH = auto()
    """Go on for as long as the server waits. For uploads, which have no second chance."""


@dataclass(frozen=True, slots=True)
class Shared:
    """What all streams use."""

    vad: VadBatcher
    load: LoadMonitor
    metrics: Metrics
    preprocess: Callable[[Samples, int], Samples] | None = None


class Stream:
    """A running session. One task feeds it, and another iterates over it, getting lists of events.

    The iteration ends when all is final after `end`, or after `interrupt`. It raises ModelError if the model failed.
    """

    def __init__(
        self, options: SessionOptions, recognizer: Recognizer, model: str, shared: Shared, on_shutdown: OnShutdown
    ) -> None:
        self.options = options
        self.model = model
        self.traits = recognizer.traits
        self.interrupted = False
        """Whether the server, not the client, ended the input."""
        self._session = Session(options, recognizer.traits)
        self._recognizer = recognizer
        self._shared = shared
        self._on_shutdown = on_shutdown
        self._loop = asyncio.get_running_loop()
        self._vad = VadStream()
        self._running: dict[Request, Pending] = {}
        self._unread: list[Event] = []
        self._changed = asyncio.Event()
        self._tick: asyncio.TimerHandle | None = None
        self._leaving: asyncio.TimerHandle | None = None
        self._ended = self._closed = False
        self._error: ModelError | None = None

    @property
    def received_samples(self) -> int:
        return self._session.received_samples

    async def feed(self, samples: Samples) -> None:
        """Returns when there is room for more. After the end of the input, audio is ignored."""
        if self._shared.preprocess and len(samples):
            samples = await asyncio.to_thread(self._shared.preprocess, samples, SAMPLE_RATE)
        for at in range(0, len(samples), _PIECE_SAMPLES):
            piece = samples[at : at + _PIECE_SAMPLES]
            probabilities = await self._shared.vad.score(self._vad, piece)
            if self._ended:
                return
            self._session.feed(piece, probabilities, time.monotonic())
            self._shared.metrics.audio_seconds.inc(to_seconds(len(piece)))
            if self._leaving and self._session.between_words:
                self._leave()
            self._advance()
            await self._room()
        self._session.listening(time.monotonic())
        self._arm_tick()

    async def flush(self) -> None:
        """Complete the text so far. A Flushed event follows it."""
        if not self._ended:
            self._session.flush()
            self._advance()
            await self._room()

    def end(self) -> None:
        if not self._ended:
            self._ended = True
            self._session.end()
            self._advance()

    def notify(self, notice: Notice) -> None:
        self._unread.append(notice)
        self._changed.set()

    def interrupt(self) -> None:
        """The server is going away: end the input at the next gap between words."""
        if self._on_shutdown is not OnShutdown.FINISH and not self._leaving:
            self._leaving = self._loop.call_later(_PAUSE_WAIT_S * (not self._session.between_words), self._leave)

    def unanswered(self) -> Iterator[tuple[Priority, float]]:
        return ((request.priority, pending.since) for request, pending in self._running.items())

    def close(self) -> None:
        self._ended = self._closed = True
        for cancellable in (self._tick, self._leaving, *self._running.values()):
            if cancellable:
                cancellable.cancel()
        self._running.clear()
        self._changed.set()

    async def __aiter__(self) -> AsyncIterator[list[Event]]:
        while True:
            if self._unread:
                events, self._unread = self._unread, []
                self._changed.set()
                yield events
            elif self._error:
                raise self._error
            elif self._closed or self._session.done:
                return
            else:
                await self._change()

    async def _room(self) -> None:
        while not self._ended and (self._session.full or len(self._unread) > MAX_UNREAD_EVENTS):
            await self._change()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _leave(self) -> None:
        if not self._ended:
            self.interrupted = self._ended = True
            suspend = self._on_shutdown is OnShutdown.RESUME and not self._session.between_words
            (self._session.suspend if suspend else self._session.end)()
            self._advance()

    def _advance(self) -> None:
        """Bring the recognizer and the reader up to date with the session."""
        if self._closed:
            return
        for request, pending in self._running.items():
            if not pending.started:
                self._session.refresh(request)
        wanted = self._session.requests(self._shared.load.level)
        partial_since = None
        for request in [request for request in self._running if request not in wanted]:
            pending = self._running.pop(request)
            pending.cancel()
            partial_since = pending.since if request.priority is Priority.PARTIAL else None
        for request in wanted:
            if request not in self._running:
                since = partial_since if request.priority is Priority.PARTIAL else None
                self._running[request] = pending = self._recognizer.submit(request, since)
                pending.add_done_callback(partial(self._answered_in_thread, request))
        for event in self._session.events():
            self._publish(event)
        self._changed.set()

    def _publish(self, event: Event) -> None:
        if isinstance(event, Partial | Final):
            self._shared.metrics.segments.labels(str(isinstance(event, Final)).lower()).inc()
        if self._unread and isinstance(event, Partial | Progress) and type(self._unread[-1]) is type(event):
            self._unread.pop()  # Only the newest is worth sending.
        self._unread.append(event)

    def _answered_in_thread(self, request: Request, pending: object) -> None:
        if isinstance(pending, Pending) and not pending.cancelled():
            with suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self._answered, request)

    def _answered(self, request: Request) -> None:
        if (pending := self._running.pop(request, None)) is None:
            return
        try:
            if (error := pending.exception()) is None:
                self._session.resolve(request, pending.result())
            elif not self._session.fail(request):
                raise error
            self._advance()
        except Exception as error:  # Nobody awaits a callback: without this the client would wait for ever.
            self._error = error if isinstance(error, ModelError) else ModelError(f"the session failed: {error!r}")
            self.close()

    def _arm_tick(self) -> None:
        # One timer that is renewed when it fires costs less than a new one for each message.
        due_s = self._session.next_tick_s
        if due_s is not None and self._tick is None and not self._closed:
            self._tick = self._loop.call_later(min(max(due_s - time.monotonic(), 0.01), 0.5), self._ticked)

    def _ticked(self) -> None:
        self._tick = None
        self._session.tick(time.monotonic())
        self._advance()
        self._arm_tick()
