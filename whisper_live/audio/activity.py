"""Where a recording has speech, and where it pauses: the voice detector's opinion, sharpened by the level."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from whisper_live.audio import Samples, to_seconds
from whisper_live.audio.convert import in_chunks
from whisper_live.audio.vad import FRAME_SAMPLES, Vad, VadStream

_STEPS_IN_FRAME = 2
"""The level is measured this often in each frame of the voice detector."""
STEP_S = to_seconds(FRAME_SAMPLES // _STEPS_IN_FRAME)
_BATCH_SAMPLES = 256 * FRAME_SAMPLES
"""This much audio is scored at once, since the detector is slow on short pieces."""
_SPEECH_PROBABILITY = 0.5
"""From this on, a step counts as speech."""
_SILENT_PROBABILITY = 0.15
"""Below this, a step is part of a pause however loud it is."""
_PAUSE_RATIO = 10 ** (-28 / 20)
"""A step this far below the loudest one nearby is part of a pause, whatever the detector says."""
_NEARBY_S = 0.5
"""How far to look for that loudest step."""

_Floats = npt.NDArray[np.float32]


class Span(NamedTuple):
    """A stretch of a recording, in seconds."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Activity:
    """Measures the audio that passes through `hear`. An hour of one channel takes 2 MB."""

    def __init__(self) -> None:
        self.levels: _Floats = np.zeros((1, 0), np.float32)
        """The root mean square in each step of STEP_S, as [channels, steps]. It is set when the audio has ended."""
        self.probabilities: _Floats = self.levels
        """The probability of speech, in the same shape."""

    def hear(self, chunks: Iterable[Samples]) -> Iterator[Samples]:
        """Take chunks that are mono or have a column for each channel, and yield their audio in such columns."""
        vad, streams, measured = Vad(), defaultdict[int, VadStream](VadStream), []
        for batch in in_chunks((np.atleast_2d(chunk.T) for chunk in chunks), _BATCH_SAMPLES):
            channels = np.pad(batch, [(0, 0), (0, -batch.shape[1] % FRAME_SAMPLES)])
            levels = channels.reshape(len(channels), -1, FRAME_SAMPLES // _STEPS_IN_FRAME).std(axis=2)
            scores = vad.score([(streams[at], samples) for at, samples in enumerate(channels)])
            measured.append(np.stack([levels, np.repeat(scores, _STEPS_IN_FRAME, axis=1)]))
            yield batch.T
        if measured:
            self.levels, self.probabilities = np.concatenate(measured, axis=2)

    @property
    def seconds(self) -> float:
        return len(self.levels[0]) * STEP_S

    def speech(self, start: float, end: float, channel: int = 0) -> list[Span]:
        """Return the stretches of speech between two times."""
        within = steps(start, end)
        return _spans(self.probabilities[channel, within] >= _SPEECH_PROBABILITY, within.start)

    def pauses(self, start: float, end: float, channel: int = 0) -> list[Span]:
        """Return the quiet stretches between two times. They may be as short as the closure of a "p" or a "t"."""
        within, loudest = steps(start, end), self.levels[channel, steps(start - _NEARBY_S, end + _NEARBY_S)]
        is_faint = self.levels[channel, within] <= _PAUSE_RATIO * loudest.max(initial=0)
        return _spans(is_faint | (self.probabilities[channel, within] < _SILENT_PROBABILITY), within.start)


def steps(start: float, end: float) -> slice:
    """Return the steps between two times in seconds."""
    return slice(max(round(start / STEP_S), 0), max(round(end / STEP_S), 0))


def _spans(chosen: npt.NDArray[np.bool_], first_step: int) -> list[Span]:
    edges = (np.flatnonzero(np.diff(chosen, prepend=False, append=False)) + first_step) * STEP_S
    return [Span(start, end) for start, end in edges.reshape(-1, 2).tolist()]
