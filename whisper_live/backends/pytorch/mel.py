"""Whisper's log-mel spectrogram on the device, for windows of any lengths laid end to end."""

from collections.abc import Sequence

import numpy as np
import torch

from whisper_live.audio import Samples
from whisper_live.audio.mel import DYNAMIC_RANGE_DECADES, FFT_SAMPLES, HOP_SAMPLES, POWER_FLOOR, mel_filters
from whisper_live.backends.pytorch.graphs import Staged

GAP_FRAMES = 4
"""Frames of zeros after each window. They hold its reflected edges, and are the padding of a convolution."""
_EDGE_SAMPLES = FFT_SAMPLES // 2
_LOUDEST = 1e6


class Mel:
    def __init__(self, bins: int, most_frames: int, device: torch.device) -> None:
        """`most_frames` counts the gaps too."""
        self._signal = Staged((most_frames * HOP_SAMPLES + FFT_SAMPLES,), torch.float32, device)
        self._owners = Staged((most_frames,), torch.int64, device)
        # A transform by matrix product is as fast at this size, and needs no plan for each length.
        basis = np.fft.rfft(np.diag(np.hanning(FFT_SAMPLES + 1)[:-1]))
        self._basis = torch.tensor(np.hstack([basis.real, basis.imag]), dtype=torch.float32, device=device)
        self._filters = torch.tensor(np.tile(mel_filters(bins), 2).T, device=device)

    def stage(self, windows: Sequence[tuple[Samples, int]]) -> None:
        """Lay out each (samples, frames) in the host's buffer. The device must be done with the previous ones."""
        self._owners.host[:] = 0
        first = 0
        for owner, (samples, frames) in enumerate(windows, 1):
            length, edge = frames * HOP_SAMPLES, _EDGE_SAMPLES
            signal = self._signal.host[first * HOP_SAMPLES :][: length + 2 * edge]
            heard = min(len(samples), length)
            signal[edge : edge + heard] = samples[:heard]
            signal[edge + heard :] = 0
            signal[:edge] = signal[2 * edge : edge : -1]
            signal[-edge:] = signal[-edge - 2 : -2 * edge - 2 : -1]
            self._owners.host[first : first + frames] = owner
            first += frames + GAP_FRAMES

    def __call__(self, frames: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The first staged frames as [frames, bins], and as [frames, 1] which are in a window. It fits in a graph."""
        owners = self._owners.upload(frames)
        signal = self._signal.upload((frames - 1) * HOP_SAMPLES + FFT_SAMPLES)
        signal = signal.nan_to_num().clamp_(-_LOUDEST, _LOUDEST)
        power = (signal.unfold(0, FFT_SAMPLES, HOP_SAMPLES) @ self._basis).square_()
        mel = (power @ self._filters).clamp_(min=POWER_FLOOR).log10_()
        peaks = mel.new_full((frames + 1,), -torch.inf).scatter_reduce_(0, owners, mel.amax(dim=1), "amax")
        mel = torch.maximum(mel, peaks[owners, None] - DYNAMIC_RANGE_DECADES)
        inside = (owners > 0)[:, None]
        return mel.add_(4).div_(4).mul_(inside), inside
