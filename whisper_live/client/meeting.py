"""Records an online meeting: the microphone, and what the machine plays, as two channels on one clock."""

import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Self

from whisper_live.audio import Samples, to_samples
from whisper_live.client.clock import CommonClock
from whisper_live.client.sound_system import Capture, find_source
from whisper_live.errors import AudioError

MICROPHONE, LOOPBACK = CHANNELS = range(2)
_MICROPHONE_DELAY_SECONDS = 0.02
"""The server removes the speakers' sound from the microphone only if it comes there later. This is a margin."""
_CHUNK_SECONDS = 0.05
_STALLED_SECONDS = 10.0
"""The recording fails if neither device gives anything for this long."""
_SILENT_SAMPLES = to_samples(5), to_samples(60)
"""By channel: after this much audio with no sound at all, the user is warned."""
_SILENT_HINTS = (
    "is it muted, or is this program not allowed to use it?",
    "if the meeting plays on other speakers, name them with --loopback_device",
)


class Meeting:
    """Is used as a Microphone is. Its chunks have two columns: the microphone, and what the machine plays.

    Each device is a number or a part of a name. Without one, the system's default is followed when it changes.
    """

    def __init__(self, microphone: int | str | None, loopback: int | str | None, warn: Callable[[str], None]) -> None:
        if loopback is None and sys.platform == "darwin":
            raise AudioError(
                "macOS cannot record what it plays: install a loopback device such as BlackHole, "
                "and name it with --loopback_device"
            )
        self._sources = find_source(microphone), find_source(loopback, loopback=True)
        if self._sources[MICROPHONE].id == self._sources[LOOPBACK].id:
            raise AudioError(f"{self._sources[LOOPBACK].name} cannot be both the microphone and the loopback")
        self.name = " and ".join(source.name for source in self._sources)
        self._is_named = microphone is not None, loopback is not None
        self._warn = warn
        self._clock = CommonClock(len(CHANNELS))
        self._arrivals: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        """What the devices' threads have for the clock, which only the iterating thread touches."""
        self._stopping = threading.Event()
        self._open_captures = ExitStack()

    def __enter__(self) -> Self:
        self._start_seconds = time.monotonic()
        self._captures = []
        with ExitStack() as opened:
            for channel, source in enumerate(self._sources):
                on_change = partial(self._arrivals.put, partial(self._clock.change_device, channel))
                on_block = partial(self._add, channel)
                capture = Capture(source, self._is_named[channel], on_block, self._warn, on_change, channel == LOOPBACK)
                opened.callback(capture.close)
                self._captures.append(capture)
            for capture in self._captures:
                capture.wait_until_recording()
            self._open_captures = opened.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._open_captures.close()

    def stop(self) -> None:
        """Stop recording. This is safe to call from any thread and from a signal handler."""
        self._stopping.set()

    def __iter__(self) -> Iterator[Samples]:
        silent, count = set(CHANNELS), 0
        for chunk in self._chunks():
            count += len(chunk)
            silent = {channel for channel in silent if not chunk[:, channel].any()}
            for channel in [channel for channel in silent if count >= _SILENT_SAMPLES[channel]]:
                self._warn(f"{self._captures[channel].source.name} gives only silence: {_SILENT_HINTS[channel]}")
                silent.remove(channel)
            yield chunk
        if not self._stopping.is_set():
            raise AudioError(f"cannot record from {self.name}: were they unplugged, or has the sound system stopped?")

    def _chunks(self) -> Iterator[Samples]:
        # The waits are counted, not timed, so that a process that was suspended does not take that for a failure.
        idle_seconds, seen_blocks, last = 0.0, 0, False
        while not last:
            last = self._stopping.wait(_CHUNK_SECONDS) or idle_seconds > _STALLED_SECONDS
            if last:
                for capture in self._captures:
                    capture.stop()
                self._open_captures.close()
            blocks = sum(capture.block_count for capture in self._captures)
            idle_seconds, seen_blocks = idle_seconds + _CHUNK_SECONDS if blocks == seen_blocks else 0.0, blocks
            while not self._arrivals.empty():
                self._arrivals.get()()
            while len(chunk := self._clock.take(last)):
                yield chunk

    def _add(self, channel: int, samples: Samples, arrival_seconds: float) -> None:
        seconds = arrival_seconds - self._start_seconds + _MICROPHONE_DELAY_SECONDS * (channel == MICROPHONE)
        self._arrivals.put(partial(self._clock.add, channel, samples, seconds))
