"""The client, for programs without asyncio."""

import asyncio
import threading
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from ssl import SSLContext
from typing import Any, Self, TypeVar

from whisper_live.client.events import Event, ServerError
from whisper_live.client.feeding import Audio
from whisper_live.client.options import DEFAULT_URL, RETRY_SECONDS, Options
from whisper_live.client.transcriber import AsyncTranscriber

_Result = TypeVar("_Result")


class Transcriber:
    """AsyncTranscriber on a thread of its own. One thread may send while another iterates."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        options: Options | None = None,
        *,
        api_key: str | None = None,
        retry_seconds: float = RETRY_SECONDS,
        ssl: SSLContext | None = None,
    ) -> None:
        self._inner = AsyncTranscriber(url, options, api_key=api_key, retry_seconds=retry_seconds, ssl=ssl)
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="whisper-live", daemon=True)
        self._started = threading.Event()
        self._closing = asyncio.Event()
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._coming: Future[Event | None] | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        self._started.wait()
        try:
            _result(self._submit(self._inner.__aenter__()))
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Hang up at once. For the last words, call `end` and read the events first."""
        with self._lock:
            loop, self._loop = self._loop, None
        if loop:
            loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def send(self, audio: Audio) -> None:
        _result(self._submit(self._inner.send(audio)))

    def end(self) -> None:
        _result(self._submit(self._inner.end()))

    def __iter__(self) -> Iterator[Event]:
        return self._each(self._inner)

    def stream(self, chunks: Iterable[Audio]) -> Iterator[Event]:
        return self._each(self._inner.stream(chunks))

    def _each(self, events: AsyncIterator[Event]) -> Iterator[Event]:
        async def following() -> Event | None:
            return await anext(events, None)

        with suppress(_ClosedError):
            while True:
                # Kept over a KeyboardInterrupt, so that a program which then ends the audio and reads on loses nothing.
                self._coming = self._coming or self._submit(following())
                try:
                    event = _result(self._coming)
                except Exception:
                    self._coming = None
                    raise
                self._coming = None
                if event is None:
                    return
                yield event

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._started.set()
        await self._closing.wait()
        await self._inner.close()

    def _submit(self, coroutine: Coroutine[Any, Any, _Result]) -> Future[_Result]:
        with self._lock:
            if self._loop is None:
                coroutine.close()
                if not self._started.is_set():
                    raise RuntimeError("enter the transcriber first, in a `with` statement")
                raise _ClosedError("the transcriber is closed")
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop)


def _result(future: Future[_Result]) -> _Result:
    try:
        return future.result()
    except CancelledError:
        raise _ClosedError("the transcriber is closed") from None


class _ClosedError(ServerError):
    pass
