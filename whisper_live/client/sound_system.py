"""The desktop's sound system: PulseAudio or PipeWire, WASAPI, or Core Audio, through the SoundCard library.

Unlike PortAudio, it knows the names that users see, what the machine plays, and when a default device changes.
"""

import functools
import math
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from whisper_live.audio import SAMPLE_RATE, Samples, to_samples, to_seconds
from whisper_live.errors import AudioError

FIRST_NUMBER = 100
"""The sources are numbered from here, so that PortAudio's devices keep their numbers."""
_POLL_SECONDS = 0.2
"""How often the devices are looked at. About this much audio is lost when one changes."""
_BLOCK_SAMPLES = {"linux": to_samples(0.04), "win32": SAMPLE_RATE}
"""For PulseAudio this is the size of a delivery, and for WASAPI that of the buffer. Core Audio chooses its own."""
_START_SECONDS = 3.0
"""How long to wait for a device's first audio. An idle PulseAudio sink takes up to 2 s."""
_CLOSING_SECONDS = 2.0
"""Closing waits this long for the next block of what was recorded before it."""
_MAX_OVERRUN_SECONDS = 0.5
"""Recording goes on for at most this long after a stop."""
_LIBRARY_ERRORS = RuntimeError, LookupError, ValueError, TypeError, AssertionError
"""SoundCard has no error class. It raises these when a device or the sound server has gone."""


@dataclass(frozen=True, slots=True)
class Source:
    id: object
    is_default: bool
    """Whether it is the default microphone, or what the default speakers play."""
    is_loopback: bool = field(compare=False)
    name: str = field(compare=False)
    number: int = field(compare=False)
    device: Any = field(compare=False, repr=False)

    def __str__(self) -> str:
        default = "  [default speakers]" if self.is_loopback else "  [default]"
        return f"{self.number:>3}  {self.name}{' (loopback)' * self.is_loopback}{default * self.is_default}"


@functools.cache
def _library() -> Any:
    arguments = sys.argv
    # SoundCard names the program after the argument that follows -c, but Python takes that one away.
    sys.argv = ["python"] if arguments == ["-c"] else arguments
    try:
        import soundcard
    except ImportError as error:
        raise AudioError("the extra `desktop` is not installed: pip install '.[desktop]'") from error
    except (OSError, *_LIBRARY_ERRORS) as error:
        raise AudioError("no PulseAudio or PipeWire server answers") from error
    finally:
        sys.argv = arguments
    if sys.platform == "linux":
        # Once the server has gone, SoundCard frees a null operation, for which libpulse aborts the process.
        connection = soundcard.pulseaudio._pulse
        free = connection._pa_operation_unref
        connection._pa_operation_unref = lambda operation: operation and free(operation)
    return soundcard


def sources() -> list[Source]:
    """Return the microphones, and then the loopbacks. Raises AudioError."""
    library, found = _library(), list[Source]()
    try:
        devices = library.all_microphones(include_loopback=sys.platform != "darwin")
    except _LIBRARY_ERRORS as error:
        raise AudioError("the sound system does not answer") from error
    defaults = _default_id(loopback=False), _default_id(loopback=True)
    for device in devices:
        with suppress(*_LIBRARY_ERRORS):  # It was unplugged just now.
            number = FIRST_NUMBER + len(found)
            found.append(Source(device.id, device.id in defaults, device.isloopback, device.name, number, device))
    return sorted(found, key=lambda source: source.is_loopback)


def _default_id(loopback: bool) -> object:
    try:
        if not loopback:
            return _library().default_microphone().id
        # macOS has no loopback of its speakers, and on Windows it has the speakers' id.
        return {"linux": "{}.monitor", "win32": "{}"}.get(sys.platform, "").format(_library().default_speaker().id)
    except _LIBRARY_ERRORS:
        return None


def _devices_and_defaults() -> object:
    """Return a value that changes whenever `sources` would give others, and that is much quicker to get."""
    with suppress(*_LIBRARY_ERRORS):
        ids = [each.id for each in _library().all_microphones(include_loopback=sys.platform != "darwin")]
        return ids, _default_id(loopback=False), _default_id(loopback=True)
    return None


