"""Bringing audio that is far too quiet or too loud to a level that the models know. Usual levels are left alone."""

import numpy as np
import numpy.typing as npt

from whisper_live.audio import Samples

_QUIET_PEAK = 0.1
_LOUD_PEAK = 2.0
_MAX_GAIN = 32.0


def gains(peaks: npt.ArrayLike) -> npt.NDArray[np.float32]:
    peaks = np.maximum(peaks, _QUIET_PEAK / _MAX_GAIN, dtype=np.float32)
    return np.where(peaks > _LOUD_PEAK, 1 / peaks, np.maximum(1, _QUIET_PEAK / peaks))


def levelled(samples: Samples) -> Samples:
    peak = max(samples.max(initial=0), -samples.min(initial=0))
    return samples if _QUIET_PEAK <= peak <= _LOUD_PEAK else samples * gains(peak)
