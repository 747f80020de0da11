"""Cutting a stream's speech into steps, and finding the voices in each."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from whisper_live.audio import Samples, to_samples, to_seconds
from whisper_live.audio.vad import FRAME_SAMPLES as VAD_FRAME_SAMPLES
from whisper_live.audio.vad import Probabilities
from whisper_live.enrich.speakers.clustering import Voiceprint
from whisper_live.enrich.speakers.models import FIRST_FRAME_SAMPLE, FRAME_SAMPLES, Floats, SpeakerModels

_SPEECH_PROBABILITY = 0.3
_LEAD_SAMPLES = to_samples(0.3)
"""A step starts this long before the voice detector hears speech."""
_PAUSE_SAMPLES = to_samples(0.3)
"""This is shorter than the pause that completes a segment, which gives the analysis a head start on the text."""
_STEP_SAMPLES = to_samples(3)
_WINDOW_SAMPLES = to_samples(5)
"""The segmentation hears this much: a step, and the audio before it."""
_SHORTEST_WINDOW_SAMPLES = to_samples(2)
_FEWEST_FRAMES = to_samples(0.15) // FRAME_SAMPLES
_NARROWBAND_POWER_RATIO = 1e-3


@dataclass(frozen=True, slots=True)
class Step:
    """A few seconds of new speech, at the end of a window of audio."""

    window: Samples
    start_sample: int
    end_sample: int


@dataclass(frozen=True, slots=True)
class Voice:
    """One speaker's part in a step."""

    spans: tuple[tuple[int, int], ...]
    """The start and the end of each stretch in which they talk, in samples of the stream."""
    voiceprint: Voiceprint


class StepCutter:
    """Ends a step at each pause, and after a few seconds of speech. The steps depend on the audio alone."""

    def __init__(self, start_sample: int) -> None:
        self._audio: Samples = np.zeros(0, np.float32)
        self._received_sample = self._scored_sample = self._cut_sample = self._speech_sample = start_sample
        self.open_sample: int | None = None
        """Where the speech starts that is in no step yet."""

    def push(self, samples: Samples, probabilities: Probabilities) -> list[Step]:
        self._audio = np.concatenate([self._audio[-_WINDOW_SAMPLES - VAD_FRAME_SAMPLES :], samples])
        self._received_sample += len(samples)
        steps = []
        for is_speech in (probabilities >= _SPEECH_PROBABILITY).tolist():
            if is_speech and self.open_sample is None:
                self.open_sample = max(self._cut_sample, self._scored_sample - _LEAD_SAMPLES)
            self._scored_sample = now = self._scored_sample + VAD_FRAME_SAMPLES
            self._speech_sample = now if is_speech else self._speech_sample
            if self.open_sample is not None and (
                now - self._speech_sample >= _PAUSE_SAMPLES or now - self.open_sample >= _STEP_SAMPLES
            ):
                steps += self.cut()
        return steps

    def cut(self) -> list[Step]:
        """End the open step now, if there is one."""
        if self.open_sample is None:
            return []
        end = len(self._audio) - (self._received_sample - self._scored_sample)
        window = self._audio[max(0, end - _WINDOW_SAMPLES) : end].copy()
        step = Step(window, self.open_sample, self._scored_sample)
        self.open_sample, self._cut_sample = None, self._scored_sample
        return [step]


def find_voices(models: SpeakerModels, step: Step) -> list[Voice]:
    """The voices in a step, in the order in which they begin. One that never talks alone is left out."""
    window = np.pad(step.window, (max(0, _SHORTEST_WINDOW_SAMPLES - len(step.window)), 0))
    active, frames = _activity(models, window)
    first_sample = step.end_sample - len(window) + FIRST_FRAME_SAMPLE
    skipped = max(0, (step.start_sample - first_sample) // FRAME_SAMPLES)
    active, frames, first_sample = active[skipped:], frames[skipped:], first_sample + skipped * FRAME_SAMPLES
    if active.sum(axis=0).max() < _FEWEST_FRAMES:  # The voice detector heard speech all the same.
        active = np.ones((len(active), 1), bool)
    voices = []
    for talks in active.T:
        if (alone := talks & (active.sum(axis=1) == 1)).sum() >= _FEWEST_FRAMES:
            edges = first_sample + FRAME_SAMPLES * np.flatnonzero(np.diff(talks, prepend=False, append=False))
            spans = tuple((start, end) for start, end in edges.reshape(-1, 2).tolist())
            voices.append(Voice(spans, _voiceprint(models, frames[alone])))
    return sorted(voices, key=lambda voice: voice.spans[0])


def clip_voiceprint(models: SpeakerModels, clip: Samples) -> Voiceprint | None:
    """The print of whoever talks most in a known speaker's recording, or None if nobody does."""
    active, frames = _activity(models, clip)
    talks = active[:, active.sum(axis=0).argmax()]
    return _voiceprint(models, frames[talks]) if talks.sum() >= _FEWEST_FRAMES else None


def _activity(models: SpeakerModels, window: Samples) -> tuple[npt.NDArray[np.bool_], Floats]:
    """Who talks in each frame, as [frames, 3], and the audio as [frames, samples]."""
    active = models.segment(window) > 0.5
    return active, window[FIRST_FRAME_SAMPLE:][: len(active) * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)


def _voiceprint(models: SpeakerModels, frames: Floats) -> Voiceprint:
    seconds = to_seconds(frames.size)
    return Voiceprint(models.embed(frames.ravel()) * np.float32(seconds), seconds, seconds * _is_narrowband(frames))


def _is_narrowband(frames: Floats) -> bool:
    """Whether the audio has next to nothing above 4 kHz, as after a telephone line."""
    power = (np.abs(np.fft.rfft(frames * np.hanning(FRAME_SAMPLES))) ** 2).sum(axis=0)
    hertz = np.fft.rfftfreq(FRAME_SAMPLES, to_seconds(1))
    return bool(power[hertz > 4400].mean() < _NARROWBAND_POWER_RATIO * power[(hertz > 2000) & (hertz < 3400)].mean())