def _unread_seconds(recorder: Any) -> float:
    """How much audio waits behind the block that was just read, as on a busy machine. Only PulseAudio tells."""
    if sys.platform != "linux":
        return 0.0
    size_bytes = _library().pulseaudio._pulse._pa_stream_readable_size(recorder.stream)
    has_failed = size_bytes > sys.maxsize  # It is -1, unsigned.
    return 0.0 if has_failed else to_seconds(size_bytes // (recorder.channels * np.float32().itemsize))


def find_source(device: int | str | None, loopback: bool = False) -> Source:
    """Return the default, or the source with this number or part of a name. Raises AudioError.

    Where a name fits both kinds, as a headset's does, `loopback` says which is meant.
    """
    everything, default_id = sources(), _default_id(loopback)
    if device is None:
        found = [each for each in everything if each.id == default_id]
        # With no microphone, PulseAudio makes the speakers' loopback the default source.
        if not found or (not loopback and default_id == _default_id(loopback=True)):
            raise AudioError("there are no speakers to listen to" if loopback else "there is no microphone")
        return found[0]
    wanted = str(device).casefold()
    found = [each for each in everything if device in (each.number, each.id)]
    if not found and isinstance(device, str):
        found = [each for each in everything if wanted in each.name.casefold()]
        found = [each for each in found if each.is_loopback == loopback] or found
        found = [each for each in found if each.name.casefold() == wanted] or found
    if len(found) != 1:
        listed = "; ".join(str(each).strip() for each in found or everything) or "none"
        raise AudioError(f"{device!r} does not name one device; there are: {listed}")
    return found[0]


class Capture:
    """Records one source in the background, from its making until `stop` or `close`.

    Unless `is_named`, it follows the default microphone, or with `loopback` the default speakers. It waits for a device
    that has gone. `on_block` gets 16 kHz mono with the time at which it came. `on_change` is called before each new
    stream, and `on_end` after the last block.
    """

    def __init__(
        self,
        source: Source,
        is_named: bool,
        on_block: Callable[[Samples, float], None],
        warn: Callable[[str], None],
        on_change: Callable[[], None] = lambda: None,
        loopback: bool = False,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self.source = source
        self._is_named = is_named
        self._loopback = loopback
        self._on_block, self._warn, self._on_change, self._on_end = on_block, warn, on_change, on_end
        self._stopping = threading.Event()
        self._stop_seconds = math.inf
        self._recording = threading.Event()
        self.block_count = 0
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        """The one thread whose blocks count. One that is replaced ends at its next block, if a block ever comes."""
        self._watcher = threading.Thread(target=self._run, name="whisper-live devices", daemon=True)
        self._open(source)
        self._watcher.start()

    def wait_until_recording(self) -> None:
        """Return after the first block, so that nothing that is said afterwards is missed."""
        self._recording.wait(_START_SECONDS)

    def stop(self) -> None:
        """End after what has been recorded until now, which a busy machine may not have read yet."""
        self._stop_seconds = min(self._stop_seconds, time.monotonic())
        self._stopping.set()

    def close(self) -> None:
        self.stop()
        self._watcher.join()

    def _run(self) -> None:
        try:
            self._watch()
            seen_blocks = -1
            while (reader := self._reader) and reader.is_alive() and seen_blocks != self.block_count:
                seen_blocks = self.block_count
                reader.join(_CLOSING_SECONDS)
        finally:
            self._on_end()

    def _watch(self) -> None:
        is_missing, known = False, None
        while not self._stopping.wait(_POLL_SECONDS):
            is_reading, earlier, known = bool(self._reader and self._reader.is_alive()), known, _devices_and_defaults()
            if is_reading and known == earlier:
                continue
            source = self._wanted_source()
            if source is None:
                self._reader = None  # PulseAudio would move its stream to some other device.
                if not is_missing:
                    self._warn(f"{self.source.name} has gone; waiting for it")
            # PulseAudio also moves a stream whose device stops being the default, so `is_default` is compared too.
            elif source != self.source or not is_reading:
                is_news = is_missing or source.id != self.source.id
                self._open(source)
                if is_news:
                    self._warn(f"now recording {source.name}")
            is_missing = source is None

    def _wanted_source(self) -> Source | None:
        with suppress(AudioError):
            if self._is_named:
                return next((each for each in sources() if each.id == self.source.id), None)
            return find_source(None, self._loopback)
        return None

    def _open(self, source: Source) -> None:
        with self._lock:
            self.source = source
            self._reader = threading.Thread(target=self._read, args=[source], name="whisper-live capture", daemon=True)
            self._on_change()
            self._reader.start()

    def _read(self, source: Source) -> None:
        # All channels are asked for, since SoundCard garbles a single one on Windows.
        with (
            suppress(*_LIBRARY_ERRORS),
            source.device.recorder(SAMPLE_RATE, blocksize=_BLOCK_SAMPLES.get(sys.platform)) as recorder,
        ):
            # The device's own time of a block, plus `origin_seconds`, is when it was recorded.
            device_seconds, origin_seconds = 0.0, math.inf
            while True:
                block = recorder.record(None)
                unread_seconds = _unread_seconds(recorder)
                arrival_seconds = time.monotonic() - unread_seconds
                with self._lock:
                    if self._reader is not threading.current_thread():
                        return
                    self._on_block(block.mean(axis=1, dtype=np.float32), arrival_seconds)
                    self.block_count += 1
                self._recording.set()
                device_seconds += to_seconds(len(block))
                origin_seconds = min(origin_seconds, arrival_seconds - device_seconds)
                # A device that is slow, or has lost samples, would reach the stop late by its own time.
                if max(origin_seconds + device_seconds, arrival_seconds - _MAX_OVERRUN_SECONDS) >= self._stop_seconds:
                    return
