"""Subtracting the voice that leaks from each of two channels into the other, as an echo canceller does."""

import numpy as np
import numpy.typing as npt
from numpy.lib.stride_tricks import sliding_window_view

from whisper_live.audio import Channels

HOP_SAMPLES = 256
BLOCK_SAMPLES = 32 * HOP_SAMPLES
"""The filter is this long, and is improved after each block of this much audio."""
_KEPT_BLOCKS = 6
_ITERATIONS = 4
_FEWEST_HOPS = 8
"""A block with fewer hops of pure leak teaches nothing."""
_TRUSTED_RESIDUAL = 0.1
"""A filter is used only while it leaves less than this share of a pure leak's power."""
_CONVERGED_RESIDUAL = 0.002
"""Improving the filter further is not worth the time."""
_MOST_GAIN = 4.0
"""Where subtracting raises the last hop's power more than this, there was no leak, and the audio stays as it is.
Otherwise the filter's own error would fill a digital silence, and the model would write a word for it."""
_SPEECH_HOPS = 4
_SPEECH_MARGIN = 8.0
_LEAST_SPEECH_SHARE = 0.1
"""The channel's own speaker talks if the filter leaves 8 times its usual share of the last hops, and at least this."""

Flags = npt.NDArray[np.bool_]


class LeakFilter:
    """Removes the other channel from one channel. It learns the path only from hops that hold nothing but the leak.

    Until it has learnt a path, it leaves the audio exactly as it is. No piece may reach past the end of a block.
    """

    def __init__(self) -> None:
        self._audio = np.zeros((3, 2 * BLOCK_SAMPLES), np.float32)
        """The last block and the current one of this channel, of the other, and of the result."""
        self._filled = BLOCK_SAMPLES
        self._leak_only: list[bool] = []
        """For each whole hop of the current block."""
        self._examples: list[tuple[npt.NDArray[np.complex64], Channels, Flags]] = []
        """Recent blocks with a pure leak: the other channel's spectrum, this channel, and where the leak is pure."""
        self._response = np.zeros(BLOCK_SAMPLES + 1, np.complex64)
        self._residual = 1.0

    def subtract(self, own: Channels, other: Channels) -> Channels:
        start, self._filled = self._filled, self._filled + len(own)
        self._audio[:, start : self._filled] = own, other, own
        if self._residual >= _TRUSTED_RESIDUAL:
            return own.copy()
        leak = np.fft.irfft(np.fft.rfft(self._audio[1]) * self._response)
        self._audio[2, start : self._filled] -= leak[start : self._filled]
        energies = np.cumsum(self._audio[::2, start - HOP_SAMPLES : self._filled] ** 2, axis=1, dtype=np.float64)
        before, after = energies[:, HOP_SAMPLES:] - energies[:, :-HOP_SAMPLES]
        return np.where(after > _MOST_GAIN * before, own, self._audio[2, start : self._filled])

    def judge(self, leak_only: Flags) -> Flags:
        """Take which of the newly completed hops the gate would mute. Return which hold the own speaker after all."""
        self._leak_only += leak_only.tolist()
        speech = np.zeros_like(leak_only)
        if self._residual < _TRUSTED_RESIDUAL:
            hops = self._audio[::2, : self._filled // HOP_SAMPLES * HOP_SAMPLES].reshape(2, -1, HOP_SAMPLES)
            powers = (hops[:, 1 - _SPEECH_HOPS - len(leak_only) :] ** 2).sum(axis=2)
            before, after = sliding_window_view(powers, _SPEECH_HOPS, axis=1).sum(axis=2)
            speech = after > before * max(_LEAST_SPEECH_SHARE, _SPEECH_MARGIN * self._residual)
        if self._filled == 2 * BLOCK_SAMPLES:
            if sum(self._leak_only) >= _FEWEST_HOPS:
                self._learn(np.array(self._leak_only))
            self._audio = np.pad(self._audio[:, BLOCK_SAMPLES:], ((0, 0), (0, BLOCK_SAMPLES)))
            self._filled, self._leak_only = BLOCK_SAMPLES, []
        return speech

    def _learn(self, leak_only: Flags) -> None:
        own, other = self._audio[0, BLOCK_SAMPLES:], np.fft.rfft(self._audio[1]).astype(np.complex64)
        # The filter is judged on audio that it has not learnt from. The median ignores a few hops of the own speaker.
        left = own - np.fft.irfft(other * self._response)[BLOCK_SAMPLES:]
        before, after = ((each.reshape(-1, HOP_SAMPLES)[leak_only] ** 2).sum(axis=1) for each in (own, left))
        residual = np.median(after / np.maximum(before, 1e-12))
        self._residual = float(np.sqrt(self._residual * residual.clip(1e-3, 1)))
        self._examples = [*self._examples[1 - _KEPT_BLOCKS :], (other, own, leak_only.repeat(HOP_SAMPLES))]
        if residual > _CONVERGED_RESIDUAL:
            self._fit(*map(np.array, zip(*self._examples, strict=True)))

    def _fit(self, others: npt.NDArray[np.complex64], owns: Channels, masks: Flags) -> None:
        """Take some steps towards the least-squares filter, by steepest descent with each frequency normalised."""
        power = np.convolve((np.abs(others) ** 2).sum(axis=0), np.ones(9, np.float32), "same")
        power += 1e-3 * power.mean() + 1e-12
        errors = (owns - np.fft.irfft(others * self._response)[:, BLOCK_SAMPLES:]) * masks
        for _ in range(_ITERATIONS):
            spectra = np.fft.rfft(np.pad(errors, ((0, 0), (BLOCK_SAMPLES, 0))))
            taps = np.fft.irfft((others.conj() * spectra).sum(axis=0) / power)[:BLOCK_SAMPLES]
            direction = np.fft.rfft(taps, 2 * BLOCK_SAMPLES).astype(np.complex64)
            change = np.fft.irfft(others * direction)[:, BLOCK_SAMPLES:] * masks
            size = (errors * change).sum() / ((change**2).sum() + 1e-20)
            self._response += size * direction
            errors -= size * change
