"""Prepares audio for a transcriber: converts it, reads ahead, paces it and reopens live sources."""

import asyncio
import math
import os
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import numpy.typing as npt

from whisper_live.audio import Samples, to_seconds
from whisper_live.audio.files import AudioFile
from whisper_live.client.connection import retry_delays
from whisper_live.errors import AudioError

Audio: TypeAlias = npt.NDArray[np.floating[Any]] | npt.NDArray[np.int16] | bytes
"""Audio at `Options.sample_rate`: floats from -1 to 1, or int16 as an array or as little-endian bytes.

With several `Options.channels`, an array has a column for each, and bytes are interleaved.
"""

_READ_AHEAD_CHUNKS = 16


def to_pcm(audio: Audio, channels: int = 1) -> bytes:
    if isinstance(audio, bytes | bytearray | memoryview):
        return bytes(audio)
    if isinstance(audio, np.ndarray) and (audio.shape[1:] or (1,)) == (channels,):
        if audio.dtype.kind == "f":
            scaled = np.nan_to_num(audio.astype(np.float32)).clip(-1, 32767 / 32768) * 32768
            return bytes(scaled.round().astype("<i2").tobytes())
        if audio.dtype == np.int16:
            return audio.astype("<i2").tobytes()
    found = f"{audio.dtype} of shape {audio.shape}" if isinstance(audio, np.ndarray) else type(audio).__name__
    wanted = "a mono array" if channels == 1 else f"an array with {channels} columns"
    raise AudioError(f"audio must be bytes, or {wanted} of floats or int16, not {found}")


async def read_in_thread(chunks: Iterable[Audio], channels: int) -> AsyncGenerator[Audio, None]:
    """Iterate in a daemon thread. An executor's thread would block the program's exit while a source is silent."""
    loop = asyncio.get_running_loop()
    arrived: asyncio.Queue[Audio | Exception | None] = asyncio.Queue()
    room, stopped = threading.Semaphore(_READ_AHEAD_CHUNKS), threading.Event()

    def read() -> None:
        last: Exception | None = None
        try:
            for chunk in chunks:
                pcm = to_pcm(chunk, channels)  # This copies, since a source may reuse its array.
                room.acquire()
                if stopped.is_set():
                    return
                loop.call_soon_threadsafe(arrived.put_nowait, pcm)
        except Exception as error:
            last = error
        with suppress(RuntimeError):  # The loop has closed.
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


def paced(chunks: Iterable[Samples]) -> Iterator[Samples]:
    """Yield each chunk no sooner than a microphone would have delivered it."""
    due = time.monotonic()
    for chunk in chunks:
        due += to_seconds(len(chunk))
        time.sleep(max(due - time.monotonic(), 0))
        yield chunk


class _PlayerClock:
    """Paces HLS, which arrives a segment at a time. The server would mistake each wait between two for a pause.

    It follows the stream's own timestamps, so it catches up after an outage whether or not audio was lost.
    """

    def __init__(self) -> None:
        self._last = math.inf
        self._origin = 0.0

    def wait_for(self, timestamp: float) -> None:
        now = time.monotonic()
        if timestamp < self._last - 1 or self._origin + timestamp > now + 2:  # The first chunk, or a jump.
            self._origin = now - timestamp
        self._last = timestamp
        time.sleep(max(self._origin + timestamp - now, 0))


def read_file(file: AudioFile, separate_channels: bool) -> Iterator[Samples]:
    """Return the file's audio in chunks that are mono, or else have a column for each channel."""
    return (chunk.T for chunk in file.read_channels(separate=True, chunk_s=0.1)) if separate_channels else iter(file)


def read_with_reconnects(
    file: AudioFile,
    source: str | os.PathLike[str] | BinaryIO,
    retry_seconds: float,
    warn: Callable[[str], None],
    *,
    separate_channels: bool = False,
) -> Iterator[Samples]:
    """Yield the audio of `file`, which was opened from `source`. Reopen a live RTSP or HLS stream that breaks off."""
    delays, outage, clock = retry_delays(retry_seconds), False, _PlayerClock()
    while file.live and file.format in ("rtsp", "hls") and isinstance(source, str):
        with file, suppress(AudioError):
            for chunk in read_file(file, separate_channels):
                if file.format == "hls":
                    clock.wait_for(file.heard_until or 0.0)
                if outage:
                    warn(f"{file.name} is back")
                    delays, outage = retry_delays(retry_seconds), False
                yield chunk
            if file.closed:  # The caller closed it, so this is no outage.
                return
        heard_until = file.heard_until if file.format == "hls" else None  # RTSP cannot replay.
        fault = f"{file.name} sends no audio"
        for delay in delays:
            time.sleep(delay)
            try:
                file = file.reopened(heard_until)
            except AudioError as error:
                fault = str(error)
            # A playlist that is no longer live has ended normally, which needs no warning.
            if not outage and file.live:
                warn(f"{file.name} broke off; reconnecting for up to {retry_seconds:g} s")
                outage = True
            if not file.closed:
                break
        else:
            raise AudioError(f"{fault} (gave up after {retry_seconds:g} s)")
    with file:
        yield from read_file(file, separate_channels)
    for warning in file.warnings:
        warn(warning)
