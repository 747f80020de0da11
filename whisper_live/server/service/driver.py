"""Runs a session's state machine: gives it scored audio and the time, and keeps the engine working on its requests."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

import numpy as np

from whisper_live.audio import SAMPLE_RATE, Samples, to_samples, to_seconds
from whisper_live.audio.vad import Probabilities, VadStream
from whisper_live.engine.client import Recognition, Reservation
from whisper_live.errors import ModelError, WhisperLiveError
from whisper_live.recognition.requests import Hypothesis, Priority, Request
from whisper_live.recognition.trace import Trace
from whisper_live.server.metrics import Metrics
from whisper_live.server.service.tracer import Tracer
from whisper_live.server.service.vad import Intake, VadBatcher
from whisper_live.session.events import Event, Final, Notice, Partial, Progress
from whisper_live.session.options import SessionOptions
from whisper_live.session.session import Session

logger = logging.getLogger(__name__)

MAX_UNREAD_EVENTS = 256
"""While a client has more events than this to read, its audio is not read."""
_PIECE_SAMPLES = to_samples(2)
"""A long frame is scored in pieces, so that other sessions' audio gets in between."""
_PAUSE_WAIT_S = 3.0
"""How long a shutdown waits for a gap between words."""


class OnShutdown(Enum):
    """What a stream does when the server shuts down."""

    FLUSH = auto()
    """End the input, and complete the text of the audio so far."""
    RESUME = auto()
    """Like FLUSH, but if that would cut a word, leave the last utterance for the client to send again."""
    FINISH = auto()
    """Go on for as long as the server waits. This is for uploads, which cannot be resumed."""


@dataclass(slots=True)
class Shared:
    """What all streams of a front end use."""

    vad: VadBatcher
    metrics: Metrics
    preprocess: Callable[[Samples, int], Awaitable[Samples]] | None = None
    partial_stretch: float = 1.0
    """Multiplies the time between partials. It grows when the event loop runs late, to give the loop less work."""
    traces: list[Trace] | None = None


