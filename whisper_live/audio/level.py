"""Scaling of audio that is far too quiet or too loud for the models. Usual levels are left alone."""

import numpy as np
import numpy.typing as npt

from whisper_live.audio import Samples

_QUIET_PEAK = 0.1
_LOUD_PEAK = 2.0
"""Lossy codecs and resampling overshoot 1 a little. Floats far above that are on another scale."""
_MAX_GAIN = 32.0


def gains(peaks: npt.ArrayLike, max_gain: float = _MAX_GAIN) -> npt.NDArray[np.float32]:
    """For each peak, the factor that brings it into the usual range."""
    peaks = np.maximum(peaks, _QUIET_PEAK / max_gain, dtype=np.float32)
    return np.where(peaks > _LOUD_PEAK, 1 / peaks, np.maximum(1, _QUIET_PEAK / peaks))


def levelled(samples: Samples) -> Samples:
    """The samples, scaled so that their peak is in the usual range."""
    peak = max(samples.max(initial=0), -samples.min(initial=0))
    return samples if _QUIET_PEAK <= peak <= _LOUD_PEAK else samples * gains(peak)
