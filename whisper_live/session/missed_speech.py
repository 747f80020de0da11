"""Signs that the voice detector is missing a voice, as it does with singing and with speech over loud music."""

from collections import deque
from collections.abc import Sequence
from functools import cache
from statistics import fmean

import numpy as np
import numpy.typing as npt

from whisper_live.audio import SAMPLE_RATE, Samples, to_samples
from whisper_live.audio.vad import FRAME_SAMPLES
from whisper_live.session.options import VadOptions

BLOCK_SAMPLES = 12 * FRAME_SAMPLES
"""Rejected audio is examined in blocks of this length."""

TRACE_PROBABILITY = 0.15
"""A masked voice often passes this probability. Noise and instruments seldom do."""
_TRACE_GAP_SAMPLES = to_samples(2)
"""An unsure trace ends after this much audio without one."""
_MIN_TRACE_FRAMES = 15
"""Fewer frames than this say nothing about a voice."""
_TRACE_MEMORY_FRAMES = 100
"""A voice is judged by this many of its trace's last frames."""
_SURE_PROBABILITY = 0.75
"""A voice is masked if its mean probability is below this."""
_LATEST_PROBABILITY = VadOptions().threshold
"""It is also masked if the mean of its last _MIN_TRACE_FRAMES is below this."""

_MIN_POWER = 0.003**2
_VOICE_POWER_SHARE = 0.2
"""Sound that is this far below a recent clear voice is background."""
_VOICE_MEMORY_SAMPLES = to_samples(10)
_BAND_EDGES_HZ = 125, 375, 625, 875, 1250, 1750, 2375, 3125, 4000
_BAND_RANGE = 0.001
"""A band with less than this share of the block's power is too weak to show a change."""
_MIN_CHANGE_DB = 1.5
"""Between two blocks of steady noise, such as a fan's, the bands differ by about half of this."""
_SOUND_GAP_SAMPLES = to_samples(1.5)


class VoiceTrace:
    """The latest run of frames in which the detector found at least a trace of a voice."""

    def __init__(self) -> None:
        self.start_sample = 0
        self._end_sample = -_TRACE_GAP_SAMPLES
        self._probabilities: deque[float] = deque(maxlen=_TRACE_MEMORY_FRAMES)
        self._is_unsure: bool | None = None
        """None until it is asked for, because every frame of a pause asks again."""

    def add(self, probabilities: Sequence[float], start_sample: int) -> None:
        """Take the consecutive frames from `start_sample` on. Each must reach TRACE_PROBABILITY."""
        gap, before = start_sample - self._end_sample, self._probabilities
        # A clear voice's trace ends at any gap, or it would outweigh a masked voice that follows it.
        if gap >= _TRACE_GAP_SAMPLES or (
            gap and len(before) >= _MIN_TRACE_FRAMES and fmean(before) >= _SURE_PROBABILITY
        ):
            self.start_sample = start_sample
            before.clear()
        self._end_sample = start_sample + len(probabilities) * FRAME_SAMPLES
        before.extend(probabilities)
        self._is_unsure = None

    def is_masked(self, at_sample: int) -> bool:
        """Whether there has been a voice until just now, of which the detector was mostly unsure."""
        if len(self._probabilities) < _MIN_TRACE_FRAMES or at_sample - self._end_sample > _TRACE_GAP_SAMPLES:
            return False
        if self._is_unsure is None:
            latest = list(self._probabilities)[-_MIN_TRACE_FRAMES:]  # The music may have begun in mid-speech.
            self._is_unsure = fmean(self._probabilities) < _SURE_PROBABILITY or fmean(latest) < _LATEST_PROBABILITY
        return self._is_unsure


class RejectedSound:
    """The latest stretch of rejected audio that could hold a voice: it keeps changing, and is loud or has a trace."""

    def __init__(self, start_sample: int) -> None:
        self._voice_power, self._voice_end_sample = 0.0, start_sample
        self.restart(start_sample)

    def restart(self, at_sample: int) -> None:
        """Examine the audio from here on."""
        self.examined_sample = at_sample
        self._traces: deque[int] = deque()
        """Where the frames with a trace of a voice start, in the audio that is yet to be examined."""
        self.drop()
        self._bands_db: npt.NDArray[np.float64] | None = None

    @property
    def has_ended(self) -> bool:
        return not self.changing_samples or self.examined_sample - self.end_sample >= _SOUND_GAP_SAMPLES

    @property
    def has_trace(self) -> bool:
        """Whether the detector found enough of a trace in the stretch to suggest a voice, however quiet."""
        return self._traced_frames >= _MIN_TRACE_FRAMES

    def drop(self) -> None:
        """Forget the stretch."""
        self.start_sample = self.end_sample = self.examined_sample
        self.changing_samples = 0
        """How much of the stretch is loud and changing. The rest is short gaps."""
        self._traced_frames = 0

    def note_trace(self, start_sample: int) -> None:
        """Take a frame outside any utterance that reached TRACE_PROBABILITY."""
        self._traces.append(start_sample)

    def note_voice(self, power: float, end_sample: int) -> None:
        """Take the level of speech that the detector was sure of."""
        self._voice_power, self._voice_end_sample = power, end_sample

    def is_loud(self, power: float, at_sample: int) -> bool:
        recent = at_sample - self._voice_end_sample <= _VOICE_MEMORY_SAMPLES
        return power >= max(_MIN_POWER, _VOICE_POWER_SHARE * self._voice_power * recent)

    def is_as_loud_as_voice(self, power: float) -> bool:
        """Whether there has been a clear voice, however long ago, and this sound is no background to it."""
        return power >= _VOICE_POWER_SHARE * self._voice_power > 0

    def examine(self, block: Samples) -> None:
        """Take the block that starts at `examined_sample`."""
        self.examined_sample += len(block)
        traced = 0
        while self._traces and self._traces[0] < self.examined_sample:
            self._traces.popleft()
            traced += 1
        before, power = self._bands_db, power_of(block)
        audible = power >= _MIN_POWER if traced else self.is_loud(power, self.examined_sample)
        self._bands_db = now = _bands_db(block) if audible else None
        if now is not None and (before is None or np.sqrt(np.mean((now - before) ** 2)) >= _MIN_CHANGE_DB):
            self.end_sample = self.examined_sample
            self.changing_samples += len(block)
            self._traced_frames += traced


def power_of(samples: Samples) -> float:
    """The mean power without the DC offset."""
    count = max(1, len(samples))
    return float(samples @ samples) / count - (float(samples.sum()) / count) ** 2


@cache
def _window() -> Samples:
    return np.hanning(BLOCK_SAMPLES).astype(np.float32)


def _bands_db(block: Samples) -> npt.NDArray[np.float64]:
    spectrum = np.abs(np.fft.rfft(block * _window())) ** 2
    bands = np.add.reduceat(spectrum, np.array(_BAND_EDGES_HZ) * len(block) // SAMPLE_RATE)[:-1]
    return np.asarray(10 * np.log10(bands + _BAND_RANGE * bands.sum() + _MIN_POWER))
