"""Finding channels that carry the same sound, as when a mono recording was saved as stereo."""

import numpy as np

from whisper_live.audio import Channels, to_samples

_BLOCK_SAMPLES = to_samples(0.1)
"""The most audio that is judged at once."""
_COMPARED_SAMPLES = to_samples(0.3)
"""Two channels are compared over this much, since different voices can be alike for a moment."""
_MAX_DIFFERENCE = 0.1
"""The share of a copy's power that may differ from the original. A lossy codec leaves about this much at worst."""
_MIN_POWER_RATIO = 0.2
"""A channel that is much quieter than another is its crosstalk, which the crosstalk gate removes."""
_NOISE_POWER_RATIO = 0.001
"""A difference this far below the level of the copied sound is the noise of each channel, and no voice of its own."""
_FORGETTING_SAMPLES = to_samples(5)
"""The remembered level of the copied sound falls by a factor of e in this time."""
_MIN_REPORTED_SAMPLES = to_samples(1)
"""Less copied sound than this is a tone or an announcement that both sides of a call heard."""
_ABOVE_FLOOR_RATIO = 3.0
"""Only sound with this many times the power of the quietest copied sound is reported. Hiss and hum are often shared."""


class CopyFilter:
    """Mutes a channel for as long as it repeats an earlier one, at about its level and in either polarity."""

    def __init__(self, channel_count: int) -> None:
        self._recent = np.zeros((channel_count, 0), np.float32)
        self._copied_power = np.zeros((channel_count, channel_count))
        """As [copy, original], the highest recent power of sound that was copied."""
        self._floor_power = np.full((channel_count, channel_count), np.inf)
        """The lowest power of sound that was copied."""
        self._copied_samples = np.zeros((channel_count, channel_count), int)

    @property
    def copies(self) -> dict[int, int]:
        """For each channel that has been a copy for a while, the index of its original."""
        copied = self._copied_samples >= _MIN_REPORTED_SAMPLES
        return {int(copy): int(copied[copy].argmax()) for copy in np.flatnonzero(copied.any(axis=1))}

    def apply(self, audio: Channels) -> Channels:
        blocks = np.split(audio, range(_BLOCK_SAMPLES, audio.shape[1], _BLOCK_SAMPLES), axis=1)
        return np.concatenate([block * ~self._judge(block)[:, None] for block in blocks], axis=1)

    def _judge(self, block: Channels) -> np.typing.NDArray[np.bool_]:
        """Whether each channel is a copy in this block."""
        self._recent = np.concatenate([self._recent, block], axis=1)[:, -_COMPARED_SAMPLES:]
        recent, new = _covariance(self._recent), _covariance(block)
        power = recent.diagonal()
        own, other = power[:, None], power[None, :]
        gain = recent / np.maximum(other, np.finfo(float).tiny)
        difference = own - gain * recent
        new_difference = new.diagonal()[:, None] - 2 * gain * new + gain**2 * new.diagonal()[None, :]
        is_level = np.minimum(own, other) > _MIN_POWER_RATIO * np.maximum(own, other)
        is_same = np.tril(is_level & (np.maximum(difference, new_difference) < _MAX_DIFFERENCE * own), -1)
        self._floor_power = np.where(is_same, np.minimum(self._floor_power, own), self._floor_power)
        self._copied_samples += (is_same & (own > _ABOVE_FLOOR_RATIO * self._floor_power)) * block.shape[1]
        self._copied_power *= np.exp(-block.shape[1] / _FORGETTING_SAMPLES)
        self._copied_power = np.maximum(self._copied_power, is_same * own)
        is_noise = np.maximum(new_difference, 0) < _NOISE_POWER_RATIO * self._copied_power
        return np.asarray((is_same | (is_noise & is_level)).any(axis=1))


def _covariance(audio: Channels) -> np.typing.NDArray[np.float64]:
    centred = audio - audio.mean(axis=1, keepdims=True, dtype=np.float64)
    return np.asarray(np.einsum("as,bs->ab", centred, centred) / audio.shape[1])
