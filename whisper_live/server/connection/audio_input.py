"""Feeding a client's bytes, or its uploaded file, to the streams of its channels."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from functools import partial
from typing import BinaryIO, TypeVar

import numpy as np

from whisper_live.audio import Channels, to_samples
from whisper_live.audio.copies import CopyFilter
from whisper_live.audio.files import AudioFile
from whisper_live.audio.format import CONTAINER
from whisper_live.audio.recording import score_recording
from whisper_live.audio.stream import StreamDecoder
from whisper_live.audio.vad import Vad
from whisper_live.enrich.channels import CrosstalkGate
from whisper_live.protocols.base import Setup
from whisper_live.protocols.fields import LimitError
from whisper_live.server.service.driver import Stream
from whisper_live.session.events import Notice

_ESTIMATED_DURATIONS = "mp3", "aac"
"""These formats may state no duration. FFmpeg then estimates it from the first frames, and can be far out."""

_RAW_PIECE_BYTES = 2**16
_INLINE_GATE_SAMPLES = to_samples(1)
"""The crosstalk gate takes about a millisecond for this much audio. More would stall the event loop."""
_MICROPHONE_GAIN = 1 / 8
"""The gate takes only a quieter copy for a leak, so it judges a loopback's microphone at this gain."""

_Result = TypeVar("_Result")


class AudioInput:
    """Decodes a connection's audio, and raises AudioError if it cannot. Close it when the connection ends."""

    def __init__(
        self,
        setup: Setup,
        streams: Sequence[Stream],
        open_channels: Callable[[int], Awaitable[None]],
        vad: Vad | None,
    ) -> None:
        """`open_channels` extends `streams` to a count, because a container reveals that only when it is decoded.

        With `vad`, an upload is scored ahead on several threads. Pass None if a hook changes the audio.
        """
        self._vad = vad
        self._setup = setup
        self._streams = streams
        self._open_channels = open_channels
        separate = setup.enrichment.separate_channels
        self._decoder = StreamDecoder(setup.audio, setup.format_declared, separate, setup.audio_track)
        self._filters: tuple[CopyFilter, CrosstalkGate] | None = None
        self._copies_reported = False
        self._next_sample = setup.options.start_sample
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="audio input")
        """Starts on first use. In a pool that connections share, live audio would wait behind uploads."""

    async def push(self, data: bytes) -> None:
        await self._feed_all(self._decoder.push(data))

    async def flush(self) -> None:
        """Complete the text so far. A Flushed event follows it on each channel."""
        await self._feed_all(self._decoder.flush())
        for stream in self._streams:
            await stream.flush()

    async def finish(self) -> None:
        await self._feed_all(self._decoder.finish())

    async def feed_file(self, file: BinaryIO, on_opened: Callable[[float | None], None], max_hours: float) -> None:
        """Feed a whole upload, and end the streams. `on_opened` gets the duration that its container states.

        Raises LimitError once the audio is known to be longer than `max_hours`.
        """
        if self._setup.audio.encoding == CONTAINER:
            await self._feed_recording(file, on_opened, max_hours)
        else:
            while data := await _in_thread(lambda: file.read(_RAW_PIECE_BYTES)):
                await self.push(data)
                _check_duration(self._streams[0].received_samples, max_hours)
            await self.finish()
        for stream in self._streams:
            stream.end()

    def close(self) -> None:
        self._decoder.close()
        self._thread.shutdown(wait=False)

    async def _feed_all(self, pieces: Iterator[Channels]) -> None:
        decoder = self._decoder
        while (piece := await self._run(lambda: next(pieces, None), inline=not decoder.blocking)) is not None:
            await self._feed(piece)
        while decoder.warnings:
            self._streams[0].notify(Notice(decoder.warnings.pop(0), blocks_text=decoder.muted))

    async def _feed_recording(
        self, file: BinaryIO, on_opened: Callable[[float | None], None], max_hours: float
    ) -> None:
        # As a file object, so that a playlist in it opens no other file and no URL.
        track, file_name = self._setup.audio_track, self._setup.file_name
        with await _in_thread(lambda: AudioFile(file, "The upload", track=track, file_name=file_name)) as recording:
            if recording.other_tracks_warning:
                self._streams[0].notify(Notice(recording.other_tracks_warning))
            on_opened(recording.duration_seconds)
            if recording.format not in _ESTIMATED_DURATIONS:
                _check_duration(to_samples(recording.duration_seconds or 0), max_hours)
            stream, separate = self._streams[0], self._setup.enrichment.separate_channels
            if self._vad is None or (separate and recording.channel_count > 1):
                # A hook or the crosstalk gate changes the audio before the voice detector, so it cannot run ahead.
                async with aclosing(_read_ahead(recording.read_channels(separate))) as pieces:
                    async for piece in pieces:
                        await self._feed(piece)
                        _check_duration(stream.received_samples, max_hours)
            else:
                with closing(score_recording(recording, self._vad)) as scoring:
                    async with aclosing(_read_ahead(scoring)) as scored:
                        async for samples, probabilities in scored:
                            await stream.feed_scored(samples, probabilities)
                            _check_duration(stream.received_samples, max_hours)
        for warning in recording.warnings:
            self._streams[0].notify(Notice(warning))

    async def _feed(self, audio: Channels) -> None:
        if len(audio) > 1:
            if self._filters is None:
                await self._open_channels(len(audio))
                self._filters = CopyFilter(len(audio)), CrosstalkGate(len(audio))
            copies, gate = self._filters
            separate = partial(_separated, audio, copies, gate, self._setup.loopback)
            audio = await self._run(separate, audio.size <= _INLINE_GATE_SAMPLES)
            if not self._copies_reported and copies.copies:
                self._copies_reported = True
                self._streams[0].notify(Notice(_copies_warning(copies.copies)))
        for stream, samples in zip(self._streams, audio, strict=True):
            # A channel that begins later is cut only here, because the gate needs it to judge the others.
            await stream.feed(samples[max(0, stream.options.start_sample - self._next_sample) :])
        self._next_sample += audio.shape[1]

    async def _run(self, work: Callable[[], _Result], inline: bool) -> _Result:
        return work() if inline else await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _separated(audio: Channels, copies: CopyFilter, gate: CrosstalkGate, loopback: bool) -> Channels:
    gains = np.ones((len(audio), 1), np.float32)
    gains[0] = _MICROPHONE_GAIN if loopback else 1
    return gate.apply(copies.apply(audio * gains)) / gains


