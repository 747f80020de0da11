"""Scaling of audio that is far too quiet or too loud for the models. Usual levels are left alone."""

import numpy as np
import numpy.typing as npt

from whisper_live.audio import Samples

_QUIET_PEAK = 0.1
_LOUD_PEAK = 2.0
"""Lossy codecs and resampling overshoot 1 a little. Floats far above that are on another scale."""
_MAX_GAIN = 32.0
_MAX_OFFSET_SHARE = 0.02


def gains(peaks: npt.ArrayLike, max_gain: float = _MAX_GAIN, quiet: float = _QUIET_PEAK) -> npt.NDArray[np.float32]:
    """For each peak, the factor that raises it to `quiet` or lowers it to full scale, or 1 if it is usual."""
    peaks = np.maximum(peaks, quiet / max_gain, dtype=np.float32)
    return np.where(peaks > _LOUD_PEAK, 1 / peaks, np.maximum(1, quiet / peaks))


def levelled(samples: Samples) -> Samples:
    """The samples without a DC offset, and scaled so that their peak is in the usual range."""
    if not samples.size:
        return samples
    offset, high, low = samples.mean(), samples.max(), samples.min()
    if abs(offset) > _MAX_OFFSET_SHARE * (high - low):
        # Exact zeros are silence that was put in, and never had the offset.
        sounding = samples != 0
        samples = np.where(sounding, samples - samples.mean(where=sounding), np.float32(0))
        high, low = samples.max(), samples.min()
    peak = max(high, -low)
    return samples if _QUIET_PEAK <= peak <= _LOUD_PEAK else samples * gains(peak)