class Stream:
    """A running session. One task feeds it, and another iterates over it, getting lists of events.

    After `end` or `interrupt`, the iteration ends once all text is final. It raises ModelError if the model failed.
    """

    def __init__(
        self,
        options: SessionOptions,
        reservation: Reservation,
        shared: Shared,
        on_shutdown: OnShutdown,
        key_name: str | None,
    ) -> None:
        self.options = options
        self.model = reservation.opened.model
        self.family = reservation.family
        self.received_samples = options.start_sample
        self.interrupted = False
        """Whether the server, not the client, ended the input."""
        self.on_audio: Callable[[Samples, Probabilities], None] | None = None
        """Gets the audio and its scores just before the session does."""
        self._tracer = None if shared.traces is None else Tracer(shared.traces, shared.metrics.rules)
        self._session = Session(options, self.family.capabilities, (self._tracer or shared.metrics).rules)
        self._reservation = reservation
        self._shared = shared
        self._on_shutdown = on_shutdown
        self._audio_counters = [shared.metrics.audio_seconds]
        if key_name:
            self._audio_counters.append(shared.metrics.key_audio_seconds.labels(key_name))
        self._loop = asyncio.get_running_loop()
        self._intake = Intake()
        self._vad = VadStream()
        self._running: dict[Request, Recognition] = {}
        self._unread: list[Event] = []
        self._readable = asyncio.Event()
        """Wakes the task that iterates."""
        self._changed = asyncio.Event()
        """Wakes the task that feeds."""
        self._tick: asyncio.TimerHandle | None = None
        self._shutdown_timer: asyncio.TimerHandle | None = None
        self._ending = False
        """The client's audio has ended, but some of it may still wait for the voice detector."""
        self._ended = False
        """The session takes no more audio."""
        self._closed = False
        self._error: WhisperLiveError | None = None
        self._logged_failures: set[tuple[Priority, type[Exception]]] = set()

    @property
    def load_level(self) -> int:
        return self._reservation.load_level

    async def feed(self, samples: Samples) -> None:
        """Add audio, and return when there is room for more. After the end of the input, audio is ignored."""
        if self._shared.preprocess and len(samples):
            samples = np.asarray(await self._shared.preprocess(samples, SAMPLE_RATE), np.float32)
        if len(samples) and not (self._ended or self._ending):
            self._intake.put(samples)
            self.received_samples += len(samples)
            self._request_scoring()
            await self._until(lambda: self._intake.sample_count <= _PIECE_SAMPLES)

    async def feed_scored(self, samples: Samples, probabilities: Probabilities) -> None:
        """Like `feed`, for audio that the voice detector has scored already. Use one of the two for a whole stream."""
        if not (self._ended or self._ending):
            self.received_samples += len(samples)
            self.scored(samples, probabilities)
            await asyncio.sleep(0)  # Other streams get a turn even if there is always room.
            await self._until(lambda: self._has_room)

    async def flush(self) -> None:
        """Complete the text so far. A Flushed event follows it."""
        await self._until(lambda: self._intake.drained and self._has_room)
        if not self._ended:
            self._session.flush()
            self._advance()

    def end(self) -> None:
        self._ending = True
        self._advance()

    def unscored(self) -> tuple[VadStream, Samples] | None:
        if self._ended or not self._intake.sample_count or not self._has_room:
            return None
        return self._vad, self._intake.take(_PIECE_SAMPLES)

    def scored(self, samples: Samples, probabilities: Probabilities | Exception) -> None:
        self._intake.done()
        if self._ended:
            return
        with self._failing():
            if isinstance(probabilities, Exception):
                raise probabilities
            now_s = time.monotonic()
            if self.on_audio:
                self.on_audio(samples, probabilities)
            if self._tracer:
                self._tracer.feeding(len(samples))
            self._session.feed(samples, probabilities, now_s)
            for counter in self._audio_counters:
                counter.inc(to_seconds(len(samples)))
            self._advance()
            if self._intake.drained:
                self._session.listening(now_s)
                self._arm_tick()
            if self._shutdown_timer and self._session.between_words and self._intake.drained:
                self._end_for_shutdown()

    def notify(self, notice: Notice) -> None:
        self._publish(notice)

    def interrupt(self) -> None:
        """The server is shutting down: end the input at the next gap between words."""
        if self._on_shutdown is not OnShutdown.FINISH and not self._shutdown_timer:
            at_once = self._session.between_words and self._intake.drained
            self._shutdown_timer = self._loop.call_later(0 if at_once else _PAUSE_WAIT_S, self._end_for_shutdown)

    def fail(self, error: WhisperLiveError) -> None:
        """End the session at once. The iteration raises `error` after the events that are unread."""
        self._error = error
        self.close()

    def close(self) -> None:
        self._ended = self._closed = True
        for cancellable in (self._tick, self._shutdown_timer, *self._running.values()):
            if cancellable:
                cancellable.cancel()
        self._running.clear()
        self._readable.set()
        self._changed.set()

    async def __aiter__(self) -> AsyncIterator[list[Event]]:
        while True:
            if self._unread:
                events, self._unread = self._unread, []
                self._request_scoring()
                self._changed.set()
                yield events
            elif self._error:
                raise self._error
            elif self._closed or self._session.done:
                return
            else:
                self._readable.clear()
                await self._readable.wait()

    @property
    def _has_room(self) -> bool:
        return not self._session.full and len(self._unread) <= MAX_UNREAD_EVENTS

    def _request_scoring(self) -> None:
        if self._intake.sample_count and not self._ended and self._has_room:
            self._shared.vad.ask(self)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not self._ended and not condition():
            self._changed.clear()
            await self._changed.wait()

    def _end_for_shutdown(self) -> None:
        if not self._ended:
            self.interrupted = self._ended = True
            suspend = self._on_shutdown is OnShutdown.RESUME and not self._session.between_words
            (self._session.suspend if suspend else self._session.end)()
            self._advance()

    def _advance(self) -> None:
        """Start and cancel requests to match what the session wants, and publish its events."""
        if self._closed:
            return
        if self._ending and not self._ended and self._intake.drained:
            self._ended = True
            self._session.end()
        unstarted = [request for request, recognition in self._running.items() if recognition.is_replaceable]
        wanted, events = self._session.step(self.load_level, self._shared.partial_stretch, unstarted)
        for request in [request for request in self._running if request not in wanted]:
            self._running.pop(request).cancel()
        for request in wanted:
            if request not in self._running:
                # A partial's wait is dated back to when it was first due, so that all streams lag alike.
                since = time.monotonic() - to_seconds(self._session.overdue_samples(request))
                tracer = self._tracer
                plan = tracer.plan(request, self._session.spans_of(request), self.family) if tracer else None
                self._running[request] = self._reservation.submit(
                    request, since, partial(self._answered, request), plan
                )
        for event in events:
            self._publish(event)
        if self._session.done:
            self._readable.set()
        self._request_scoring()
        self._changed.set()

    def _publish(self, event: Event) -> None:
        if isinstance(event, Partial | Final):
            self._shared.metrics.segments.labels(str(isinstance(event, Final)).lower()).inc()
        if self._unread and isinstance(event, Partial | Progress) and type(self._unread[-1]) is type(event):
            self._unread.pop()  # Only the newest is worth sending.
        self._unread.append(event)
        self._readable.set()

    def _answered(self, request: Request, result: Hypothesis | Exception) -> None:
        del self._running[request]
        if self._tracer:
            self._tracer.answering(request)
        with self._failing():
            if isinstance(result, Hypothesis):
                self._session.resolve(request, result)
            elif self._session.fail(request):
                self._log_failed_pass(request, result)
            else:
                raise result
            self._advance()

    def _log_failed_pass(self, request: Request, error: Exception) -> None:
        """Log a failure that the session outlives. Each kind is logged once, since it may come with every partial."""
        if (kind := (request.priority, type(error))) not in self._logged_failures:
            self._logged_failures.add(kind)
            trace = None if isinstance(error, ModelError) else error
            logger.error(
                "A %s pass failed, and its session goes on: %s", request.priority.name.lower(), error, exc_info=trace
            )

    @contextmanager
    def _failing(self) -> Iterator[None]:
        """Pass a callback's error to the iterating task. Otherwise the client would wait for ever."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, ModelError):
                logger.exception("A session failed")
            self.fail(error if isinstance(error, ModelError) else ModelError(f"the session failed: {error!r}"))

    def _arm_tick(self) -> None:
        # One timer that is renewed when it fires costs less than a new one for each message.
        due_s = self._session.next_tick_s
        if due_s is not None and self._tick is None and not self._closed:
            self._tick = self._loop.call_later(min(max(due_s - time.monotonic(), 0.01), 0.5), self._ticked)

    def _ticked(self) -> None:
        self._tick = None
        if self._intake.drained:
            with self._failing():
                self._session.tick(time.monotonic())
                self._advance()
                self._arm_tick()
