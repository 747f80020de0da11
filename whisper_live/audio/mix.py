"""Mixing a recording's channels to one, in which no speech cancels out or drowns."""

import numpy as np
import numpy.typing as npt

_SURROUND_WEIGHT = 0.06
"""Each other channel's weight against a centre channel's 1. Dialogue stands out, and other speech stays audible."""
_FIVE_POINT_ONE = "FL", "FR", "FC", "LFE", "BL", "BR"
"""What six channels without names are, if they are surround sound."""
_LEVEL_WINDOW_S = 0.05
_VARYING_POWER_RATIO = 2.5
"""A channel holds more than steady noise if its loudest window has this many times its mean power."""
_FAINT_POWER_RATIO = 0.01
"""A steady centre channel this far below the loudest channel is not in use."""
_MAX_BASS_HZ = 400
"""A channel for low-frequency effects has its power below this. A microphone's hiss or speech has not."""
_POLARITY_WINDOW_S = 0.25
_POLARITY_STRIDE = 5
_INVERTED_POWER_RATIO = 4.0
"""A stereo pair counts as inverted where its difference has this many times the power of its sum."""

_Floats = npt.NDArray[np.float32]


class Mixer:
    """Averages the channels, but lets the centre of surround sound stand out, since the dialogue is there.

    Names do not tell surround sound from a recorder's microphones: FLAC and Opus call any six channels 5.1, and WAV may
    name none. So the sound so far decides. Use one mixer for consecutive blocks of one format.
    """

    def __init__(self, count: int, rate: int, names: tuple[str, ...]) -> None:
        self.format = count, rate, names
        self._rate, self._named = rate, bool(names)
        self._names = names or (_FIVE_POINT_ONE if count == len(_FIVE_POINT_ONE) else ())
        self._unmeasured = np.zeros((count, 0), np.float32)
        self._window_count = 0
        self._peak_power, self._power_sum = np.zeros(count), np.zeros(count)
        self._slope_power_sum = 0.0
        """That of the steps between the samples of the LFE channel. It rises with the frequency."""

    def mix(self, channels: _Floats) -> _Floats:
        count = len(channels)
        if count == 1:
            return np.asarray(channels[0])
        weights = np.full(count, 1 / count, np.float32)
        if count >= 5 and "FC" in self._names:
            self._measure(channels)
            if self._centre_has_dialogue():
                weights[:] = _SURROUND_WEIGHT
                weights[self._names.index("FC")] = 1
                weights /= weights.sum()
        mix = channels[1] * (weights[1] * _polarity(channels[0], channels[1], self._rate))
        for index in 0, *range(2, count):
            mix += channels[index] * weights[index]
        return np.asarray(mix)

    def _measure(self, channels: _Floats) -> None:
        samples, size = np.concatenate([self._unmeasured, channels], axis=1), round(_LEVEL_WINDOW_S * self._rate)
        whole = samples.shape[1] // size
        windows = samples[:, : whole * size].reshape(len(samples), whole, size)
        self._unmeasured = samples[:, whole * size :]
        power = windows.var(axis=2)
        self._window_count += whole
        self._peak_power = np.maximum(self._peak_power, power.max(axis=1, initial=0))
        self._power_sum += power.sum(axis=1)
        if "LFE" in self._names:
            self._slope_power_sum += float(np.diff(windows[self._names.index("LFE")]).var(axis=1).sum())

    def _centre_has_dialogue(self) -> bool:
        varying = self._peak_power * self._window_count > _VARYING_POWER_RATIO * self._power_sum
        centre = self._names.index("FC")
        if not np.delete(varying, centre).any():  # No other channel has anything to lose yet.
            return bool(varying[centre] or self._peak_power[centre] > _FAINT_POWER_RATIO * self._peak_power.max())
        if not varying[centre] or "LFE" not in self._names:
            return bool(varying[centre])
        lfe = self._names.index("LFE")
        is_bass = self._slope_power_sum <= (2 * np.pi * _MAX_BASS_HZ / self._rate) ** 2 * self._power_sum[lfe]
        # Three microphones and three inputs that are switched off would otherwise pass.
        return bool(is_bass and (self._named or self._power_sum[lfe:].any()))


def _polarity(left: _Floats, right: _Floats, rate: int) -> _Floats:
    """-1 for the samples at which one side is the other inverted, as a miswired cable makes it, and otherwise 1."""
    windows = max(1, round(len(left) / rate / _POLARITY_WINDOW_S))
    edges = np.arange(windows + 1) * len(left) // windows
    starts = edges[:-1] // _POLARITY_STRIDE
    left, right = left[::_POLARITY_STRIDE].astype(np.float64), right[::_POLARITY_STRIDE]
    pair = np.array([left + right, left - right])
    power = np.add.reduceat(pair * pair, starts, axis=1)
    if len(left) > _POLARITY_STRIDE:  # A DC offset says nothing about polarity.
        power -= np.add.reduceat(pair, starts, axis=1) ** 2 / np.diff(starts, append=len(left))
    inverted = power[1] > _INVERTED_POWER_RATIO * np.abs(power[0])
    signs = np.where(inverted, np.float32(-1), np.float32(1))
    return np.repeat(signs, np.diff(edges)) if inverted.any() else signs[:1]