def _copies_warning(copies: dict[int, int]) -> str:
    pairs = ", ".join(f"channel {copy + 1} repeats channel {original + 1}" for copy, original in copies.items())
    return f"The channels are not separate: {pairs}. That sound is transcribed once"


def _check_duration(sample_count: int, max_hours: float) -> None:
    if sample_count > max_hours * to_samples(3600):
        raise LimitError(f"The upload is longer than the limit of {max_hours:g} hours (--max_upload_hours)")


async def _read_ahead(pieces: Iterator[_Result]) -> AsyncGenerator[_Result, None]:
    """Yield each piece while a thread reads the next. Closing waits for that thread, as `_in_thread` does."""
    read = partial(asyncio.get_running_loop().run_in_executor, None, lambda: next(pieces, None))
    reading = read()
    try:
        while (piece := await asyncio.shield(reading)) is not None:
            reading = read()
            yield piece
    finally:
        await asyncio.gather(reading, return_exceptions=True)


async def _in_thread(read: Callable[[], _Result]) -> _Result:
    """Run `read` in a thread. If cancelled, still wait for it, so that the file is not closed while it is read."""
    reading = asyncio.get_running_loop().run_in_executor(None, read)
    try:
        return await asyncio.shield(reading)
    except asyncio.CancelledError:
        await asyncio.gather(reading, return_exceptions=True)
        raise
