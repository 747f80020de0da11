"""Whisper's log-mel spectrogram on the device, for windows of any lengths laid end to end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from whisper_live.audio import Samples
from whisper_live.audio.mel import DYNAMIC_RANGE_DECADES, FFT_SAMPLES, HOP_SAMPLES, POWER_FLOOR, mel_filters
from whisper_live.backends.pytorch.graphs import uploading
from whisper_live.models.whisper.windows import SHORTEST_WINDOW_FRAMES

GAP_FRAMES = 4
"""The unused frames that must follow each window. They hold its reflected edges, and pad the convolutions."""
_EDGE_SAMPLES = FFT_SAMPLES // 2
_LOUDEST = 1e6


class Frames(NamedTuple):
    mel: torch.Tensor
    """[frames, bins]. A frame that lies in no window is all zeros."""
    windows: torch.Tensor
    """For each frame, its window's number, counted from 1, or 0 if it lies in none."""
    offsets: torch.Tensor
    """For each frame, how far into its window it lies, or 0 if it lies in none."""
    peaks: torch.Tensor
    """By a window's number: its largest value, before the floor and the scaling."""


class Mel:
    """The host only copies the samples. Padding and reflecting them is left to the device, which has time to spare."""

    def __init__(self, bins: int, most_frames: int, device: torch.device) -> None:
        """`most_frames` counts the gaps too."""
        self.most_windows = most_frames // SHORTEST_WINDOW_FRAMES
        self._samples = torch.zeros(most_frames * HOP_SAMPLES, device=device)
        # A column for each window: its first frame, frame count, first sample and sample count. Column 0 is empty.
        self._table = torch.zeros((4, 1 + self.most_windows), dtype=torch.int32, device=device)
        # A transform by matrix product is as fast as an FFT at this size, and needs no plan for each length.
        basis = np.fft.rfft(np.diag(np.hanning(FFT_SAMPLES + 1)[:-1]))
        self._basis = torch.tensor(np.hstack([basis.real, basis.imag]), dtype=torch.float32, device=device)
        self._filters = torch.tensor(np.tile(mel_filters(bins), 2).T, device=device)

    def upload(self, windows: Sequence[tuple[Samples, int, int]]) -> None:
        """Copy each (samples, first frame, frame count) to the device. They must be in the order of their frames."""
        pieces, columns, total = [], [(0, 0, 0, 0)], 0
        for samples, first, count in windows:
            pieces.append(piece := samples[: count * HOP_SAMPLES])
            columns.append((first, count, total, len(piece)))
            total += len(piece)
        with uploading(self._table) as table:
            table[:] = len(self._samples)  # No frame lies this far on.
            table.T[: len(columns)] = columns
        if total:
            with uploading(self._samples[:total]) as joined:
                np.concatenate(pieces, out=joined)

    def __call__(self, frames: int, earlier_peaks: torch.Tensor | None = None) -> Frames:
        """The first `frames` of what was uploaded. This fits in a CUDA graph.

        `earlier_peaks` has, by a window's number, the peak of the audio that came before it and was left out.
        """
        counting = torch.arange(frames + GAP_FRAMES, dtype=torch.int32, device=self._table.device)
        windows = torch.searchsorted(self._table[0], counting, right=True) - 1
        first, count, first_sample, sample_count = self._table[:, windows, None]
        offsets = counting[:, None] - first
        hop = torch.arange(-_EDGE_SAMPLES, HOP_SAMPLES - _EDGE_SAMPLES, dtype=torch.int32, device=counting.device)
        last = count * HOP_SAMPLES - 1
        at = last - (last - (offsets * HOP_SAMPLES + hop).abs()).abs()  # Both edges of a window are reflected.
        spoken = (at >= 0) & (at < sample_count)
        signal = self._samples.index_select(0, ((first_sample + at) * spoken).flatten())
        signal = signal.nan_to_num_().clamp_(-_LOUDEST, _LOUDEST) * spoken.flatten()

        power = (signal.unfold(0, FFT_SAMPLES, HOP_SAMPLES)[:frames] @ self._basis).square_()
        mel = (power @ self._filters).clamp_(min=POWER_FLOOR).log10_()
        inside = (offsets < count)[:frames, 0]
        windows = windows[:frames] * inside
        peaks = mel.new_full((1 + self.most_windows,), -torch.inf) if earlier_peaks is None else earlier_peaks
        peaks = peaks.scatter_reduce(0, windows, mel.amax(dim=1), "amax")
        mel = torch.maximum(mel, peaks[windows, None] - DYNAMIC_RANGE_DECADES)
        return Frames(mel.add_(4).div_(4).mul_(inside[:, None]), windows, offsets[:frames, 0] * inside, peaks)
