"""Whisper's log-mel spectrogram on the device, for windows of any lengths laid end to end."""

from collections.abc import Iterable

import numpy as np
import torch

from whisper_live.audio import Samples
from whisper_live.audio.mel import DYNAMIC_RANGE_DECADES, FFT_SAMPLES, HOP_SAMPLES, POWER_FLOOR, mel_filters
from whisper_live.backends.pytorch.graphs import uploading

GAP_FRAMES = 4
"""The unused frames that must follow each window. They hold its reflected edges, and pad the convolutions."""
_EDGE_SAMPLES = FFT_SAMPLES // 2
_LOUDEST = 1e6


class Mel:
    def __init__(self, bins: int, most_frames: int, device: torch.device) -> None:
        """`most_frames` counts the gaps too."""
        self._signal = torch.zeros(most_frames * HOP_SAMPLES + FFT_SAMPLES, device=device)
        self._windows = torch.zeros(most_frames, dtype=torch.int64, device=device)
        # A transform by matrix product is as fast as an FFT at this size, and needs no plan for each length.
        basis = np.fft.rfft(np.diag(np.hanning(FFT_SAMPLES + 1)[:-1]))
        self._basis = torch.tensor(np.hstack([basis.real, basis.imag]), dtype=torch.float32, device=device)
        self._filters = torch.tensor(np.tile(mel_filters(bins), 2).T, device=device)

    def upload(self, windows: Iterable[tuple[Samples, int, int]], frames: int) -> None:
        """Copy each (samples, first frame, frame count) to the device. Others of the first `frames` are unused."""
        with (
            uploading(self._signal[: frames * HOP_SAMPLES + FFT_SAMPLES]) as signals,
            uploading(self._windows[:frames]) as numbers,
        ):
            numbers[:] = 0
            for number, (samples, first, count) in enumerate(windows, 1):
                length, edge = count * HOP_SAMPLES, _EDGE_SAMPLES
                signal = signals[first * HOP_SAMPLES :][: length + 2 * edge]
                used = min(len(samples), length)
                signal[edge : edge + used] = samples[:used]
                signal[edge + used :] = 0
                signal[:edge] = signal[2 * edge : edge : -1]
                signal[-edge:] = signal[-edge - 2 : -2 * edge - 2 : -1]
                numbers[first : first + count] = number

    def __call__(self, frames: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The uploaded frames as [frames, bins], and the number of each frame's window. It fits in a CUDA graph.

        An unused frame is all zeros, and so is its window's number.
        """
        windows = self._windows[:frames]
        signal = self._signal[: (frames - 1) * HOP_SAMPLES + FFT_SAMPLES].nan_to_num().clamp_(-_LOUDEST, _LOUDEST)
        power = (signal.unfold(0, FFT_SAMPLES, HOP_SAMPLES) @ self._basis).square_()
        mel = (power @ self._filters).clamp_(min=POWER_FLOOR).log10_()
        peaks = mel.new_full((frames + 1,), -torch.inf).scatter_reduce_(0, windows, mel.amax(dim=1), "amax")
        mel = torch.maximum(mel, peaks[windows, None] - DYNAMIC_RANGE_DECADES)
        return mel.add_(4).div_(4).mul_(windows[:, None] > 0), windows
