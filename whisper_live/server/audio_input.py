"""Feeding a client's bytes, or its uploaded file, to the streams of its channels."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import BinaryIO, TypeAlias, TypeVar

from whisper_live.audio import Channels, to_samples
from whisper_live.audio.files import AudioFile
from whisper_live.audio.format import AudioFormat
from whisper_live.audio.stream import StreamDecoder
from whisper_live.protocols.fields import LimitError
from whisper_live.server.driver import Stream
from whisper_live.session.events import Notice

MAX_UPLOAD_S = 6 * 3600
_ESTIMATED_DURATIONS = "mp3", "aac"
"""These formats may state no duration. FFmpeg then estimates it from the first frames, and can be far out."""

Feed: TypeAlias = Callable[[Channels], Awaitable[None]]
_Result = TypeVar("_Result")


class AudioInput:
    """Decodes bytes as they arrive, and raises AudioError if it cannot. Close it when the connection ends."""

    def __init__(self, streams: Sequence[Stream], feed: Feed, audio: AudioFormat, declared: bool) -> None:
        self._streams = streams
        self._feed = feed
        self._decoder = StreamDecoder(audio, declared)

    async def push(self, data: bytes) -> None:
        await self._feed_all(self._decoder.push(data))

    async def flush(self) -> None:
        """Complete the text so far. A Flushed event follows it on each channel."""
        await self._feed_all(self._decoder.flush())
        for stream in self._streams:
            await stream.flush()

    async def finish(self) -> None:
        await self._feed_all(self._decoder.finish())

    def close(self) -> None:
        self._decoder.close()

    async def _feed_all(self, pieces: Iterator[Channels]) -> None:
        decoder = self._decoder
        while (
            piece := await asyncio.to_thread(next, pieces, None) if decoder.blocking else next(pieces, None)
        ) is not None:
            await self._feed(piece)
        while decoder.warnings:
            self._streams[0].notify(Notice(decoder.warnings.pop(0), blocks_text=decoder.muted))


async def feed_upload(file: BinaryIO, streams: Sequence[Stream], feed: Feed) -> None:
    """Feed a whole file and end the streams. It is opened as a file object, so that a playlist in it opens nothing."""
    with await _in_thread(lambda: AudioFile(file, name="The upload")) as recording:
        if recording.format not in _ESTIMATED_DURATIONS:
            _check_duration(to_samples(recording.duration_seconds or 0))
        pieces = recording.read_channels()
        while (piece := await _in_thread(lambda: next(pieces, None))) is not None:
            await feed(piece)
            _check_duration(streams[0].received_samples)
    for warning in recording.warnings:
        streams[0].notify(Notice(warning))
    for stream in streams:
        stream.end()


def _check_duration(sample_count: int) -> None:
    if sample_count > to_samples(MAX_UPLOAD_S):
        raise LimitError(f"The upload is longer than the limit of {MAX_UPLOAD_S / 3600:g} hours")


async def _in_thread(read: Callable[[], _Result]) -> _Result:
    """Run `read` in a thread. If cancelled, still wait for it, so that the file is not closed while it is read."""
    reading = asyncio.get_running_loop().run_in_executor(None, read)
    try:
        return await asyncio.shield(reading)
    except asyncio.CancelledError:
        await asyncio.gather(reading, return_exceptions=True)
        raise
