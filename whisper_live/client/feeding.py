"""The forms in which a transcriber takes audio."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from whisper_live.errors import AudioError

Audio: TypeAlias = npt.NDArray[np.floating[Any]] | npt.NDArray[np.int16] | bytes
"""Mono, at `Options.sample_rate`: floats within -1 and 1, or 16-bit samples as an array or as little-endian bytes."""

_AHEAD_CHUNKS = 16


def to_pcm(audio: Audio) -> bytes:
    if isinstance(audio, bytes | bytearray | memoryview):
        return bytes(audio)
    if isinstance(audio, np.ndarray) and audio.shape[1:] in ((), (1,)):
        if audio.dtype.kind == "f":
            scaled = np.nan_to_num(audio.astype(np.float32)).clip(-1, 32767 / 32768) * 32768
            return bytes(scaled.round().astype("<i2").tobytes())
        if audio.dtype == np.int16:
            return audio.astype("<i2").tobytes()
    found = f"{audio.dtype} of shape {audio.shape}" if isinstance(audio, np.ndarray) else type(audio).__name__
    raise AudioError(f"audio must be bytes, or a mono array of floats or int16, not {found}")


async def in_thread(chunks: Iterable[Audio]) -> AsyncGenerator[Audio, None]:
    """A daemon thread reads ahead: an executor's would hold up the program's exit while a pipe or camera is silent."""
    loop = asyncio.get_running_loop()
    arrived: asyncio.Queue[Audio | Exception | None] = asyncio.Queue()
    room, stopped = threading.Semaphore(_AHEAD_CHUNKS), threading.Event()

    def read() -> None:
        last: Exception | None = None
        try:
            for chunk in chunks:
                pcm = to_pcm(chunk)  # a copy, since a source may fill the same array again
                room.acquire()
                if stopped.is_set():
                    return
                loop.call_soon_threadsafe(arrived.put_nowait, pcm)
        except Exception as error:
            last = error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(arrived.put_nowait, last)

    threading.Thread(target=read, name="whisper-live source", daemon=True).start()
    try:
        while (item := await arrived.get()) is not None:
            if isinstance(item, Exception):
                raise item
            room.release()
            yield item
    finally:
        stopped.set()
        room.release()
