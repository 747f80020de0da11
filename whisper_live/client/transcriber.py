"""The Python client: AsyncTranscriber for asyncio, and Transcriber, which runs it in a thread for other programs."""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from ssl import SSLContext
from typing import Self, TypeVar

import numpy as np
import numpy.typing as npt
from anyio.from_thread import BlockingPortal

from whisper_live.client.connection import Endpoint
from whisper_live.client.events import Event, Partial, Progress, ServerError
from whisper_live.client.options import DEFAULT_URL, MAX_BUFFERED_SECONDS, Options
from whisper_live.client.resume import ResumingStream
from whisper_live.client.sources import Audio, read_in_thread, to_pcm
from whisper_live.errors import AudioError, OptionError

_PIECE_BYTES = 1 << 18
_Result = TypeVar("_Result")


class _EndedError(AudioError):
    pass


class _ClosedError(ServerError):
    pass


class AsyncTranscriber:
    """Sends one stream of audio and yields its events. After a failure it tries to resume for `retry_seconds`.

    By default that is a minute, and for live audio as long as the buffer has room, which is five minutes.

    Enter it to connect. Then iterate over `stream(chunks)`; or call `send` and `end`, and iterate over the transcriber.
    The iteration ends once all the audio is final. It raises ServerError after the last event that did arrive.
    """

    def __init__(
        self,
        url: str | Endpoint = DEFAULT_URL,
        options: Options | None = None,
        *,
        api_key: str | None = None,
        retry_seconds: float | None = None,
        ssl: SSLContext | None = None,
    ) -> None:
        endpoint = url if isinstance(url, Endpoint) else Endpoint(url, api_key, ssl)
        options = options or Options()
        options.check_channel_count()
        if retry_seconds is not None and not retry_seconds >= 0:  # This also refuses NaN.
            raise OptionError(f"retry_seconds must be 0 or more, not {retry_seconds}")
        self._channels = options.channels
        self._finals_at_end = options.labels_speakers and not options.live
        self._stream = ResumingStream(endpoint, options, retry_seconds, self._enqueue)
        self._buffer = self._stream.buffer
        self._events: deque[Event] = deque()
        self._changed = self._stream.changed
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        """Return once the server is ready or has asked us to wait. Audio is buffered until it is ready."""
        if self._task:
            raise RuntimeError("a transcriber serves one stream: make another")
        self._task = asyncio.create_task(self._stream.run())
        self._task.add_done_callback(lambda _: self._changed.set())
        try:
            await self._wait_until(lambda: bool(self._events))
            self._raise_failure()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Disconnect at once. To get the last words, call `end` and read the events first."""
        self._buffer.ended = True
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def send(self, audio: Audio) -> None:
        """Send audio of any length. This waits while five minutes of audio are not yet final."""
        pcm = to_pcm(audio, self._channels)
        for start in range(0, len(pcm), _PIECE_BYTES):
            await self._wait_until(lambda: self._waiting_seconds < MAX_BUFFERED_SECONDS or self._buffer.ended)
            self._raise_failure()
            if self._buffer.ended:
                raise _EndedError("audio was sent after the end of the stream")
            self._buffer.add(pcm[start : start + _PIECE_BYTES])
            self._changed.set()

    async def end(self) -> None:
        """Tell the server that no more audio will come. This also stops `stream` from reading its source."""
        self._buffer.ended = True
        self._changed.set()

    @property
    def untranscribed_audio(self) -> npt.NDArray[np.int16]:
        """The audio that was sent and is not final, with a column for each channel. It outlasts a failure."""
        return self._buffer.audio

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        await self._wait_until(lambda: bool(self._events))
        if self._events:
            return self._events.popleft()
        self._raise_failure()
        raise StopAsyncIteration

    async def stream(self, chunks: Iterable[Audio] | AsyncIterable[Audio]) -> AsyncGenerator[Event, None]:
        """Send all of `chunks`, and yield the events. If the source fails, its error is raised after the last text.

        A plain iterable may block, since it is read in a thread.
        """
        sending = asyncio.create_task(self._send_all(chunks))
        try:
            async for event in self:
                yield event
            if sending.done():
                sending.result()
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    async def _send_all(self, chunks: Iterable[Audio] | AsyncIterable[Audio]) -> None:
        try:
            with suppress(_EndedError):
                async for chunk in (
                    chunks if isinstance(chunks, AsyncIterable) else read_in_thread(chunks, self._channels)
                ):
                    await self.send(chunk)
        finally:
            await self.end()

    @property
    def _waiting_seconds(self) -> float:
        """A file with speaker labels gets no final before its end, so only its unsent audio can be limited."""
        return self._buffer.unsent_seconds if self._finals_at_end else self._buffer.seconds

    def _enqueue(self, event: Event) -> None:
        # A Partial or Progress replaces an unread one, so that a slow reader's queue grows only with the final text.
        if isinstance(event, Partial | Progress):
            for back, earlier in enumerate(reversed(self._events), 1):
                if not isinstance(earlier, Partial | Progress):
                    break
                if _subject(earlier) == _subject(event):
                    del self._events[-back]
                    break
        self._events.append(event)
        self._changed.set()

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Return when the condition holds or the stream is over."""
        if self._task is None:
            raise RuntimeError("enter the transcriber first, in a `with` statement")
        while not condition() and not self._task.done():
            self._changed.clear()
            await self._changed.wait()

    def _raise_failure(self) -> None:
        if self._task and self._task.done() and not self._task.cancelled():
            self._task.result()


