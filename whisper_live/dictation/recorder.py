"""Opens the microphone for each dictation, and closes it at the end, whatever the model is still busy with."""

import math
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice

import numpy as np

from whisper_live.audio import SAMPLE_RATE, Samples, to_samples
from whisper_live.audio.vad import Vad
from whisper_live.client.devices import Microphone, played
from whisper_live.client.display import Display
from whisper_live.dictation.pauses import PauseShortener
from whisper_live.errors import AudioError

_HOLD_S = 0.4
"""A key that is down for this long is held, and its release ends the dictation. After a tap, the next press does."""
_BRIDGE_S = 3.0
"""The server is kept waiting for this much of a pause. It completes the text two seconds after that."""
_FORGOTTEN_S = 60.0
"""After this much silence the user has forgotten the microphone, and we close it."""
_OPEN_HZ, _CLOSED_HZ = 880, 440
"""The pitches of the two tones."""
_TONE_SAMPLES = to_samples(0.08)
_TONE_LEVEL = 0.15
_WAKE_S = 0.5
"""Windows handles Ctrl-C only when a wait ends, so none is longer than this."""


class Recording:
    """The audio of one dictation, with its pauses shortened."""

    def __init__(self, vad: Vad | None) -> None:
        """Without a voice detector, all of the audio is kept."""
        self._shortener = vad and PauseShortener(vad)
        self._chunks: queue.SimpleQueue[Samples | None] = queue.SimpleQueue()
        self.kept: list[Samples] = []
        """All that a microphone has given, to be saved if it gets no text."""
        self.awaits_more = True
        """Whether the words so far may go on after a pause."""
        self.ended_at_s = math.inf

    @property
    def pauses_s(self) -> list[float]:
        return self._shortener.pauses_s if self._shortener else []

    def shortened(self, chunks: Iterable[Samples], live: bool = False) -> Iterator[Samples]:
        if not (shortener := self._shortener):
            yield from chunks
            return
        for chunk in chunks:
            if len(wanted := shortener.push(chunk)):
                yield wanted
            elif live and self.awaits_more and shortener.silent_s < _BRIDGE_S:
                yield shortener.filler()
            elif live and shortener.silent_s > _FORGOTTEN_S:
                raise AudioError(f"nothing was said for {_FORGOTTEN_S:.0f} s, so the dictation has ended")
        yield shortener.finish()

    def add(self, chunk: Samples) -> None:
        self.kept.append(chunk)
        self._chunks.put(chunk)

    def close(self) -> None:
        self.ended_at_s = time.monotonic()
        self._chunks.put(None)

    def __iter__(self) -> Iterator[Samples]:
        while (chunk := self._chunks.get()) is not None:
            yield chunk


class Recorder:
    """Turns presses of the key into recordings. Iterate over it for them. Any thread may call its methods."""

    def __init__(self, device: int | str | None, vad: Vad | None, display: Display, sounds: bool) -> None:
        Microphone(device)  # A wrong device should show now, and not at the first press.
        self._device, self._vad, self._display, self._sounds = device, vad, display, sounds
        self._recordings: queue.SimpleQueue[Recording | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._open: tuple[Microphone, Recording, threading.Thread] | None = None
        self._pressed_at_s = math.inf

    def __iter__(self) -> Iterator[Recording]:
        while True:
            try:
                recording = self._recordings.get(timeout=_WAKE_S)
            except queue.Empty:
                continue
            if recording is None:
                return
            yield recording

    def on_key(self, down: bool) -> None:
        if down:
            self.toggle()
            self._pressed_at_s = time.monotonic()
        elif time.monotonic() - self._pressed_at_s >= _HOLD_S:
            self.stop()

    def toggle(self) -> None:
        with self._lock:
            if self._open and self._open[2].is_alive():
                self.stop()
                return
            try:
                microphone = Microphone(self._device, self._display.warn)
            except AudioError as error:
                self._display.warn(str(error))
                return
            recording = Recording(self._vad)
            thread = threading.Thread(target=self._record, args=[microphone, recording], daemon=True)
            self._open = microphone, recording, thread
            thread.start()

    def stop(self, only: Recording | None = None) -> None:
        """Close the microphone, unless it is open for another recording than `only`."""
        with self._lock:
            if self._open and only in (None, self._open[1]):
                (microphone, _, thread), self._open = self._open, None
                microphone.stop()
                thread.join()

    def close(self) -> None:
        """End the iteration after the recordings that have begun."""
        self.stop()
        self._recordings.put(None)

    def _record(self, microphone: Microphone, recording: Recording) -> None:
        try:
            # The recording ends first, since its text need not wait for the device to close.
            with microphone, closing(recording):
                chunks = iter(microphone)
                first = list(islice(chunks, 1))  # Only now is the device really recording.
                self._recordings.put(recording)
                self._announce(f"Listening to {microphone.name}.", _OPEN_HZ)
                for chunk in recording.shortened(chain(first, chunks), live=True):
                    recording.add(chunk)
        except AudioError as error:
            self._display.warn(str(error))
        finally:
            self._announce("The microphone is closed.", _CLOSED_HZ)

    def _announce(self, message: str, pitch_hz: int) -> None:
        if self._sounds:
            threading.Thread(target=_play_tone, args=[pitch_hz]).start()
        self._display.note(message)


def _play_tone(pitch_hz: int) -> None:
    wave = np.sin(2 * np.pi * pitch_hz / SAMPLE_RATE * np.arange(_TONE_SAMPLES)) * np.hanning(_TONE_SAMPLES)
    for _ in played([(_TONE_LEVEL * wave).astype(np.float32)]):
        pass
