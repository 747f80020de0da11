"""The client, for asyncio."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import suppress
from ssl import SSLContext
from typing import Self

from whisper_live.client.connection import Endpoint
from whisper_live.client.events import Event, Partial, Progress
from whisper_live.client.feeding import Audio, in_thread, to_pcm
from whisper_live.client.ledger import BACKLOG_SECONDS
from whisper_live.client.link import Link
from whisper_live.client.options import DEFAULT_URL, RETRY_SECONDS, Options
from whisper_live.errors import AudioError

_PIECE_BYTES = 1 << 18


class AsyncTranscriber:
    """One stream of audio in, and its events out. It resumes by itself for `retry_seconds` after a failure.

    Enter it to connect. Then iterate over `stream(chunks)`; or call `send` and `end`, and iterate over the transcriber.
    The iteration ends once all the audio is final. It raises ServerError after the last event that did arrive.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        options: Options | None = None,
        *,
        api_key: str | None = None,
        retry_seconds: float = RETRY_SECONDS,
        ssl: SSLContext | None = None,
    ) -> None:
        self._link = Link(Endpoint(url, api_key, ssl), options or Options(), retry_seconds, self._report)
        self._ledger = self._link.ledger
        self._events: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        """Return once the server is ready or has asked us to wait. Audio is kept until it is ready."""
        if self._task:
            raise RuntimeError("a transcriber serves one stream: make another")
        self._task = asyncio.create_task(self._link.run())
        self._task.add_done_callback(lambda _: self._changed.set())
        try:
            await self._until(lambda: bool(self._events))
            self._raise_failure()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Hang up at once. For the last words, call `end` and read the events first."""
        self._ledger.ended = True
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def send(self, audio: Audio) -> None:
        """Take audio of any length. Waits while five minutes of it are not yet final."""
        pcm = to_pcm(audio)
        for start in range(0, len(pcm), _PIECE_BYTES):
            await self._until(lambda: self._ledger.backlog_seconds < BACKLOG_SECONDS or self._ledger.ended)
            self._raise_failure()
            if self._ledger.ended:
                raise _EndedError("audio was sent after the end of the stream")
            self._ledger.add(pcm[start : start + _PIECE_BYTES])
            self._link.wake()

    async def end(self) -> None:
        """Say that no more audio will come. This also stops `stream` from taking more."""
        self._ledger.ended = True
        self._link.wake()
        self._changed.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        await self._until(lambda: bool(self._events))
        if self._events:
            return self._events.popleft()
        self._raise_failure()
        raise StopAsyncIteration

    async def stream(self, chunks: Iterable[Audio] | AsyncIterable[Audio]) -> AsyncGenerator[Event, None]:
        """Send all of `chunks`, and yield the events. If the source fails, its error follows the last text.

        A plain iterable may block: it is read in a thread.
        """
        feeding = asyncio.create_task(self._feed(chunks))
        try:
            async for event in self:
                yield event
            if feeding.done():
                feeding.result()
        finally:
            feeding.cancel()
            await asyncio.gather(feeding, return_exceptions=True)

    async def _feed(self, chunks: Iterable[Audio] | AsyncIterable[Audio]) -> None:
        try:
            with suppress(_EndedError):
                async for chunk in chunks if isinstance(chunks, AsyncIterable) else in_thread(chunks):
                    await self.send(chunk)
        finally:
            await self.end()

    def _report(self, event: Event) -> None:
        # A reader that falls behind gets the newest guess only, so the queue grows with the final text alone.
        if isinstance(event, Partial | Progress):
            for back in range(1, min(len(self._events), 2) + 1):
                if not isinstance(self._events[-back], Partial | Progress):
                    break
                if type(self._events[-back]) is type(event):
                    del self._events[-back]
                    break
        self._events.append(event)
        self._changed.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        """Or until the stream is over."""
        if self._task is None:
            raise RuntimeError("enter the transcriber first, in a `with` statement")
        while not condition() and not self._task.done():
            self._changed.clear()
            await self._changed.wait()

    def _raise_failure(self) -> None:
        if self._task and self._task.done() and not self._task.cancelled():
            self._task.result()


class _EndedError(AudioError):
    pass