class Transcriber:
    """Has the methods of AsyncTranscriber as blocking calls. One thread may send while another iterates."""

    def __init__(
        self,
        url: str | Endpoint = DEFAULT_URL,
        options: Options | None = None,
        *,
        api_key: str | None = None,
        retry_seconds: float | None = None,
        ssl: SSLContext | None = None,
    ) -> None:
        self._inner = AsyncTranscriber(url, options, api_key=api_key, retry_seconds=retry_seconds, ssl=ssl)
        # Not anyio's `start_blocking_portal`, which hangs at exit if a program never closes its transcriber.
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="whisper-live", daemon=True)
        self._portal: Future[BlockingPortal] = Future()
        self._lock = threading.RLock()
        """Keeps a call from entering the portal while it stops, since such a call would never be answered."""
        self._next_event: asyncio.Future[Event | None] | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._call(self._inner.__aenter__)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect at once. To get the last words, call `end` and read the events first."""
        if self._thread.is_alive() and not sys.is_finalizing():  # At exit the thread cannot be joined.
            with self._lock, suppress(_ClosedError):
                self._call(self._portal.result().stop)
            self._thread.join()

    def send(self, audio: Audio) -> None:
        self._call(self._inner.send, audio)

    def end(self) -> None:
        self._call(self._inner.end)

    def __iter__(self) -> Iterator[Event]:
        return self._iterate(self._inner)

    def stream(self, chunks: Iterable[Audio]) -> Iterator[Event]:
        return self._iterate(self._inner.stream(chunks))

    @property
    def untranscribed_audio(self) -> npt.NDArray[np.int16]:
        return self._inner.untranscribed_audio

    @property
    def has_unread_events(self) -> bool:
        """Whether the next event has already arrived."""
        return bool(self._inner._events)

    def _iterate(self, events: AsyncIterator[Event]) -> Iterator[Event]:
        async def next_event() -> Event | None:
            # The future survives a KeyboardInterrupt, so that a program which reads on afterwards loses no event.
            self._next_event = self._next_event or asyncio.ensure_future(anext(events, None))
            return await asyncio.shield(self._next_event)

        with suppress(_ClosedError):
            while True:
                try:
                    event = self._call(next_event)
                except Exception:
                    self._next_event = None
                    raise
                self._next_event = None
                if event is None:
                    return
                yield event

    async def _serve(self) -> None:
        async with BlockingPortal() as portal:
            self._portal.set_result(portal)
            await portal.sleep_until_stopped()
            await self._inner.close()
            await portal.stop(cancel_remaining=True)

    def _call(self, function: Callable[..., Awaitable[_Result]], *arguments: object) -> _Result:
        if self._thread.ident is None:
            raise RuntimeError("enter the transcriber first, in a `with` statement")
        try:
            with self._lock:
                future = self._portal.result().start_task_soon(function, *arguments)
        except RuntimeError:  # The portal has stopped.
            raise _ClosedError("the transcriber is closed") from None
        try:
            return future.result()
        except CancelledError:
            raise _ClosedError("the transcriber is closed") from None


def _subject(event: Partial | Progress) -> object:
    return event.segment.channel if isinstance(event, Partial) else Progress
