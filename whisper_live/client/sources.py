"""Audio on its way to a transcriber: at its own pace, across a source's outages, and into a file."""

import math
import os
import time
import wave
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from whisper_live.audio import SAMPLE_RATE, Samples, to_seconds
from whisper_live.audio.files import AudioFile
from whisper_live.client.connection import delays
from whisper_live.client.feeding import to_pcm
from whisper_live.client.ledger import SAMPLE_BYTES
from whisper_live.errors import AudioError


def paced(chunks: Iterable[Samples]) -> Iterator[Samples]:
    """Each chunk no sooner than a microphone would have given it."""
    due = time.monotonic()
    for chunk in chunks:
        due += to_seconds(len(chunk))
        time.sleep(max(due - time.monotonic(), 0))
        yield chunk


class _PlayerClock:
    """HLS comes a segment at a time, and the server would take each wait for the end of a turn.

    Going by the stream's own timestamps, it catches up after an outage whether or not audio was lost in it.
    """

    def __init__(self) -> None:
        self._last = math.inf
        self._origin = 0.0

    def wait_for(self, timestamp: float) -> None:
        now = time.monotonic()
        if timestamp < self._last - 1 or self._origin + timestamp > now + 2:  # the first, or a jump
            self._origin = now - timestamp
        self._last = timestamp
        time.sleep(max(self._origin + timestamp - now, 0))


def read_on(
    file: AudioFile, source: str | os.PathLike[str] | BinaryIO, retry_seconds: float, warn: Callable[[str], None]
) -> Iterator[Samples]:
    """The audio of `file`, which was opened from `source`. A live RTSP or HLS stream is reopened if it breaks."""
    waits, outage, clock = delays(retry_seconds), False, _PlayerClock()
    while file.live and file.format in ("rtsp", "hls") and isinstance(source, str):
        with file, suppress(AudioError):
            for chunk in file:
                if file.format == "hls":
                    clock.wait_for(file.heard_until or 0.0)
                if outage:
                    warn(f"{file.name} is back")
                    waits, outage = delays(retry_seconds), False
                yield chunk
            if file.closed:  # by its owner
                return
        heard_until = file.heard_until if file.format == "hls" else None  # RTSP replays nothing
        fault = f"{file.name} sends no audio"
        for wait in waits:
            time.sleep(wait)
            try:
                file = AudioFile(source, after=heard_until)
            except AudioError as error:
                fault = str(error)
            # A playlist that has been closed now has a duration: that was the end, and no outage.
            if not outage and file.live:
                warn(f"{file.name} broke off; reconnecting for up to {retry_seconds:g} s")
                outage = True
            if not file.closed:
                break
        else:
            raise AudioError(f"{fault} (gave up after {retry_seconds:g} s)")
    with file:
        yield from file
    for warning in file.warnings:
        warn(warning)


def recorded(chunks: Iterable[Samples], path: str) -> Iterator[Samples]:
    """Also write them to a WAV file, whose header is right after each chunk."""
    try:
        with Path(path).open("wb") as target, wave.open(target, "wb") as file:
            file.setparams((1, SAMPLE_BYTES, SAMPLE_RATE, 0, "NONE", ""))
            for chunk in chunks:
                file.writeframes(to_pcm(chunk))
                yield chunk
    except OSError as error:
        raise AudioError(f"cannot write {path}: {error.strerror}") from error
