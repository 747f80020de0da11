"""Microphones and speakers. This is the only module that needs PortAudio, and it loads it on first use."""

import math
import queue
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, product
from typing import Any, Self

from whisper_live.audio import SAMPLE_RATE, Samples, to_samples
from whisper_live.audio.format import AudioFormat
from whisper_live.audio.stream import StreamDecoder
from whisper_live.client import sound_system
from whisper_live.errors import AudioError

_BLOCKS_PER_SECOND = 20
_MAX_QUEUED_BLOCKS = 60 * _BLOCKS_PER_SECOND
_STALLED_SECONDS = 10
_CATCH_UP_SECONDS = 0.5
"""After `stop`, the audio from before it is awaited for at most this long. An overflow may have lost some."""
_MUTED_SAMPLES = to_samples(5)


def _sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise AudioError(
            "the microphone needs the PortAudio library: `sudo apt install libportaudio2` on Debian and Ubuntu, "
            "`sudo dnf install portaudio` on Fedora"
        ) from error
    return sounddevice


def input_devices(note: Callable[[str], None] = lambda _: None) -> list[str]:
    """Return a line for each input, starting with its number. `note` is told why the sound system's are missing."""
    try:
        lines = list(map(str, sound_system.sources()))
    except AudioError as error:
        note(f"The names of the desktop's own devices are missing, since {error}")
        return _portaudio_lines(mark_default=True)
    with suppress(AudioError):
        lines += _portaudio_lines(mark_default=False)
    return lines


def _portaudio_lines(mark_default: bool) -> list[str]:
    sounddevice = _sounddevice()
    return [
        f"{device['index']:>3}  {device['name']} ({sounddevice.query_hostapis(device['hostapi'])['name']})"
        + ("  [default]" if mark_default and device["index"] == sounddevice.default.device[0] else "")
        for device in sounddevice.query_devices()
        if device["max_input_channels"]
    ]


def _find_input(device: int | str | None) -> sound_system.Source | dict[str, Any]:
    """Return a source of the sound system, or PortAudio's description of a device. Raises AudioError."""
    finders = [_find_portaudio_input, sound_system.find_source]
    if isinstance(device, str) and sys.platform == "linux":
        finders.reverse()  # PortAudio would take the hardware of that name away from the sound server.
    for find in finders:
        with suppress(AudioError):
            return find(device)
    notes = list[str]()
    found = "; ".join(line.strip() for line in input_devices(notes.append)) or "none"
    if device is None:
        raise AudioError("there is no microphone")
    raise AudioError(". ".join([f"{device!r} does not name one microphone; there are: {found}", *notes]))


def _find_portaudio_input(device: int | str | None) -> sound_system.Source | dict[str, Any]:
    sounddevice = _sounddevice()
    try:
        return dict(sounddevice.query_devices(device, "input"))
    except (ValueError, sounddevice.PortAudioError) as error:
        raise AudioError(str(error)) from error


