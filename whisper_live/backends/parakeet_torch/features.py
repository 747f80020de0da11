"""Parakeet's normalised log-mel spectrogram on the device, for windows of any lengths laid end to end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from whisper_live.audio import Samples
from whisper_live.audio.mel import HOP_SAMPLES, mel_filters
from whisper_live.backends.pytorch.graphs import uploading
from whisper_live.models.parakeet import features
from whisper_live.models.parakeet.features import HANN_SAMPLES, SUBSAMPLING
from whisper_live.models.parakeet.job import FRAME_SAMPLES

_LOUDEST = 1e6
"""Samples are cut to this, so that their power cannot overflow."""


class Windows(NamedTuple):
    """What the encoder reads. A frame has SUBSAMPLING mel frames."""

    mel: Tensor
    """[mel frames, bins]. A mel frame that lies in no window is all zeros."""
    inside: Tensor
    """Whether each mel frame lies in a window."""
    firsts: Tensor
    """For each frame, the first frame of its window. It is 0 if the frame lies in none."""
    afters: Tensor
    """For each frame, the frame after its window. It is 0 if the frame lies in none."""


class Features:
    """The host only copies the samples."""

    def __init__(self, bins: int, most_frames: int, device: torch.device) -> None:
        self._samples = torch.zeros(most_frames * FRAME_SAMPLES, device=device)
        # For each frame: the first frame of its window, and the window's count of samples.
        self._table = torch.zeros((most_frames, 2), dtype=torch.int32, device=device)
        # A transform by matrix product is as fast as an FFT at this size, and needs no plan for each length.
        basis = np.fft.rfft(np.diag(np.hanning(HANN_SAMPLES)), features.FFT_SAMPLES)
        self._basis = torch.tensor(np.hstack([basis.real, basis.imag]), dtype=torch.float32, device=device)
        self._filters = torch.tensor(np.tile(mel_filters(bins, features.FFT_SAMPLES), 2).T, device=device)

    def upload(self, windows: Sequence[Samples], firsts: Sequence[int], frames: int) -> None:
        """Copy each window to its first frame in a call of `frames`. One unused frame at least must follow each."""
        with uploading(self._samples[: frames * FRAME_SAMPLES]) as joined, uploading(self._table[:frames]) as table:
            table[:] = 0
            for samples, first in zip(windows, firsts, strict=True):
                start, count = first * FRAME_SAMPLES, len(samples)
                joined[start : start + count] = samples
                table[first : first + count // FRAME_SAMPLES + 1] = first, count

    def __call__(self, frames: int) -> Windows:
        """The first `frames` of what was uploaded. This fits in a CUDA graph."""
        firsts, sample_counts = self._table[:frames, :, None].unbind(1)
        counting = torch.arange(max(frames, FRAME_SAMPLES), dtype=torch.int32, device=firsts.device)
        offsets, mel_counts = counting[:frames, None] - firsts, sample_counts // HOP_SAMPLES
        spoken = (counting[:FRAME_SAMPLES] < sample_counts - offsets * FRAME_SAMPLES).flatten()
        inside = (counting[:SUBSAMPLING] < mel_counts - offsets * SUBSAMPLING)[..., None]
        afters = ((firsts + (mel_counts + SUBSAMPLING - 1) // SUBSAMPLING) * inside[:, 0]).flatten()
        firsts = (firsts * inside[:, 0]).flatten()

        signal = self._samples[: len(spoken)].nan_to_num().clamp_(-_LOUDEST, _LOUDEST).mul_(spoken)
        signal = signal.sub(functional.pad(signal, (1, -1)), alpha=features.PREEMPHASIS).mul_(spoken)
        pieces = functional.pad(signal, (HANN_SAMPLES // 2, HANN_SAMPLES // 2)).unfold(0, HANN_SAMPLES, HOP_SAMPLES)
        power = (pieces[:-1] @ self._basis).square_()
        mel = (power @ self._filters).add_(features.POWER_OFFSET).log_().view(frames, SUBSAMPLING, -1).mul_(inside)

        # A window's sums are differences of running sums, which need double precision.
        exact = mel.double()
        running = functional.pad(torch.cat([exact.sum(1), exact.square().sum(1)], 1).T, (1, 0)).cumsum(1).T
        sums, squares = (running[afters] - running[firsts]).chunk(2, 1)
        counts = mel_counts.clamp(min=2)
        means = sums / counts
        deviations = ((squares - sums * means) / (counts - 1)).clamp_(min=0).float().sqrt_()
        mel = mel.sub_(means.float()[:, None]).div_(deviations[:, None] + features.DEVIATION_OFFSET).mul_(inside)
        return Windows(mel.flatten(0, 1), inside.flatten(), firsts, afters)