class Microphone:
    """Records inside a `with` block. Iterate over it for chunks; after `stop`, it yields the rest and ends.

    `device` is a number or a part of a name, as `whisper-live listen --list_devices` shows them.
    """

    def __init__(self, device: int | str | None = None, warn: Callable[[str], None] = lambda _: None) -> None:
        self._device = _find_input(device)
        self._is_named = device is not None
        self.name = str(self._device["name"] if isinstance(self._device, dict) else self._device.name)
        self._warn = warn
        self._blocks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._stopped_at = math.inf
        self._began_at = math.inf
        """When PortAudio recorded the first sample, judging by the block that came soonest."""
        self._block_count = 0
        self._stop_capture: Callable[[], None] = lambda: None
        self._overflowed = False

    def __enter__(self) -> Self:
        if isinstance(self._device, dict):
            self._open_with_portaudio(self._device)
        else:
            self._decoder = StreamDecoder(AudioFormat("float32", SAMPLE_RATE, 1))
            self._stream: Any = sound_system.Capture(
                self._device,
                self._is_named,
                lambda samples, _: self._put(samples.tobytes()),
                self._warn,
                on_end=lambda: self._blocks.put(None),
            )
            self._stop_capture = self._stream.stop
            if self._stopped_at < math.inf:
                self._stop_capture()
            self._stream.wait_until_recording()
        return self

    def _open_with_portaudio(self, device: dict[str, Any]) -> None:
        self._sounddevice = _sounddevice()
        # A device with no sound server in front of it accepts only its native rates and channel counts.
        rates = dict.fromkeys([SAMPLE_RATE, round(device["default_samplerate"]), 48_000, 44_100])
        for rate, channels in product(rates, dict.fromkeys([1, 2, device["max_input_channels"]])):
            settings = {"device": device["index"], "samplerate": rate, "channels": channels, "dtype": "int16"}
            try:
                self._sounddevice.check_input_settings(**settings)
                self._stream = self._sounddevice.RawInputStream(
                    **settings,
                    blocksize=rate // _BLOCKS_PER_SECOND,
                    callback=self._on_block,
                    finished_callback=lambda: self._blocks.put(None),
                )
                self._stream.start()
            except self._sounddevice.PortAudioError as error:
                cause = error.args[0]
            else:
                self._decoder = StreamDecoder(AudioFormat("int16", rate, channels))
                return
        raise AudioError(f"cannot record from {self.name}: {cause}")

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._stream.close()

    def stop(self) -> None:
        """Stop recording. This is safe to call from any thread and from a signal handler."""
        self._stopped_at = min(self._stopped_at, time.monotonic())
        self._stop_capture()

    def __iter__(self) -> Iterator[Samples]:
        heard, samples, warned = False, 0, False
        blocks = iter(lambda: self._blocks.get(timeout=_STALLED_SECONDS), None)
        with suppress(queue.Empty):
            for (chunk,) in chain.from_iterable(map(self._decoder.push, blocks)):
                heard = heard or bool(chunk.any())
                if not heard and samples < _MUTED_SAMPLES <= samples + len(chunk):
                    self._warn(
                        f"{self.name} gives only silence: is it muted, or is this program not allowed to use it?"
                    )
                if self._overflowed and not warned:
                    self._warn(f"some audio from {self.name} was lost, because it was not taken in time")
                    warned = True
                samples += len(chunk)
                yield chunk
        yield from (chunk for (chunk,) in self._decoder.finish())
        if self._stopped_at == math.inf:
            raise AudioError(f"{self.name} has stopped recording: was it unplugged?")

    def _on_block(self, data: Any, _frames: int, _time: object, status: Any) -> None:
        self._overflowed |= bool(status.input_overflow)
        self._put(bytes(data))
        # On a busy machine, the last words before `stop` are still in the sound system's buffer.
        self._block_count += 1
        now, received_seconds = time.monotonic(), self._block_count / _BLOCKS_PER_SECOND
        self._began_at = min(self._began_at, now - received_seconds)
        if max(self._began_at + received_seconds, now - _CATCH_UP_SECONDS) >= self._stopped_at:
            raise self._sounddevice.CallbackStop

    def _put(self, block: bytes) -> None:
        if self._blocks.qsize() < _MAX_QUEUED_BLOCKS:
            self._blocks.put(block)
        else:
            self._overflowed = True


def played(chunks: Iterable[Samples]) -> Iterator[Samples]:
    """Yield the chunks, and play them for as long as there are speakers that work."""
    chunks = iter(chunks)
    try:
        sounddevice = _sounddevice()
    except AudioError:
        pass
    else:
        with (
            suppress(sounddevice.PortAudioError),
            sounddevice.OutputStream(SAMPLE_RATE, channels=1, dtype="float32", latency=0.3) as speakers,
        ):
            for chunk in chunks:
                yield chunk
                speakers.write(chunk)
    yield from chunks
